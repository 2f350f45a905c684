"""Without namespaces: modes, owners and times of files, a private /dev/shm, and terminals."""

from __future__ import annotations

import errno
import os
import struct
import time
from typing import TYPE_CHECKING

from mantlet.policy.places import is_within
from mantlet.sandbox.supervise.notice import AT_FDCWD, Notice

if TYPE_CHECKING:
    from collections.abc import Callable

_AT_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000
_NOW, _OMIT = (1 << 30) - 1, (1 << 30) - 2
_SHM = "/dev/shm/"

# name: the change, then the arguments that hold a descriptor, a path, the value and flags
_CHANGES = {
    "chmod": ("mode", None, 0, 1, None),
    "fchmod": ("mode", 0, None, 1, None),
    "fchmodat": ("mode", 0, 1, 2, None),
    "fchmodat2": ("mode", 0, 1, 2, 3),
    "chown": ("owner", None, 0, 1, None),
    "lchown": ("owner", None, 0, 1, None),
    "fchown": ("owner", 0, None, 1, None),
    "fchownat": ("owner", 0, 1, 2, 4),
    "utime": ("times", None, 0, 1, None),
    "utimes": ("times", None, 0, 1, None),
    "futimesat": ("times", 0, 1, 2, None),
    "utimensat": ("times", 0, 1, 2, 3),
    "truncate": ("size", None, 0, 1, None),
}


def open_within(path: str, follow: bool, writable: list[str], held: bool = False) -> int:
    """An O_PATH descriptor, if `path` leads into `writable`. `held` admits the caller's pipes."""
    fd = os.open(path, os.O_PATH | os.O_NOFOLLOW * (not follow))
    real = os.readlink(f"/proc/self/fd/{fd}")
    if any(is_within(real, root) for root in writable):
        return fd
    if held and real.startswith(("pipe:", "socket:", "/memfd:")):
        return fd
    os.close(fd)
    raise OSError(errno.EACCES, "outside the sandbox")


class FileBroker:
    def __init__(self, writable: list[str], shm: str) -> None:
        self._writable = writable
        self._shm = shm

    def handlers(self) -> dict[str, Callable[[Notice], None]]:
        return {
            **dict.fromkeys(_CHANGES, self._change),
            **dict.fromkeys(("link", "linkat", "unlink", "unlinkat"), self._relink_shared),
            "openat": self._open_shared,
            "ioctl": self._open_terminal,
        }

    def _change(self, notice: Notice) -> None:
        change, fd_at, path_at, at, flags_at = _CHANGES[notice.name]
        flags = 0 if flags_at is None else notice.number(flags_at)
        by_path = path_at is not None and notice.args[path_at]
        named = notice.text(notice.args[path_at or 0]) if by_path else ""
        if by_path and not named and not flags & _AT_EMPTY_PATH:
            raise OSError(errno.ENOENT, "empty path")
        follow = not named or not (flags & _AT_NOFOLLOW or notice.name == "lchown")
        path = notice.path(AT_FDCWD if fd_at is None else notice.number(fd_at), named)
        fd = open_within(path, follow, self._writable, held=not named)
        try:
            target = f"/proc/self/fd/{fd}"
            times = _times(notice, notice.args[at], fd) if change == "times" else None
            notice.confirm()
            if change == "mode":
                os.chmod(target, notice.args[at] & 0o7777)
            elif change == "owner":
                os.chown(target, notice.number(at), notice.number(at + 1))
            elif change == "size":
                os.truncate(target, notice.args[at])
            elif times:
                os.utime(target, ns=times)
            else:
                os.utime(target)
        finally:
            os.close(fd)
        notice.answer()

    def _shared_name(self, notice: Notice, index: int) -> str | None:
        """Where the private copy of the /dev/shm entry in this argument lies, if it is one."""
        try:
            folder, _, name = notice.text(notice.args[index]).rpartition("/")
        except OSError:
            return None
        return f"{self._shm}/{name}" if f"{folder}/" == _SHM and name.strip(".") else None

    def _open_shared(self, notice: Notice) -> None:
        if path := self._shared_name(notice, 1):
            flags = notice.number(2)
            kept = flags & (os.O_CREAT | os.O_EXCL | os.O_TRUNC)
            fd = os.open(
                path, kept | os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK, notice.args[3] & 0o777
            )
            try:
                notice.give(fd, bool(flags & os.O_CLOEXEC))
            finally:
                os.close(fd)
        else:
            notice.proceed()

    def _relink_shared(self, notice: Notice) -> None:
        at = notice.name.endswith("at")
        path = self._shared_name(notice, at)
        if path and notice.name.startswith("unlink"):
            os.unlink(path)
        elif path and (new := self._shared_name(notice, 3 if at else 1)):
            os.link(path, new, follow_symlinks=False)
        else:
            notice.proceed()
            return
        notice.answer()

    def _open_terminal(self, notice: Notice) -> None:
        """The other end of the caller's own terminal. The rest of /dev/pts is the user's."""
        with open(f"/proc/{notice.pid}/fdinfo/{notice.number(0)}") as info:
            index = int(info.read().partition("\ntty-index:")[2].strip())
        notice.confirm()
        fd = os.open(f"/dev/pts/{index}", os.O_RDWR | os.O_NOCTTY)
        try:
            notice.give(fd, bool(notice.number(2) & os.O_CLOEXEC))
        finally:
            os.close(fd)


def _times(notice: Notice, address: int, fd: int) -> tuple[int, int] | None:
    if not address:
        return None
    data = notice.read(address, 32).ljust(32, b"\0")
    first, second, third, fourth = struct.unpack("4q", data)
    if notice.name == "utime":
        return first * 10**9, second * 10**9
    unit = 1 if notice.name == "utimensat" else 1000
    status = os.fstat(fd)

    def moment(seconds: int, part: int, present: int) -> int:
        return {_NOW: time.time_ns(), _OMIT: present}.get(part, seconds * 10**9 + part * unit)

    return moment(first, second, status.st_atime_ns), moment(third, fourth, status.st_mtime_ns)
