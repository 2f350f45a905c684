"""The way in: judges a script, or one program that a script starts, against Bash rules."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from mantlet.policy.bash import conditions
from mantlet.policy.bash.part import Effect, Host, Judgement, Part
from mantlet.policy.bash.paths import Paths
from mantlet.policy.bash.verdicts import rank, settle
from mantlet.policy.bash.walk import Walk
from mantlet.policy.cache import cached
from mantlet.policy.shell.limits import Reading, ShellError
from mantlet.policy.shell.parser import read
from mantlet.rules.arguments import Invocation
from mantlet.rules.bash import Match
from mantlet.rules.bash_index import BashRules
from mantlet.rules.knowledge import Knowledge, pack
from mantlet.rules.rule import Rule, Verdict

# Each operator that can be blocked, with the others that do its job.
_EQUIVALENTS = {
    "|": ("|&", "<(", ">("),
    "&": ("coproc",),
    ";": ("\n", "&", "coproc", "$(", "`", "<(", ">("),
    ">": (">>", ">|", ">&", "&>", "&>>", "<>", ">("),
    ">>": ("&>>",),
    "<": ("<<", "<<-", "<<<", "<>", "<&", "<("),
    "$(": ("`",),
    "<(": (">(",),
}
_INTERPRETERS = ("python", "pypy", "node", "ruby", "perl", "php", "bash", "sh", "dash", "zsh")


class ScriptJudge:
    def __init__(
        self, rules: Iterable[Rule], allowlist: bool = False, blocked_operators: Sequence[str] = ()
    ) -> None:
        self.knowledge = _knowledge()
        self.rules = BashRules(rules, self.knowledge)
        self.allowlist = allowlist
        self.blanket_allows = [rule for rule in self.rules.blanket if rule.verdict == Verdict.ALLOW]
        self._blanket_guards = [
            rule for rule in self.rules.blanket if rule.verdict != Verdict.ALLOW
        ]
        self._blocked = {
            each: blocked for blocked in blocked_operators for each in _EQUIVALENTS.get(blocked, ())
        } | {blocked: blocked for blocked in blocked_operators}

    def judge(self, script: str, host: Host, cwd: str, exec_rules: bool) -> Judgement:
        try:
            walk = self._walk(script, host, cwd, exec_rules)
        except (ShellError, RecursionError) as error:
            note = str(error) if isinstance(error, ShellError) else "is nested too deeply"
            part = Part("script", script, Verdict.DENY, "syntax", "other", note)
            return Judgement([part], part, False)
        parts = walk.parts
        if not any(part.kind == "command" for part in parts):
            parts.append(
                settle(host, "script", script, "read", self._blanket_guards, "runs nothing")
            )
        for operator in walk.reading.operators:
            if blocked := self._blocked.get(operator):
                note = "" if blocked == operator else f"is done here by {operator!r}"
                parts.append(Part("operator", blocked, Verdict.DENY, "operator", "other", note))
        every = list(Judgement(parts, parts[0], False).walk())
        read_only = all(part.effect == "read" for part in every)
        return Judgement(parts, max(every, key=_weight), read_only)

    def _walk(self, script: str, host: Host, cwd: str, exec_rules: bool) -> Walk:
        """A loop can change a variable after its use. Then walk again, with its value unknown."""
        reading = Reading()
        tree = read(script, reading)
        late: set[str] = set()
        while True:
            count = len(late)
            walk = Walk(self, host, exec_rules, reading, late)
            walk.whole(tree, cwd)
            if len(late) == count:
                return walk

    def guards(
        self, call: Invocation, paths: Paths, folders: Sequence[str], exec_rules: bool
    ) -> tuple[list[Rule], list[Rule]]:
        """The deny and ask rules that match, and those that a run-time argument could complete."""
        sure = list(self._blanket_guards)
        possible = []
        found = [item for each in self._readings(call) for item in self.rules.catching(each)]
        if conditions.removal(call):
            plain = self.rules.catching(Invocation(["rm"], self.knowledge))
            found += [item for item in plain if item[1].condition]
        for rule, pattern, match in found:
            if pattern.condition == "<remote>":
                match = min(match, conditions.remote(call))
            elif pattern.condition:
                match = min(match, conditions.repository(call, paths, folders))
            if match == Match.YES:
                sure.append(rule)
            elif match and not (exec_rules and rule.scripts and not call.entry["builtin"]):
                possible.append(rule)
        return list(dict.fromkeys(sure)), sorted(possible, key=rank, reverse=True)

    def may_stop(self, program: str) -> bool:
        """Whether `judge_exec` could match a program of this name, with any arguments."""
        call = Invocation([program], self.knowledge)
        if _interprets(call) or call.name.startswith("git-"):  # The name is then another's.
            return any(rule.scripts for rule, _ in self.rules.guards)
        named = {rule for rule, _ in self.rules.naming(call.name)}
        return any(
            rule.scripts and (rule in named or pattern.condition)
            for rule, pattern in self.rules.guards
        )

    def judge_exec(self, argv: Sequence[str], workspace: str = "/", cwd: str = "/") -> Part | None:
        """Judge a real execve. What it wraps will be seen when that starts in its turn."""
        host = _Open(workspace)
        call = Invocation(argv or [""], self.knowledge)
        calls = [call]
        if _interprets(call):  # `-m pip` starts no other program
            calls += [Invocation(words, self.knowledge) for _, words in call.commands if words]
        rules = [
            rule
            for each in calls
            for rule in self.guards(each, Paths(host, Reading()), (cwd,), True)[0]
            # A rule for the whole tool has judged the command line already.
            if rule.scripts and rule not in self._blanket_guards
        ]
        if not rules:
            return None
        part = settle(host, "command", " ".join(argv), "other", list(dict.fromkeys(rules)), "")
        return part._replace(argv=argv, program=argv[0])

    def _readings(self, call: Invocation) -> Iterator[Invocation]:
        """The call itself, and the same deed under the name that a rule would use."""
        yield call
        if call.name.startswith("git-"):  # git runs some sub-commands as programs of their own
            yield Invocation(["git", call.name[4:], *call.argv[1:]], self.knowledge)
        elif _interprets(call) and call.operands and not call.tags:  # as `#!` also starts it
            yield Invocation(call.operands, self.knowledge, call.variables)


def _interprets(call: Invocation) -> bool:
    return call.name.rstrip("0123456789.") in _INTERPRETERS or call.entry["name"] == "source"


class _Open(Host):
    """A host whose mode allows everything, so that only Bash rules speak."""

    def __init__(self, workspace: str) -> None:
        self.workspace = workspace

    def unmatched(self, effect: Effect) -> Verdict:
        return Verdict.ALLOW

    def guarded(self, access: str) -> Sequence[str]:
        return ()

    def path_rules(self, access: str, link: str, target: str, is_dir: bool) -> Sequence[Rule]:
        return ()


def rule_matches(rule: Rule, script: str) -> bool:
    """Whether a deny or ask rule meets any command of a script, or an allow rule is what a script
    needs. No file of any real workspace is looked at."""
    nowhere = "/nonexistent/workspace"
    parts = list(ScriptJudge([rule]).judge(script, _Open(nowhere), nowhere, True).walk())
    needs = (part.rule or part.effect == "read" for part in parts if part.kind != "path")
    return any(part.rule for part in parts) and (rule.verdict != Verdict.ALLOW or all(needs))


def _weight(part: Part) -> tuple[Verdict, bool, bool]:
    """Strictest first. A refusal cites a rule if it can; an allowance cites what needed one."""
    if part.verdict == Verdict.ALLOW:
        return part.verdict, part.effect != "read", part.basis != "mode"
    return part.verdict, part.basis == "rule", part.basis != "mode"


@functools.cache
def _knowledge() -> Knowledge:
    return Knowledge(cached("commands", b"", pack))
