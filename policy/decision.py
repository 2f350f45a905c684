"""What the policy answers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from mantlet.rules.rule import Rule, Verdict

Access = Literal["Read", "Edit"]
Effect = Literal["read", "edit", "other", "remote"]  # the rows of the table of modes
Kind = Literal["command", "path", "variable", "opaque", "operator", "script", "call"]
Basis = Literal[
    "rule", "mode", "allowlist", "operator", "syntax", "boundary", "invalid", "narrowed"
]


class Part(NamedTuple):
    """One thing that a script does. Its verdict is its own, whatever its children got."""

    kind: Kind
    text: str
    verdict: Verdict
    basis: Basis
    effect: Effect
    note: str = ""  # a clause that follows the text: "is read-only"
    rule: Rule | None = None
    lost: Sequence[Rule] = ()  # these matched too
    children: Sequence["Part"] = ()
    argv: Sequence[str] = ()
    program: str | None = None
    access: Access | None = None
    link: str = ""  # an absolute path as named
    target: str = ""  # the same with symlinks resolved
    grant: str | None = None  # the narrowest allow rule for it; None when no rule can cover it


class Judgement:
    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts
        self._every: list[Part] = []
        pending = parts[::-1]
        while pending:
            self._every.append(part := pending.pop())
            pending += part.children[::-1]
        self.deciding = max(self._every, key=_weight)
        self.read_only = all(part.effect == "read" for part in self._every)

    def walk(self) -> Iterator[Part]:
        """Every part, each before its children."""
        return iter(self._every)


def _weight(part: Part) -> tuple[Verdict, bool, bool]:
    """Strictest first. A refusal cites a rule if it can; an allowance cites what needed one."""
    if part.verdict == Verdict.ALLOW:
        return part.verdict, part.effect != "read", part.basis != "mode"
    return part.verdict, part.basis == "rule", part.basis != "mode"


class Host(Protocol):
    workspace: str

    def unmatched(self, effect: Effect) -> Verdict:
        """What the mode says where no rule matches."""

    def guarded(self, access: Access) -> Sequence[str]:
        """Paths whose rules also meet a command that works through a folder above them."""

    def path_rules(self, access: Access, link: str, target: str, is_dir: bool) -> Sequence[Rule]:
        """The deny and ask rules that match link or target, and the allow rules that match both."""


def settle(
    host: Host, kind: Kind, text: str, effect: Effect, rules: Sequence[Rule], note: str
) -> Part:
    unmatched = host.unmatched(effect)
    if not rules:
        return Part(kind, text, unmatched, "mode", effect, note)
    ranked = sorted(rules, key=rank, reverse=True)
    if unmatched == Verdict.DENY and ranked[0].verdict != Verdict.DENY:
        return Part(kind, text, unmatched, "mode", effect, note, None, ranked)
    return Part(kind, text, ranked[0].verdict, "rule", effect, note, ranked[0], ranked[1:])


def rank(rule: Rule) -> tuple[Verdict, int, str]:
    """Among rules of one verdict the longest is cited, whatever their order."""
    return rule.verdict, len(rule.text), rule.text


class Command(NamedTuple):
    """One simple command of a script, or a command that another wraps."""

    argv: list[str]
    program: str | None  # the first word, unquoted; None when known only at run time
    verdict: Verdict
    rule: str | None


class Decision(NamedTuple):
    tool: str
    subject: str
    verdict: Verdict
    rule: str | None  # None when the mode decided
    source: str
    reason: str
    parsed: bool
    commands: list[Command]
    read_only: bool
    preview: Callable[[], str] | None = None  # the diff of an edit, for whoever is asked

    def as_json(self) -> dict[str, object]:
        fields = {**self._asdict(), "commands": [command._asdict() for command in self.commands]}
        del fields["preview"]
        return fields
