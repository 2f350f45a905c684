"""The five modes: what happens to a call that no rule matches."""

from enum import StrEnum

from mantlet.policy.decision import Effect
from mantlet.rules.errors import ConfigError, suggestion
from mantlet.rules.rule import Verdict


class Mode(StrEnum):
    """From strictest to loosest."""

    PLAN = "plan"
    DEFAULT = "default"
    ACCEPT_EDITS = "acceptEdits"
    SANDBOXED = "sandboxed"
    BYPASS = "bypassPermissions"


_ALLOW, _ASK, _DENY = Verdict.ALLOW, Verdict.ASK, Verdict.DENY

# What a call does: its verdict in each mode, in the order above.
_TABLE: dict[Effect, tuple[Verdict, ...]] = {
    "read": (_ALLOW, _ALLOW, _ALLOW, _ALLOW, _ALLOW),
    "edit": (_DENY, _ASK, _ALLOW, _ALLOW, _ALLOW),
    "other": (_DENY, _ASK, _ASK, _ALLOW, _ALLOW),
    "remote": (_ASK, _ASK, _ASK, _ASK, _ALLOW),
}
UNMATCHED = {
    mode: {effect: row[column] for effect, row in _TABLE.items()}
    for column, mode in enumerate(Mode)
}


def parse_mode(text: str) -> Mode:
    try:
        return Mode(text)
    except ValueError:
        raise ConfigError(f"There is no mode {text!r}.{suggestion(str(text), Mode)}") from None


def stricter(*modes: str) -> Mode:
    return min(map(parse_mode, modes), key=list(Mode).index)
