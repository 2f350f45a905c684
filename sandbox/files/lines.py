"""Finds the lines of a file that match a regular expression, within a deadline."""

import math
import os
import re
from collections.abc import Iterator

import regex

from mantlet.sandbox.files.beneath import FILE
from mantlet.sandbox.files.patterns import COMPILING, remaining
from mantlet.sandbox.files.spread import MAX_RESULTS
from mantlet.sandbox.files.walk import PASSED_OVER

BLOCK = 1 << 16
WINDOW = 2048  # characters that one search covers, rounded up to a whole line
MAX_LINE = 64 << 20  # a longer one is searched in pieces
MAX_SHOWN = 1000  # characters of one line
MAX_REPEATS = 100_000
# One character, or something else that stands for one or for a place; then its repeats.
_PART = (
    r"(?s)(?:([^\\.^$*+?{\[|()\ufffd]|\\[ -/:-@\[-`{-~])|[.^$]|\\[bBdDsSwW]|\[\^?+[^\[\]\\]+\])"
    r"((?:[*+?]|\{[0-9,]+\})*)|(.)"
)


class Matcher:
    def __init__(self, source: str, deadline: float) -> None:
        # As in `re`, braces that hold no count are text. Here `{e}` would permit typing errors.
        source = re.sub(r"(\\[pPN]\{|\\.|\{[0-9,]+\})|\{", lambda found: found[1] or r"\{", source)
        if _unrolled(source) > MAX_REPEATS:
            raise ValueError(f"The regular expression repeats over {MAX_REPEATS:,} times")
        try:
            # Unlike `re`, this engine can stop at a time-out, in any thread.
            with COMPILING:
                self.search = regex.compile(source, regex.MULTILINE).search
        except (regex.error, RecursionError) as error:
            raise ValueError(f"The regular expression is not valid: {error}") from error
        self.deadline = deadline
        # Most files lack this, which shows without decoding them.
        self.literal = _required(source).encode()
        # These can match a line alone, yet not the same line among its neighbours.
        self.by_line = bool(re.search(r"\\[AZzGK]|\(\?(<?!|>|[a-z]*-)|[*+?}]\+|\(\*", source))

    def in_files(self, folder: int, prefix: str, names: list[str]) -> list[str]:
        """Each match as its path, a NUL and `line:text`. A path can hold a colon."""
        found: list[str] = []
        literal = self.literal
        for name in names:
            try:
                fd = os.open(name, FILE, dir_fd=folder)
                try:
                    block = os.pread(fd, BLOCK, 0)
                    if literal in block or len(block) == BLOCK:
                        found += self.in_file(fd, prefix + name, block)
                finally:
                    os.close(fd)
            except OSError as error:
                if error.errno not in PASSED_OVER:
                    raise
            if len(found) > MAX_RESULTS:
                break
        return found

    def in_file(self, fd: int, path: str, block: bytes) -> list[str]:
        """`block` is the file's first one."""
        found: list[str] = []
        first, position = 1, 0
        while block and 0 not in block:  # A NUL marks a binary file.
            if more := len(block) == BLOCK:
                block = _whole_lines(fd, block, position)
            if self.literal in block:
                text = block.decode(errors="replace")
                text = text.replace("\r\n", "\n") if "\r" in text else text
                for index, line in self._lines(text if position else text.removeprefix("\ufeff")):
                    found.append(f"{path}\0{first + index}:{line}")
            if not more or len(found) > MAX_RESULTS:
                break
            remaining(self.deadline)
            first, position = first + block.count(b"\n"), position + len(block)
            block = os.pread(fd, BLOCK, position)
        return found

    def _lines(self, text: str) -> Iterator[tuple[int, str]]:
        """One search covers many lines, unless that could give another answer."""
        search, deadline, by_line, size = self.search, self.deadline, self.by_line, len(text)
        index = counted = start = 0
        while start < size:
            # `a[^x]*b` runs on from each `a` to the end of what it is given, so that stays short.
            stop = text.find("\n", start if by_line else start + WINDOW)
            stop = size - text.endswith("\n") if stop < 0 else stop
            if not by_line:
                if not (match := search(text, start, stop, timeout=remaining(deadline))):
                    start = stop + 1
                    continue
                start = text.rfind("\n", 0, match.start()) + 1
                stop = stop if (end := text.find("\n", match.start(), stop)) < 0 else end
            # The line alone decides: that match may have reached into a neighbour.
            if match := search(line := text[start:stop], timeout=remaining(deadline)):
                index, counted = index + text.count("\n", counted, start), start
                yield index, _shown(line, match.start())
            start = stop + 1


def _required(source: str) -> str:
    """Text that every match holds. Empty unless the expression is a plain sequence."""
    runs = [""]
    for text, repeat, unknown in re.findall(_PART, source):
        if unknown:
            return ""
        if text and not repeat:
            runs[-1] += text[-1]
        else:
            runs.append("")
    return max(runs, key=len)


def _unrolled(source: str) -> int:
    """A bound on the copies of a part that the engine makes for counts such as `(a{9}){9}`."""
    counts = [
        (found[1] != "", int(found[2][:12]) or 1)
        for found in re.finditer(r"([)}\s]?)\{0*([0-9]+)", source)
    ]
    of_groups = math.prod(count for group, count in counts if group)
    return of_groups * (sum(count for group, count in counts if not group) or 1)


def _whole_lines(fd: int, block: bytes, position: int) -> bytes:
    """A full block, cut or extended to the end of a line."""
    while not (end := block.rfind(b"\n") + 1) and len(block) < MAX_LINE:
        more = os.pread(fd, len(block), position + len(block))
        if not more or 0 in more:
            break
        block += more
    return block[: end or None]


def _shown(line: str, column: int) -> str:
    if len(line) <= MAX_SHOWN:
        return line
    start = max(min(column - MAX_SHOWN // 4, len(line) - MAX_SHOWN), 0)
    return f"{line[start : start + MAX_SHOWN]} [part of a line of {len(line):,} characters]"
