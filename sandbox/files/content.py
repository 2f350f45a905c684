"""What counts as text, and how much of a file is held in memory."""

import errno

from mantlet.sandbox.files.beneath import File

MAX_BYTES = 256 << 20
HEAD = 8000  # as in git, a NUL this early marks a binary file


def is_binary(data: bytes) -> bool:
    return data.find(0, 0, HEAD) >= 0


def require_text(data: bytes) -> None:
    if is_binary(data):
        raise OSError(errno.EILSEQ, "It is binary or UTF-16, not UTF-8 text. Use a command on it")


def load(file: File, start: int = 0, end: int | None = None) -> bytes:
    size = max((file.status.st_size if end is None else end) - start, 0)
    if size > MAX_BYTES:
        raise OSError(
            errno.EFBIG,
            f"{size:,} bytes are over the limit of {MAX_BYTES >> 20} MB. "
            "Read some lines with offset and limit, or use a command",
        )
    return file.read(size, start)
