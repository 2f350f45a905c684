"""What the built-in commands share."""

from collections.abc import Iterable, Sequence

from mantlet.policy.text import visible

LISTED_CHARS = 80  # of a description


class Usage(Exception):
    """The arguments do not fit the command. The user is shown the ones that would."""


def table(rows: Iterable[Sequence[str]]) -> str:
    cells = [[visible(cell, keep="") for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 44) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
