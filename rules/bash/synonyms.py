"""One spelling for each signal and each file mode, so that a deny rule for one meets them all."""

import re
from signal import Signals

_WHO = {"u": 0o700, "g": 0o070, "o": 0o007, "a": 0o777}
_RIGHTS = {"r": 0o444, "w": 0o222, "x": 0o111, "X": 0o111}  # X is x for every folder


def signal(word: str) -> str:
    """Its number, for `9`, `KILL` and `sigkill` alike. Empty if it names no signal."""
    if word.isdigit():
        return word.lstrip("0") or "0"
    known = Signals.__members__.get("SIG" + word.upper().removeprefix("SIG"))
    return str(known.value) if known else ""


def mode(word: str) -> str:
    """`777` for `0777` and `a=rwx` too. A change that keeps some rights gives those it adds and
    takes away. The umask is taken to be empty, and special bits are left as they are written."""
    if word.isdigit():
        return word.lstrip("0") or "0"
    added = taken = 0
    for clause in word.split(","):
        if not (found := re.fullmatch(r"([ugoa]*)(?:[-+=](?:0*[0-7]{1,3}|[rwxX]*))++", clause)):
            return ""
        who = _bits(_WHO, found[1] or "a")
        for sign, given in re.findall(r"([-+=])(\w*)", clause):
            rights = who & (int(given, 8) if given.isdigit() else _bits(_RIGHTS, given))
            if sign != "+":
                gone = who if sign == "=" else rights
                added, taken = added & ~gone, taken | gone
            if sign != "-":
                added, taken = added | rights, taken & ~rights
    return f"{added:o}" if added | taken == 0o777 else f"+{added:o}-{taken:o}"


def _bits(table: dict[str, int], letters: str) -> int:
    bits = 0
    for letter in letters:
        bits |= table[letter]
    return bits
