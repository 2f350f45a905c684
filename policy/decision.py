"""What the policy answers, and the judged parts from which it makes that answer."""

from collections.abc import Callable, Iterator, Sequence

from mantlet.rules.lite import Literal, NamedTuple
from mantlet.rules.rule import Rule, Verdict

Access = Literal["Read", "Edit"]
Effect = Literal["read", "edit", "other", "remote"]  # the rows of the table of modes
Kind = Literal["command", "path", "variable", "opaque", "operator", "script", "call"]
# What gave a part its verdict. The last five always deny, and nothing lifts that.
Basis = Literal[
    "rule", "mode", "allowlist", "operator", "syntax", "boundary", "git", "invalid", "narrowed"
]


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


class Part(NamedTuple):
    """One thing that a call does. Its verdict is its own, whatever its children got."""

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

    @property
    def rule_text(self) -> str | None:
        return self.rule.text if self.rule else None

    def with_touched(self) -> "Part":
        """The strictest of it and what it touches. The commands inside it speak for themselves."""
        touched = (child for child in self.children if child.kind != "command")
        return max((self, *touched), key=lambda part: part.verdict)


class Judgement:
    """The parts of a script, and the one that decides."""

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
