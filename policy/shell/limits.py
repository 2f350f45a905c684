"""The reader's errors, and the limits that keep its time bounded."""

from mantlet.rules.errors import MantletError

MAX_CHARACTERS = 16_000_000
MAX_STEPS = 100_000
MAX_DEPTH = 64
TOO_DEEP = f"is nested past the limit of {MAX_DEPTH} levels"


class ShellError(MantletError):
    """A script that cannot be read. The message is a clause that follows the script."""


class LimitError(ShellError):
    """A script too large or too deep to judge."""


class Tally:
    """What a script and those nested in it have cost, and what was seen in them."""

    __slots__ = ("bashisms", "depth", "operators", "steps")

    def __init__(self) -> None:
        self.steps = 0
        self.depth = 0
        self.operators: dict[str, None] = {}  # those seen, in order
        self.bashisms = 0  # constructs that a POSIX sh splits into commands differently

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise LimitError(f"is past the limit of {MAX_STEPS:,} words, operators and expansions")

    def skim(self, items: int) -> None:
        """Count light work, of which twenty items make a step."""
        self.spend(items // 20)

    def descend(self) -> None:
        """Go one level deeper. The caller lowers `depth` when it is done."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise LimitError(TOO_DEEP)
