"""What the policy answers."""

from collections.abc import Callable
from typing import NamedTuple

from mantlet.rules.rule import Verdict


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
