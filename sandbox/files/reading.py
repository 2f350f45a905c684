"""The Read tool."""

import codecs
from itertools import count

from mantlet.sandbox.files.beneath import File
from mantlet.sandbox.files.content import HEAD, load, require_text
from mantlet.sandbox.files.request import Request
from mantlet.sandbox.files.tools import FileTools

BLOCK = 1 << 18


def read(tools: FileTools, path: str, offset: int | None, limit: int | None) -> str:
    with Request(tools, "Read", path) as request:
        if min(offset or 0, limit or 0) < 0:
            raise request.failure("The offset and the limit count lines, and cannot be negative")
        request.permit(request.decide())
        with request.open() as file:
            require_text(file.read(HEAD))
            start = _after_lines(file, 0, offset - 1) if offset else 0
            end = file.status.st_size if limit is None else _after_lines(file, start, limit)
            data = load(file, start, end)
        skip = len(codecs.BOM_UTF8) if not start and data.startswith(codecs.BOM_UTF8) else 0
        return str(memoryview(data)[skip:], "utf-8", "replace")


def _after_lines(file: File, start: int, lines: int) -> int:
    """The position that many lines on from `start`, or the end of the file."""
    for position in count(start, BLOCK):
        if not lines:
            return position
        block = file.read(BLOCK, position)
        found = block.count(b"\n")
        if found >= lines:
            return position + len(block) - len(block.split(b"\n", lines)[-1])
        # A sparse file can hold terabytes of NULs, which take no room but long to read.
        if len(block) < BLOCK or not (found or block.strip(b"\0")):
            break
        lines -= found
    return file.status.st_size
