"""The way in: judges a script, or one program that a script starts, against Bash rules."""

import functools
from collections.abc import Sequence

from mantlet.policy.bash.paths import Paths
from mantlet.policy.bash.walk import Walk
from mantlet.policy.cache import cached
from mantlet.policy.decision import Judgement, Part
from mantlet.policy.modes import UNMATCHED, Mode
from mantlet.policy.rulebook import Rulebook, Terms, ranked
from mantlet.policy.shell.limits import ShellError, Tally
from mantlet.policy.shell.parser import read
from mantlet.rules.bash.arguments import OVERFLOW, Invocation
from mantlet.rules.bash.index import BashRules
from mantlet.rules.bash.knowledge import STARTED, Knowledge, pack
from mantlet.rules.bash.pattern import Match
from mantlet.rules.bash.unknown import base_name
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


class ScriptJudge:
    def __init__(self, book: Rulebook) -> None:
        self.knowledge = knowledge()
        self.rules = BashRules([*book.of("Bash"), *book.of("*")], self.knowledge)
        self.allowlist = book.allowlist
        self.blanket_allows = [r for r in self.rules.blanket if r.verdict == Verdict.ALLOW]
        self._blanket_guards = [r for r in self.rules.blanket if r.verdict != Verdict.ALLOW]
        self._rules_alone = Terms(book, UNMATCHED[Mode.BYPASS])
        # Each operator to refuse, with the listed one that it counts as.
        listed = book.blocked_operators
        self._blocked = {other: each for each in listed for other in _EQUIVALENTS.get(each, ())}
        self._blocked |= {each: each for each in listed}

    def judge(self, script: str, terms: Terms, cwd: str, exec_rules: bool) -> Judgement:
        try:
            walk = self._walk(script, terms, cwd, exec_rules)
        except (ShellError, RecursionError) as error:
            note = str(error) if isinstance(error, ShellError) else "is nested too deeply"
            return Judgement([Part("script", script, Verdict.DENY, "syntax", "other", note)])
        parts = walk.parts
        if not any(part.kind == "command" for part in parts):
            parts.append(
                terms.settle("script", script, "read", self._blanket_guards, "runs nothing")
            )
        for operator in walk.tally.operators:
            if blocked := self._blocked.get(operator):
                note = "" if blocked == operator else f"is done here by {operator!r}"
                parts.append(Part("operator", blocked, Verdict.DENY, "operator", "other", note))
        return Judgement(parts)

    def _walk(self, script: str, terms: Terms, cwd: str, exec_rules: bool) -> Walk:
        """A loop can change a variable after its use. Then walk again, with its value unknown."""
        tally = Tally()
        tree = read(script, tally)
        late: set[str] = set()
        while True:
            count = len(late)
            walk = Walk(self, terms, exec_rules, tally, late)
            walk.whole(tree, cwd)
            if len(late) == count:
                return walk

    def guards(
        self, call: Invocation, paths: Paths, folders: Sequence[str], exec_rules: bool
    ) -> tuple[list[Rule], list[Rule]]:
        """The deny and ask rules that match, and those that a run-time argument could complete."""
        sure = list(self._blanket_guards)
        possible = []
        seen_at_exec = exec_rules and not call.entry.builtin  # with its real arguments
        found = [(call, *item) for item in self.rules.catching(call)]
        for words in call.equivalents:
            if self.rules.naming(base_name(words[0])):
                other = Invocation(words, self.knowledge, call.variables)
                found += [(other, *item) for item in self.rules.catching(other)]
        if _removes(call):
            for_rm = self.rules.catching(Invocation(["rm"], self.knowledge))
            found += [(call, rule, each, match) for rule, each, match in for_rm if each.condition]
        for caught, rule, pattern, match in found:
            if pattern.condition:
                from mantlet.policy.bash.conditions import holds

                match = min(match, holds(pattern.condition, caught, paths, folders))
            if match == Match.YES:
                sure.append(rule)
            elif match == Match.MAYBE and not (seen_at_exec and rule.scripts):
                possible.append(rule)
        return list(dict.fromkeys(sure)), ranked(possible)

    def may_stop(self, program: str) -> bool:
        """Whether `judge_exec` could match a program of this name, with any arguments."""
        call = Invocation([program], self.knowledge)
        if call.entry.subcommands or any(role in STARTED for role in call.entry.operands):
            # Its arguments may give it the name of any rule.
            return any(rule.scripts for rule, _ in self.rules.guards)
        names = [call.name, *(words[0] for words in call.equivalents)]
        named = {rule for name in names for rule, _ in self.rules.naming(name)}
        return any(
            rule.scripts and (rule in named or pattern.condition)
            for rule, pattern in self.rules.guards
        )

    def judge_exec(self, argv: Sequence[str], cwd: str) -> Part | None:
        """Judge a real execve. What it wraps will be seen when that starts in its turn."""
        terms, text = self._rules_alone, " ".join(argv)
        call = Invocation(argv or [""], self.knowledge)
        if call.overflows:
            return Part("command", text, Verdict.DENY, "syntax", "other", OVERFLOW, argv=argv)
        calls = [call]
        if "executed" in call.entry.operands:  # `python -m pip` starts no other program
            calls += [Invocation(words, self.knowledge) for _, words in call.commands if words]
        rules = [
            rule
            for each in calls
            for rule in self.guards(each, Paths(terms, Tally()), (cwd,), True)[0]
            # A rule for the whole tool has judged the command line already.
            if rule.scripts and rule not in self._blanket_guards
        ]
        if not rules:
            return None
        part = terms.settle("command", text, "other", list(dict.fromkeys(rules)))
        return part._replace(argv=argv, program=argv[0])


def _removes(call: Invocation) -> bool:
    """Whether another program than rm is used to remove whole trees."""
    if "removes" in call.tags:
        # `find -name .git -delete` is narrowed, but to the worst.
        return "narrows" not in call.tags or [".git"] in call.flags.values()
    return call.name != "rm" and any(role in ("move", "remove") for role, _, _ in call.values)


@functools.cache
def knowledge() -> Knowledge:
    return Knowledge(cached("commands", b"", pack))
