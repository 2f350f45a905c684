"""Unified diffs, for approvals and drafts."""

import io
import os
from collections.abc import Iterator

from patiencediff import PatienceSequenceMatcher

from mantlet.sandbox.files.content import is_binary

# As git quotes names.
_QUOTED = {byte: f"\\{byte:03o}" for byte in (*range(32), *range(127, 256))}
_QUOTED |= str.maketrans({"\t": "\\t", "\n": "\\n", '"': '\\"', "\\": "\\\\"})


def label(side: str, path: str) -> str:
    """Quoted where need be, so that a file's name cannot pose as more lines of the diff."""
    name = side + path
    if name.isprintable():
        return name
    return '"' + "".join(_QUOTED.get(byte, chr(byte)) for byte in os.fsencode(name)) + '"'


def unified(path: str, before: bytes | None, after: bytes | None) -> str:
    """None stands for a file that is not there."""
    if before == after:
        return ""
    old = "/dev/null" if before is None else label("a/", path)
    new = "/dev/null" if after is None else label("b/", path)
    if is_binary(before or b"") or is_binary(after or b""):
        return f"Binary files {old} and {new} differ\n"
    # Bytes are spelled out last, or the byte 0xff would compare equal to the text `\xff`.
    hunks = "".join(_hunks(_lines(before), _lines(after))).encode(errors="surrogateescape")
    return f"--- {old}\n+++ {new}\n" + hunks.decode(errors="backslashreplace")


def _lines(data: bytes | None) -> list[str]:
    return io.StringIO((data or b"").decode(errors="surrogateescape"), newline="\n").readlines()


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    # difflib's own matcher takes quadratic time on long files.
    for group in PatienceSequenceMatcher(None, old, new).get_grouped_opcodes(3):
        first, last = group[0], group[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@\n"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from _marked(" " if tag == "equal" else "-", old[old_start:old_end])
            if tag != "equal":
                yield from _marked("+", new[new_start:new_end])


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n")
