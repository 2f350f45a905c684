"""What a file's times tell. No process can set a change time or a birth time."""

from __future__ import annotations

import marshal
import os
import struct
import time

from mantlet.policy.places import birth, write_atomic
from mantlet.rules.lite import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    Stamp = tuple[int, int] | None  # inode and change time, of a path that is there
    Stamps = dict[str, Stamp]

# A change this close to a look may leave the same time stamp. Whole seconds mean a coarse clock.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_CLOCK_REALTIME_COARSE = 5
_FORMAT = 6  # of the stores

UNSURE = (0, 0)  # a stamp that matches nothing


def now() -> int:
    """No change that is made from here on has an earlier time."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def stamp(path: str) -> Stamp:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def to_keep(found: Stamp) -> Stamp:
    """`found`, or a stamp that matches nothing while another change could leave it the same."""
    if found is None:
        return None
    _, changed_ns = found
    tick = _TICK_NS if changed_ns % 1_000_000_000 else _COARSE_TICK_NS
    return found if time.time_ns() - changed_ns > tick else expired(found)


def expired(found: tuple[int, int]) -> Stamp:
    """A stamp that matches nothing, but still tells the inode."""
    inode, _ = found
    return inode, 0


def is_same_inode(one: Stamp, other: Stamp) -> bool:
    return one is not None and other is not None and expired(one) == expired(other)


def take(paths: Iterable[str]) -> Stamps:
    """Call this before reading the paths; `changed` then tells when to read them again."""
    return {path: to_keep(stamp(path)) for path in paths}


def changed(stamps: Stamps) -> list[str]:
    return [path for path, known in stamps.items() if stamp(path) != known]


def any_since(stamps: Stamps, moment: int) -> bool:
    """Whether one of these stamps shows a change at or after `moment`."""
    return any(changed_ns >= moment for _, changed_ns in filter(None, stamps.values()))


def dates_maps(folder: str) -> bool:
    """Whether a file's times move there when it is written through a memory map. Not on tmpfs."""
    try:
        if os.major(os.stat(folder).st_dev):  # A disk's file system must learn of such writes.
            return True
        import mmap

        with open(os.open(folder, os.O_RDWR | os.O_TMPFILE, 0o600), "r+b", buffering=0) as file:
            file.write(b"0")
            os.utime(file.fileno(), (0, 0))
            with mmap.mmap(file.fileno(), 1) as memory:
                memory[0] += 1
            return bool(os.fstat(file.fileno()).st_mtime_ns)
    except OSError:
        return False


def load(store: str) -> Any:
    """What an earlier run kept together with its stamps; None if that is of no use."""
    try:
        with open(store, "rb") as file:
            version, value = marshal.loads(file.read())
    except (OSError, ValueError, EOFError):
        return None
    return value if version == _FORMAT else None


def save(store: str, value: Any) -> None:
    write_atomic(store, marshal.dumps((_FORMAT, value)))


def changed_at(path: str) -> int:
    """0 if `path` is not there."""
    _, changed_ns = stamp(path) or UNSURE
    return changed_ns


def identity(path: str) -> bytes:
    """Differs once `path` is replaced, even by a file that reuses the inode number."""
    try:
        return b"%d %s" % birth(path)
    except OSError:
        return b""


def born(path: str) -> int:
    """When `path` was made. Where the file system does not say, when it last changed."""
    _, _, packed = identity(path).partition(b" ")
    seconds, nanoseconds = struct.unpack("qI", packed) if packed else (0, 0)
    return int(seconds * 1_000_000_000 + nanoseconds) or changed_at(path)


def predates(path: str, moment: int, root: str) -> bool:
    """Whether `path` has stood unchanged, in the same place below `root`, since before `moment`."""
    if not 0 < changed_at(path) < moment:
        return False
    has_changed = False
    while path not in (root, "/"):
        path = os.path.dirname(path)
        child_changed, has_changed = has_changed, changed_at(path) >= moment
        if child_changed and has_changed:  # Moving a folder changes both it and its new parent.
            return False
    return True
