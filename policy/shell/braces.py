"""Brace expansion: `a{b,c}` and `{1..3}`."""

import re
from collections.abc import Iterator

from mantlet.policy.shell.limits import ShellError, Tally
from mantlet.policy.shell.nodes import BARE, NUMBER, QUOTED, Piece

_SEQUENCE = (
    r"(?:([-+]?\d{1,18})\.\.([-+]?\d{1,18})|([A-Za-z])\.\.([A-Za-z]))(?:\.\.([-+]?\d{1,18}))?"
)
_LONGEST_RANGE = 64  # a longer one stands as one unknown number
_OPEN, _COMMA, _CLOSE, _DOLLAR = ((BARE, char, None) for char in "{,}$")


def expand_braces(pieces: list[Piece], tally: Tally) -> list[list[Piece]]:
    atoms: list[Piece] = []
    for piece in pieces:
        if piece[0] == BARE:
            atoms += [(BARE, text, None) for text in re.split(r"([{,}])", piece[1]) if text]
        else:
            atoms.append(piece)
    words = [word for word in _expand(atoms, tally) if word]
    # Bash expands the result again, so `{$,}{x@P}` becomes `${x@P}`.
    if words != [atoms] and any(_DOLLAR in word[:-1] for word in words):
        raise ShellError("joins a `$` to other text with braces; quote the `$`")
    return words


def _expand(atoms: list[Piece], tally: Tally) -> list[list[Piece]]:
    tally.descend()
    words: list[list[Piece]] = [[]]
    at = 0
    while at < len(atoms):
        choices, end = [[atoms[at]]], at
        if atoms[at] == _OPEN and (found := _braces(atoms, at, tally)):
            choices, end = found
        tally.spend(len(words) * len(choices))
        if len(choices) == 1:
            for word in words:
                word += choices[0]
        else:
            words = [word + choice for word in words for choice in choices]
        at = end + 1
    tally.spend(sum(len(atom[1]) for atom in atoms) * len(words) // 1000)
    tally.depth -= 1
    return words


def _braces(atoms: list[Piece], start: int, tally: Tally) -> tuple[list[list[Piece]], int] | None:
    """The choices of the braces that open here, and where they close."""
    if start == 0 and atoms[1:2] == [_CLOSE]:  # `{}` opens nothing at the start of a word
        return None
    if atoms[start + 2 : start + 3] == [_CLOSE] and atoms[start + 1][0] == BARE:
        found = re.fullmatch(_SEQUENCE, atoms[start + 1][1])
        if found:
            return [[piece] for piece in _sequence(found)], start + 2
    depth, cuts = 0, [start]
    for at in range(start + 1, len(atoms)):
        tally.spend()
        if atoms[at] == _COMMA and not depth:
            cuts.append(at)
        elif atoms[at] == _CLOSE and not depth and len(cuts) > 1:
            parts = (atoms[a + 1 : b] for a, b in zip(cuts, [*cuts[1:], at], strict=True))
            return [word for part in parts for word in _expand(part, tally)], at
        elif atoms[at] == _OPEN:
            depth += 1
        elif atoms[at] == _CLOSE and depth:
            depth -= 1
    return None


def _sequence(found: re.Match[str]) -> Iterator[Piece]:
    first, last = (ord(found[3]), ord(found[4])) if found[3] else (int(found[1]), int(found[2]))
    step = abs(int(found[5] or 1)) or 1
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    if found[3] and found[3].isupper() != found[4].isupper():
        # Bash would act on the backtick and the backslash that lie between Z and a.
        raise ShellError("has a range from capital to small letters; write {A..Z} {a..z}")
    if found[3]:
        yield from ((BARE, chr(number), None) for number in numbers)
    elif len(numbers) > _LONGEST_RANGE:
        yield (NUMBER, f"{{{found[0]}}}", None)
    else:
        padded = any(re.match(r"-?0\d", end) for end in found.group(1, 2))
        width = max(map(len, found.group(1, 2))) if padded else 0
        yield from ((QUOTED, f"{number:0{width}}", None) for number in numbers)
