"""What .gitignore files leave out, worked out for a whole folder at a time."""

import re
from functools import lru_cache
from typing import NamedTuple

from mantlet.sandbox.files.beneath import File
from mantlet.sandbox.files.patterns import Pattern, Segment, descend, endings, parse

MAX_BYTES = 1 << 20  # of one ignore file
MAX_LINE = 4096  # as long as a path can be


class Line(NamedTuple):
    rank: tuple[int, int]  # of the lines that match, the highest decides
    ignores: bool
    folders_only: bool


Floating = tuple[str, Line, Segment]  # applies at any depth; led by the segment's needle
Anchored = tuple[Line, set[Pattern]]


@lru_cache(maxsize=64)
def _parse(data: bytes, depth: int) -> tuple[list[Floating], list[Anchored]]:
    floating: list[Floating] = []
    anchored: list[Anchored] = []
    for number, raw in enumerate(re.split(r"\r?\n", data.decode("utf-8-sig", "surrogateescape"))):
        text = raw.rstrip(" ")
        if (len(text) - len(text.rstrip("\\"))) % 2:
            text = raw[: len(text) + 1] if text != raw else ""  # an escaped space, or no pattern
        line = Line((depth, number), not text.startswith("!"), text.endswith("/"))
        body = text.removeprefix("!").removesuffix("/")
        if not 0 < len(body) <= MAX_LINE or text.startswith("#"):
            continue
        pattern = parse(body.removeprefix("/") if "/" in body else f"**/{body}", shell=False)
        if len(pattern) == 2 and pattern[0] is None and pattern[1]:
            floating.append((pattern[1].needle, line, pattern[1]))
        else:
            anchored.append((line, {pattern}))
    return floating, anchored


class Ignore(NamedTuple):
    """The lines in force in one folder."""

    floating: list[Floating]
    anchored: list[Anchored]
    depth: int = 0

    def reading(self, folder: int, names: list[str]) -> "Ignore":
        """With the ignore files that this folder holds."""
        ignore = self
        if ".git" in names:  # another repository, which the outer one's lines do not reach
            ignore = NOTHING._adding(folder, ".git/info/exclude")
        return ignore._adding(folder, ".gitignore") if ".gitignore" in names else ignore

    def _adding(self, folder: int, path: str) -> "Ignore":
        try:
            with File(folder, path) as file:
                data = file.read(min(file.status.st_size, MAX_BYTES))
        except OSError:  # Git, too, passes over one that is a symlink or unreadable.
            return self
        floating, anchored = _parse(data, self.depth)
        return Ignore(self.floating + floating, self.anchored + anchored, self.depth + 1)

    def inside(self, name: str, deadline: float) -> "Ignore":
        if not self.anchored:
            return self
        left = [(line, descend(patterns, name, deadline)) for line, patterns in self.anchored]
        return Ignore(self.floating, [pair for pair in left if pair[1]], self.depth)

    def ignored(self, names: list[str], folders: list[str], deadline: float) -> set[str]:
        text = f"/{'/'.join(names)}/"
        live = [(line, segment) for needle, line, segment in self.floating if needle in text]
        live += [(line, end) for line, patterns in self.anchored for end in endings(patterns)]
        found: set[str] = set()
        for line, segment in sorted(live, key=lambda pair: pair[0]):
            matched = segment.select(folders if line.folders_only else names, deadline)
            (found.update if line.ignores else found.difference_update)(matched)
        return found


NOTHING = Ignore([], [])
