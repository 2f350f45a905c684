"""The policy of one workspace: the single place where a call gets its verdict."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from mantlet.policy.calls import judge_call, judge_path, refused, shown_path
from mantlet.policy.config import stored
from mantlet.policy.config.environment import read_dotenv
from mantlet.policy.config.layer import Layer, checked_rule
from mantlet.policy.config.merge import Merged
from mantlet.policy.config.sources import find_layers
from mantlet.policy.config.trust import Trust
from mantlet.policy.decision import Command, Decision, Judgement, Part
from mantlet.policy.modes import UNMATCHED, Mode, parse_mode, stricter
from mantlet.policy.places import choose_workspace
from mantlet.policy.rulebook import Rulebook, Terms
from mantlet.policy.wording import reason_for, source_of
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.paths import PathFilter, real_path
from mantlet.rules.rule import Rule, Verdict
from mantlet.rules.tools import canonical_tool

if TYPE_CHECKING:
    from mantlet.policy.narrowing import ToolList

StrPath = str | os.PathLike[str]


class Policy:
    """Immutable, and safe to share between threads. Make one with `load`."""

    def __init__(self, trust: Trust, merged: Merged) -> None:
        self.workspace = trust.workspace
        self.mode: Mode = parse_mode(merged.values["permissions.mode"])
        self.trust = trust
        self.merged = merged
        self.settings = merged.settings()
        self._book = self._rulebook(merged.rules)
        self._tool_lists: tuple[ToolList, ...] = ()
        self._confined = True

    @classmethod
    def load(
        cls,
        workspace: StrPath | None = None,
        mode: str | None = None,
        allow: Iterable[str] = (),
        ask: Iterable[str] = (),
        deny: Iterable[str] = (),
        config: StrPath | None = None,
        *,
        default_mode: str = "default",
        saved: bool = True,
        assume_trust: bool = False,
    ) -> Policy:
        """Read every layer of config, or raise ConfigError.

        With no `workspace`, it is the one that holds the current folder. `default_mode` applies
        where no layer sets one. `saved=False` leaves out the allow rules that the user saved.
        `assume_trust` is for reports that run nothing.
        """
        folder = choose_workspace(workspace)
        trust = Trust(folder)
        path = (os.environ.get("MANTLET_CONFIG") or None) if config is None else os.fspath(config)
        layers = list(find_layers(trust, path, assume_trust))
        rules = [r for r in stored.saved_rules(folder) if saved or r.verdict != Verdict.ALLOW]
        for verdict, texts in zip(Verdict, (allow, ask, deny), strict=True):
            for text in [texts] if isinstance(texts, str) else texts:
                rules.append(checked_rule(verdict, text, "command line"))
        chosen = [] if mode is None else [("permissions.mode", parse_mode(mode), "command line")]
        return cls(trust, Merged([*layers, Layer(chosen, rules, [])], default_mode))

    @property
    def rules(self) -> tuple[Rule, ...]:
        return self._book.rules

    @property
    def trusted(self) -> bool:
        return self.trust.holds

    @property
    def environ(self) -> dict[str, str]:
        """This process's variables, over those of a trusted `.env`."""
        content = self.trust.read(".env")
        return {**(read_dotenv(content) if content else {}), **os.environ}

    def configured(self, section: str, key: str) -> bool:
        """Whether some layer set this key."""
        return f"{section}.{key}" in self.merged.origins

    def decide(
        self,
        tool: str,
        subject: StrPath = "",
        *,
        cwd: StrPath | None = None,
        exec_rules: bool | None = None,
    ) -> Decision:
        """Judge one call. `exec_rules` says whether a sandbox will check each program started."""
        name, subject = canonical_tool(tool), os.fspath(subject)
        if name is None:
            return self._decision(tool, subject, refused(tool, "invalid", "there is no such tool"))
        if name != "Bash":
            return self._decision(name, subject, self.judge_call(name, subject, cwd))
        judgement = self.judge_script(subject, cwd, exec_rules)
        part = self._refusal(name, subject, cwd) or judgement.deciding
        return self._decision(name, subject, part, list(judgement.walk()), judgement.read_only)

    def decide_path(self, tool: str, link: str, target: str, is_dir: bool = False) -> Decision:
        """Judge a file tool's absolute path, as it was named and as it was opened."""
        part = judge_path(self._terms, tool, link, target, is_dir)
        for tools in self._tool_lists:
            part = tools.path_refusal(tool, link, target, is_dir) or part
        return self._decision(tool, shown_path(link, self.workspace), part)

    def decide_exec(self, argv: Sequence[str], cwd: str) -> Decision | None:
        """Judge a program that a script is starting. None if no deny or ask rule matches."""
        part = self._book.scripts.judge_exec(argv, cwd)
        return self._decision("Bash", part.text, part, [part]) if part else None

    def judge_script(
        self, script: str, cwd: StrPath | None = None, exec_rules: bool | None = None
    ) -> Judgement:
        """Every part of a script, with its own verdict."""
        if exec_rules is None:  # a mode that lets any command run relies on the sandbox
            exec_rules = UNMATCHED[self.mode]["other"] == Verdict.ALLOW
        return self._book.scripts.judge(script, self._terms, self._folder(cwd), exec_rules)

    def judge_call(self, tool: str, subject: str, cwd: StrPath | None = None) -> Part:
        """The detail behind the decision on any other tool, given by its canonical name."""
        refusal = self._refusal(tool, subject, cwd)
        return refusal or judge_call(self._terms, tool, subject, self._folder(cwd))

    def path_rules(self, access: str, link: str, target: str, is_dir: bool) -> Sequence[Rule]:
        return self._book.for_path(access, link, target, is_dir)

    def path_filter(self, access: str, verdicts: Iterable[Verdict] = (Verdict.DENY,)) -> PathFilter:
        return self._book.path_filter(access, tuple(verdicts))

    def may_stop(self, program: str) -> bool:
        """Whether `decide_exec` could stop a program of this base name."""
        return self._book.scripts.may_stop(program)

    def hosts(self, verdict: Verdict, *tools: str) -> list[str]:
        """The hosts, addresses and ranges that these tools' rules of one verdict name."""
        rules = (rule for rule in self.rules if rule.verdict == verdict and rule.tool in tools)
        return [rule.spec.removeprefix("domain:").strip() for rule in rules if rule.spec]

    def usable(self, tool: str) -> bool:
        """Whether any call of this tool could pass, and so a model should be offered it."""
        name = canonical_tool(tool)
        if name is None or not all(tools.offers(name) for tools in self._tool_lists):
            return False
        rules = (*self._book.of("*"), *self._book.of("Edit" if name == "Write" else name))
        whole = [rule for rule in rules if rule.spec is None and not rule.exceptions]
        if name.startswith("mcp__"):
            whole += self._book.for_name("mcp", name.removeprefix("mcp__"))
        return all(rule.verdict != Verdict.DENY for rule in whole)

    def saving(self, verdict: str, text: str) -> Policy:
        """Store a rule for this workspace, outside it, and return a policy that has it."""
        rule = checked_rule(Verdict(verdict), text, stored.SAVED)
        stored.save_rule(self.workspace, rule)
        return self.adding([rule])

    def with_mode(self, mode: str) -> Policy:
        policy = object.__new__(Policy)  # a shallow copy, which shares the indexed rules
        vars(policy).update(vars(self), mode=parse_mode(mode))
        return policy

    def unconfined(self) -> Policy:
        """A policy for calls that another program runs, with no sandbox and modes of its own."""
        policy = self.with_mode("default")
        policy._confined = False
        return policy

    def narrowed(self, mode: str | None = None, tools: Iterable[str] | None = None) -> Policy:
        """A policy that is never looser: in the stricter of the modes, and with only `tools`."""
        policy = self.with_mode(stricter(self.mode, mode or self.mode))
        if tools is not None:
            from mantlet.policy.narrowing import ToolList

            policy._tool_lists += (ToolList(tools, self.workspace),)
        return policy

    def adding(self, rules: list[Rule]) -> Policy:
        """A policy that has these rules too. Nothing is stored."""
        policy = self.with_mode(self.mode)
        policy._book = self._rulebook(dict.fromkeys([*self.rules, *rules]))
        return policy

    @property
    def _terms(self) -> Terms:
        return Terms(self._book, UNMATCHED[self.mode], self._confined)

    def _rulebook(self, rules: Iterable[Rule]) -> Rulebook:
        allowlist = self.settings["permissions"]["allowlist"]
        blocked = self.settings["bash"]["blocked_operators"]
        return Rulebook(rules, self.workspace, allowlist, blocked)

    def _folder(self, cwd: StrPath | None) -> str:
        if cwd is None or cwd == self.workspace:
            return self.workspace
        return real_path(os.path.join(self.workspace, cwd))

    def _refusal(self, tool: str, subject: str, cwd: StrPath | None) -> Part | None:
        for tools in self._tool_lists:
            if refusal := tools.refusal(tool, subject, self._folder(cwd)):
                return refusal
        return None

    def _decision(
        self,
        tool: str,
        subject: str,
        part: Part,
        parts: Sequence[Part] = (),
        read_only: bool | None = None,
    ) -> Decision:
        """`part` decides, out of all the `parts` of a script."""
        source = source_of(part, self)
        return Decision(
            tool=tool,
            subject=subject,
            verdict=part.verdict,
            rule=part.rule_text,
            source=source,
            reason=reason_for(part, parts or [part], source, self),
            parsed=part.basis != "syntax",
            commands=[_command(each) for each in parts if each.kind == "command"],
            read_only=part.effect == "read" if read_only is None else read_only,
        )


def _command(part: Part) -> Command:
    own = part.with_touched()
    return Command(list(part.argv), part.program, own.verdict, own.rule_text)
