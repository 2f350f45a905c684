"""Finds the lines of a file that match a regular expression, within a deadline."""

import math
import os
import re
from collections.abc import Callable, Iterator
from itertools import compress

import regex

from mantlet.sandbox.files.content import is_binary
from mantlet.sandbox.files.patterns import remaining
from mantlet.sandbox.files.sieve import loosened, needle, sieve
from mantlet.sandbox.files.spread import MAX_RESULTS
from mantlet.sandbox.files.walk import PASSED_OVER, Entries

BLOCK = 1 << 16
PART = 400  # characters, up to the end of a line
MAX_LINE = 64 << 20  # a longer one is searched in pieces
MAX_SHOWN = 1000  # characters of one line
MAX_REPEATS = 100_000
# Nothing can stop the sieve, whose worst case is the expression's size times the text's.
MAX_SIEVE_STEPS = 500_000_000
# Without O_NONBLOCK, a FIFO swapped in at the last moment would hang the caller.
_FILE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

Lines = Iterator[tuple[int, str]]  # each with its number


class Matcher:
    def __init__(self, source: str, deadline: float) -> None:
        # As in `re`, braces that hold no count are text. Here `{e}` would permit typing errors.
        source = re.sub(r"(\\[pPN]\{|\\.|\{[0-9,]+\})|\{", lambda found: found[1] or r"\{", source)
        if (copies := _unrolled(source)) > MAX_REPEATS:
            raise ValueError(f"The regular expression repeats over {MAX_REPEATS:,} times")
        try:
            # Unlike `re`, this engine can stop at a time-out, in any thread.
            self.pattern = regex.compile(source)
        except (regex.error, RecursionError) as error:
            raise ValueError(f"The regular expression is not valid: {error}") from error
        self.loose, self.needle, self.deadline = loosened(source), needle(source), deadline
        self.longest_sifted = MAX_SIEVE_STEPS // (len(source) * copies + 1)

    def in_files(self, folder: int, entries: Entries) -> list[str]:
        """Each match as its path, a NUL and `line:text`. A path can hold a colon."""
        found: list[str] = []
        for name in entries.files:
            try:
                fd = os.open(name, _FILE, dir_fd=folder)
                try:
                    found += self.in_file(fd, entries.prefix + name)
                finally:
                    os.close(fd)
            except OSError as error:
                if error.errno not in PASSED_OVER:
                    raise
            if len(found) > MAX_RESULTS:
                break
        return found

    def in_file(self, fd: int, path: str) -> list[str]:
        found: list[str] = []
        position, counted, first = 0, 0, 1  # `first` is the number of the line at `counted`
        while (block := os.pread(fd, BLOCK, position)) and (position or not is_binary(block)):
            remaining(self.deadline)
            if more := len(block) == BLOCK:
                block = _whole_lines(fd, block, position)
            text = block.decode("utf-8", "replace")
            text = text if position else text.removeprefix("\ufeff")
            text = text.replace("\r\n", "\n") if "\r" in text else text
            if len(text) > self.longest_sifted or sieve(self.loose)(text):
                # Counting takes longer than sifting, and most files never need it.
                for at in range(counted, position, BLOCK):
                    first += _newlines(os.pread(fd, min(BLOCK, position - at), at))
                counted = position
                found += self._in_text(text, first, path)
            if not more or len(found) > MAX_RESULTS:
                break
            position += len(block)
        return found

    def _in_text(self, text: str, first: int, path: str) -> list[str]:
        may_match = sieve(self.loose if len(text) <= self.longest_sifted else None)
        if self.needle and text.count(self.needle, 0, 5 * PART) <= 10:
            lines = _holding(self.needle, text, first, may_match)
        else:
            lines = _sifted(text, first, may_match)
        found: list[str] = []
        for number, line in lines:
            if match := self.pattern.search(line, timeout=remaining(self.deadline)):
                line = line if len(line) <= MAX_SHOWN else _part(line, match.start())
                found.append(f"{path}\0{number}:{line}")
        return found


def _holding(needle: str, text: str, number: int, may_match: Callable[[str], bool]) -> Lines:
    """The quicker way to the lines that may match, unless most hold the needle."""
    start = end = 0
    while (at := text.find(needle, end)) >= 0:
        number += text.count("\n", start, at)
        start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at) + 1 or len(text)
        if may_match(line := text[start:end].removesuffix("\n")):
            yield number, line


def _sifted(text: str, number: int, may_match: Callable[[str], bool]) -> Lines:
    """The sieve does not say where a match is, so it is asked about parts, then their lines."""
    start = counted = 0
    while start < len(text):
        end = text.find("\n", start + PART) + 1 or len(text)
        if may_match(part := text[start:end]):
            number += text.count("\n", counted, start)
            counted, lines = start, part.removesuffix("\n").split("\n")
            yield from compress(enumerate(lines, number), map(may_match, lines))
        start = end


def _newlines(block: bytes) -> int:
    return len(block) - len(block.replace(b"\n", b""))  # quicker than `count`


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
        if not more:
            break
        block += more
    return block[: end or None]


def _part(line: str, column: int) -> str:
    start = max(min(column - MAX_SHOWN // 4, len(line) - MAX_SHOWN), 0)
    return f"{line[start : start + MAX_SHOWN]} [part of a line of {len(line):,} characters]"
