"""A rule and its verdict."""

from enum import StrEnum

from mantlet.rules.lite import NamedTuple


class Verdict(StrEnum):
    """These sort alphabetically from loosest to strictest, so `max` picks the one that wins."""

    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


class Rule(NamedTuple):
    verdict: Verdict
    text: str  # as written: "Bash(git push:*)"
    tool: str  # the canonical name: "Bash", "Read", "Edit"...
    spec: str | None  # what the parentheses hold; None covers the whole tool
    source: str  # ".mantlet/config.toml:7" or "command line"
    reason: str = ""
    scripts: bool = True  # also judge the programs that a command starts
    exceptions: tuple[str, ...] = ()  # path patterns that a Read or Edit rule leaves out
    shipped: bool = False
