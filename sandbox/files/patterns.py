"""Wildcard patterns, matched one folder at a time, so that a walk skips what cannot match."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from functools import lru_cache

from mantlet.rules.lite import TYPE_CHECKING

if TYPE_CHECKING:
    import regex

_MAGIC = re.compile(r"[\[(](?:.*[\])]|.*)|[*?\\+@!]", re.DOTALL)


def remaining(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


class Segment:
    """The pattern for one name. `shell` adds Glob's `@(a|b)` to what .gitignore knows."""

    def __init__(self, text: str, shell: bool) -> None:
        self.text, self.shell = text, shell
        literals = _MAGIC.split(f"/{text}/")
        self.literal = len(literals) == 1
        self.suffix = text[1:] if literals == ["/", f"{text[1:]}/"] and text[0] == "*" else None
        # Each name that matches holds this, when written between slashes.
        self.needle = max(literals, key=len)
        self._regex: regex.Pattern[str] | None = None

    def _compile(self) -> regex.Pattern[str]:
        import regex
        from wcmatch import fnmatch

        flags = fnmatch.DOTMATCH | (fnmatch.EXTMATCH if self.shell else 0)
        # Unlike `re`, this engine can stop at a time-out, in any thread.
        self._regex = regex.compile(fnmatch.translate(self.text, flags=flags)[0][0])
        return self._regex

    def select(self, names: list[str], deadline: float) -> list[str]:
        if self.literal:
            return [self.text] if self.text in names else []
        if (suffix := self.suffix) is not None:
            return [name for name in names if name.endswith(suffix)]
        if self.needle not in f"/{'/'.join(names)}/":
            return []
        # Web frameworks really name folders `[id]`, so a pattern matches its own text too.
        match, own = (self._regex or self._compile()).match, self.text if self.shell else None
        if self.text.count("*") < 3 and "(" not in self.text:  # too simple to be slow
            return [n for n in names if match(n) or n == own]
        return [n for n in names if n == own or match(n, timeout=remaining(deadline))]


Pattern = tuple[Segment | None, ...]  # what is left to match; None stands for `**`
_segment = lru_cache(maxsize=4096)(Segment)


def parse(text: str, shell: bool) -> Pattern:
    pattern: list[Segment | None] = []
    for part in text.split("/"):
        if part != "**":
            pattern.append(_segment(part, shell))
        elif pattern[-1:] != [None]:
            pattern.append(None)
    return (*pattern, _segment("*", shell)) if pattern[-1] is None else tuple(pattern)


def endings(patterns: Iterable[Pattern]) -> list[Segment]:
    """The segments that an entry of this folder can match to match a whole pattern."""
    return [last for *rest, last in patterns if last and rest in ([], [None])]


def descend(patterns: Iterable[Pattern], name: str, deadline: float) -> set[Pattern]:
    """What is left of the patterns inside the folder `name`."""
    left = set()
    for pattern in patterns:
        if pattern[0] is None:
            left.add(pattern)
            pattern = pattern[1:]
        if len(pattern) > 1 and pattern[0] and pattern[0].select([name], deadline):
            left.add(pattern[1:])
    return left
