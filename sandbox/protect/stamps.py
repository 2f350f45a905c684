"""What a file's times tell. No process can set a change time or a birth time."""

from __future__ import annotations

import marshal
import os
import struct
import time
from itertools import pairwise
from typing import TYPE_CHECKING

from mantlet.policy.places import birth, write_atomic

if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    Stamp = tuple[int, int] | None  # inode and change time, of a path that is there
    Stamps = dict[str, Stamp]

# A change this close to a look may leave the same time stamp. Whole seconds mean a coarse clock.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_CLOCK_REALTIME_COARSE = 5
_FORMAT = 3  # of the stores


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
    tick = _TICK_NS if found[1] % 1_000_000_000 else _COARSE_TICK_NS
    return found if time.time_ns() - found[1] > tick else (found[0], 0)


def take(paths: Iterable[str]) -> Stamps:
    """Call this before reading the paths; `changed` then tells when to read them again."""
    return {path: to_keep(stamp(path)) for path in paths}


def changed(stamps: Stamps) -> list[str]:
    return [path for path, known in stamps.items() if stamp(path) != known]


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
    return (stamp(path) or (0, 0))[1]


def identity(path: str) -> bytes:
    """Differs once `path` is replaced, even by a file that reuses the inode number."""
    try:
        return b"%d %s" % birth(path)
    except OSError:
        return b""


def born(path: str) -> int:
    """When `path` was made. Where the file system does not say, when it last changed."""
    seconds, nanoseconds = struct.unpack("qI", identity(path).partition(b" ")[2] or bytes(12))
    return int(seconds * 1_000_000_000 + nanoseconds) or changed_at(path)


def predates(path: str, moment: int, root: str) -> bool:
    """Whether `path` has stood unchanged, in the same place below `root`, since before `moment`."""
    old = [0 < changed_at(path) < moment]
    while old[0] and len(path := os.path.dirname(path)) >= max(len(root), 2):
        old.append(changed_at(path) < moment)
    # Moving a folder changes both it and its new parent.
    return old[0] and all(inner or outer for inner, outer in pairwise(old))
