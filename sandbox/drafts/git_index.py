"""Tells a git index that stages something new from one that `git status` only refreshed."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress

from mantlet.sandbox.files.beneath import Folder


def indexes(workspace: int) -> Iterator[str]:
    """The paths of the repository's index and of its submodules' ones."""
    pending = [".git"]
    while pending:
        path, names = pending.pop(), []
        with suppress(OSError), Folder(workspace, path) as folder:
            names = os.listdir(folder)
        if "HEAD" in names:
            if "index" in names:
                yield f"{path}/index"
            names = ["modules"]
        elif path == ".git":
            return
        pending += [f"{path}/{name}" for name in names]


def same_staging(one: bytes, other: bytes) -> bool:
    if one == other:
        return True
    for hash_size in 20, 32:  # SHA-1 or SHA-256; the file does not say which
        with suppress(ValueError, IndexError, struct.error):
            return _staged(one, hash_size) == _staged(other, hash_size)
    return False


def _staged(data: bytes, hash_size: int) -> list[bytes]:
    """Each entry's mode, object, flags and path, without its cached stat. See gitformat-index."""
    signature, version, count = struct.unpack_from(">4sII", data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not a git index")
    entries, at, length = [], 12, 0
    for _ in range(count):
        (flags,) = struct.unpack_from(">H", data, at + 40 + hash_size)
        name = at + 42 + hash_size + (2 if flags & 0x4000 else 0)
        if version == 4:  # The path starts with how much to cut from the one before.
            cut = data[name] & 127
            while data[name] & 128:
                name += 1
                cut = (cut + 1) << 7 | data[name] & 127
                if cut > length:
                    raise ValueError("not a git index")
            name, length = name + 1, length - cut
        end = data.index(0, name)
        length = end - name + (length if version == 4 else 0)
        if min(length, 0xFFF) != flags & 0xFFF:
            raise ValueError("not this hash size")
        entries.append(data[at + 24 : at + 28] + data[at + 40 : end])
        at = end + 1 if version == 4 else at + (end - at + 8) // 8 * 8
    while at < len(data) - hash_size:
        signature, size = struct.unpack_from(">4sI", data, at)
        if not signature[:1].isupper():  # The others are caches.
            entries.append(data[at : at + 8 + size])
        at += 8 + size
    return entries
