"""Decodes the inside of $'...'."""

import os
import re

_ESCAPE = (
    rb"(?s)\\(?:([0-7]{1,3})|x\{([0-9a-fA-F]*)\}?|x([0-9a-fA-F]{1,2})"
    rb"|u([0-9a-fA-F]{1,4})|U([0-9a-fA-F]{1,8})|c(\\\\|.)|(.))"
)
_LETTERS = dict(zip(b"abeEfnrtv\\'\"?", b"\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))


def decode(body: str) -> str:
    decoded = re.sub(_ESCAPE, _character, body.encode(errors="replace"))
    return os.fsdecode(decoded.partition(b"\0")[0])  # bash ends the string at a NUL


def _character(match: re.Match[bytes]) -> bytes:
    octal, braced, byte, short, long, control, letter = match.groups()
    if short or long:
        return chr(min(int(short or long, 16), 0x10FFFF)).encode(errors="replace")
    if letter:
        return bytes([_LETTERS[letter[0]]]) if letter[0] in _LETTERS else match[0]
    if control:
        return b"\x7f" if control == b"?" else bytes([control[0] & 0x1F])
    return bytes([(int(octal, 8) if octal else int(braced or byte or b"0", 16)) & 0xFF])
