"""Readers of single values. From YAML, each is text or a list of texts."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress

# For each key, what checks its value and gives the plain form of it, or raises ValueError.
Readers = Mapping[str, Callable[[object], object]]


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("expected text")
    return value


def number(kind: Callable[[str], float], most: int = 10**9) -> Callable[[object], float]:
    def read(value: object) -> float:
        with suppress(ValueError):
            if 0 < (found := kind(str(value))) <= most:
                return found
        raise ValueError(f"expected a {'whole ' * (kind is int)}number above 0, up to {most:,}")

    return read


def choice(*choices: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        for one in choices:
            if fold(one) == fold(str(value)):
                return one
        raise ValueError(f"expected one of {', '.join(choices)}")

    return read


def names(value: object) -> tuple[str, ...]:
    """A list, or text that is parted at the commas, bars and spaces outside parentheses."""
    if isinstance(value, list):
        return tuple(map(text, value))
    found, depth, start = [], 0, 0
    for mark in re.finditer(r"[(),|\s]", line := text(value) + ","):
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if depth == 0 and mark[0] not in "()":
            found.append(line[start : mark.start()])
            start = mark.end()
    if depth:
        raise ValueError("its parentheses do not match")
    return tuple(filter(None, found))


def fold(key: str) -> str:
    return re.sub(r"[-_ ]", "", key).lower()
