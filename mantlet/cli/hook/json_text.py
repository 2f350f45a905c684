"""Edits the text of a JSON file in place, so that its layout and comments stay."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

Path = Sequence[str | int]

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*"|(//[^\r\n]*|/\*.*?\*/)', re.DOTALL)
_BETWEEN = re.compile(r"[\s,:]*")
_decode = json.JSONDecoder().raw_decode


class _Item(NamedTuple):
    key: str | int
    start: int  # of its key, if it has one
    value: int
    end: int


def without_comments(text: str) -> str:
    """`text` with each comment blanked, and everything else in its place."""
    return _STRING_OR_COMMENT.sub(lambda m: re.sub(r"[^\r\n]", " ", m[0]) if m[1] else m[0], text)


def added(text: str, path: Path, value: Any, key: str | None = None) -> str:
    """`text` with one more item at the end of the object or array at `path`."""
    plain = without_comments(text)
    opening, items, closing = _container(plain, path)
    newline = "\r\n" if "\r\n" in text else "\n"
    found = re.search(r'\n([ \t]+)"', plain)
    step = found[1] if found else "  "
    margin = newline + step * (len(path) + 1)
    item = "" if key is None else f"{json.dumps(key)}: "
    item = margin + item + json.dumps(value, indent=step).replace("\n", margin)
    end = items[-1].end if items else opening + 1
    # A comment at the end stays with the item before it.
    comments = text[end:closing].rstrip()
    rest = text[end + len(comments) :]
    if not (items or comments):
        rest = newline + step * len(path) + text[closing:]
    comma = "," if items else ""
    return text[:end] + comma + comments + item + rest


def removed(text: str, path: Path) -> str:
    """`text` without the item at `path`."""
    plain = without_comments(text)
    opening, items, closing = _container(plain, path[:-1])
    gone = {item.key: item for item in items}[path[-1]]
    before, after = text[: gone.start], text[gone.end :]
    if gone != items[-1]:
        comma = plain.index(",", gone.end)
        return before + (text[gone.end : comma] + text[comma + 1 :]).lstrip()
    if len(items) > 1:
        comma = plain.index(",", items[-2].end)
        before = before[:comma] + before[comma + 1 :]
    elif not (text[opening + 1 : gone.start] + text[gone.end : closing]).strip():
        return text[: opening + 1] + text[closing:]
    # Only a line break ends a `//` comment.
    swallowed = "//" in before.rstrip().rpartition("\n")[2] and "\n" not in after.lstrip(" \r")[:1]
    return (before if swallowed else before.rstrip()) + after


def _container(plain: str, path: Path) -> tuple[int, list[_Item], int]:
    """The items of the object or array at `path`, between the places of its brackets."""
    if path:
        opening = {item.key: item for item in _container(plain, path[:-1])[1]}[path[-1]].value
    else:
        opening = _skip(plain, 0)
    items: list[_Item] = []
    start = _skip(plain, opening + 1)
    while plain[start] not in "]}":
        key, end = _decode(plain, start) if plain[opening] == "{" else (len(items), start)
        value = _skip(plain, end)
        items.append(_Item(key, start, value, _decode(plain, value)[1]))
        start = _skip(plain, items[-1].end)
    return opening, items, start


def _skip(plain: str, at: int) -> int:
    between = _BETWEEN.match(plain, at)
    assert between
    return between.end()
