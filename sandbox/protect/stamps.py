"""What a file's times tell. No process can set a change time or a birth time."""

import ctypes
import os
import time
from itertools import pairwise

from mantlet.sandbox.inside.linux import call

# A change this close to a look may leave the same time stamp. Whole seconds mean a coarse clock.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_CLOCK_REALTIME_COARSE = 5
_AT_FDCWD, _AT_NOFOLLOW, _STATX_INO_AND_BTIME = -100, 0x100, 0x900

Stamp = tuple[int, int] | None


def now() -> int:
    """No change that is made from here on has an earlier time."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def settled(ctime_ns: int) -> int:
    """`ctime_ns`, or 0 while another change could still leave it the same."""
    tick = _TICK_NS if ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
    return ctime_ns if time.time_ns() - ctime_ns > tick else 0


def stamp(path: str, trusted: bool = False) -> Stamp:
    """Changes when `path` does. With `trusted`, one that could miss a change matches no other."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, settled(status.st_ctime_ns) if trusted else status.st_ctime_ns


def changed_at(path: str) -> int:
    """0 if `path` is not there."""
    return (stamp(path) or (0, 0))[1]


def identity(path: str) -> bytes:
    """Differs once `path` is replaced, even by a file that reuses the inode number."""
    status = ctypes.create_string_buffer(256)
    try:
        call("statx", _AT_FDCWD, path, _AT_NOFOLLOW, _STATX_INO_AND_BTIME, status)
    except OSError:
        return b""
    return status.raw[32:40] + status.raw[80:92]


def predates(path: str, moment: int, root: str) -> bool:
    """Whether `path` has stood unchanged, in the same place below `root`, since before `moment`."""
    old = [0 < changed_at(path) < moment]
    while old[0] and len(path := os.path.dirname(path)) >= max(len(root), 2):
        old.append(changed_at(path) < moment)
    # Moving a folder changes both it and its new parent.
    return old[0] and all(inner or outer for inner, outer in pairwise(old))
