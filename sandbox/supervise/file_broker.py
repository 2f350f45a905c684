"""Without namespaces: modes, owners and times of files, a private /dev/shm, and terminals."""

from __future__ import annotations

import errno
import os
import struct
import time

from mantlet.policy.places import is_within_any
from mantlet.rules.lite import TYPE_CHECKING, NamedTuple
from mantlet.sandbox.supervise.notice import AT_FDCWD, Notice

if TYPE_CHECKING:
    from collections.abc import Callable

_AT_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000
_NOW, _OMIT = (1 << 30) - 1, (1 << 30) - 2
_SHM = "/dev/shm/"


class _Change(NamedTuple):
    """What a system call changes, and which of its arguments hold what."""

    of: str
    value: int
    fd: int | None = None
    path: int | None = None
    flags: int | None = None


_CHANGES = {
    "chmod": _Change("mode", path=0, value=1),
    "fchmod": _Change("mode", fd=0, value=1),
    "fchmodat": _Change("mode", fd=0, path=1, value=2),
    "fchmodat2": _Change("mode", fd=0, path=1, value=2, flags=3),
    "chown": _Change("owner", path=0, value=1),
    "lchown": _Change("owner", path=0, value=1),
    "fchown": _Change("owner", fd=0, value=1),
    "fchownat": _Change("owner", fd=0, path=1, value=2, flags=4),
    "utime": _Change("times", path=0, value=1),
    "utimes": _Change("times", path=0, value=1),
    "futimesat": _Change("times", fd=0, path=1, value=2),
    "utimensat": _Change("times", fd=0, path=1, value=2, flags=3),
    "truncate": _Change("size", path=0, value=1),
}


def open_within(path: str, follow: bool, writable: list[str], held: bool = False) -> int:
    """An O_PATH descriptor, if `path` leads into `writable`. `held` admits the caller's pipes."""
    fd = os.open(path, os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW)
    real = os.readlink(f"/proc/self/fd/{fd}")
    if is_within_any(real, writable):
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
        change = _CHANGES[notice.name]
        fd, value = self._open_changed(notice, change), notice.args[change.value]
        try:
            target = f"/proc/self/fd/{fd}"
            times = _times(notice, value, fd) if change.of == "times" else None
            notice.confirm()
            if change.of == "mode":
                os.chmod(target, value & 0o7777)
            elif change.of == "owner":
                os.chown(target, notice.number(change.value), notice.number(change.value + 1))
            elif change.of == "size":
                os.truncate(target, value)
            elif times:
                os.utime(target, ns=times)
            else:
                os.utime(target)
        finally:
            os.close(fd)
        notice.answer()

    def _open_changed(self, notice: Notice, change: _Change) -> int:
        start = AT_FDCWD if change.fd is None else notice.number(change.fd)
        flags = 0 if change.flags is None else notice.number(change.flags)
        address = 0 if change.path is None else notice.args[change.path]
        if address and (named := notice.text(address)):
            follow = not (flags & _AT_NOFOLLOW or notice.name == "lchown")
            return open_within(notice.path(start, named), follow, self._writable)
        if address and not flags & _AT_EMPTY_PATH:
            raise OSError(errno.ENOENT, "empty path")
        return open_within(notice.path(start, ""), True, self._writable, held=True)

    def _shared_name(self, notice: Notice, index: int) -> str | None:
        """Where the private copy of the /dev/shm entry in this argument lies, if it is one."""
        try:
            folder, _, name = notice.text(notice.args[index]).rpartition("/")
        except OSError:
            return None
        return f"{self._shm}/{name}" if f"{folder}/" == _SHM and name.strip(".") else None

    def _open_shared(self, notice: Notice) -> None:
        flags = notice.number(2)
        if path := self._shared_name(notice, 1):
            kept = flags & (os.O_CREAT | os.O_EXCL | os.O_TRUNC)
        elif flags & os.O_TMPFILE == os.O_TMPFILE and notice.text(notice.args[1]) == "/tmp":
            path, kept = self._shm, os.O_TMPFILE | os.O_EXCL  # C's tmpfile ignores TMPDIR.
        else:
            notice.proceed()
            return
        fd = os.open(path, kept | os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK, notice.args[3] & 0o777)
        try:
            notice.give(fd, bool(flags & os.O_CLOEXEC))
        finally:
            os.close(fd)

    def _relink_shared(self, notice: Notice) -> None:
        old_at, new_at = (1, 3) if notice.name.endswith("at") else (0, 1)
        path = self._shared_name(notice, old_at)
        if path and notice.name.startswith("unlink"):
            os.unlink(path)
        elif path and (new := self._shared_name(notice, new_at)):
            os.link(path, new, follow_symlinks=False)
        else:
            notice.proceed()
            return
        notice.answer()

    def _open_terminal(self, notice: Notice) -> None:
        """The other end of the caller's own terminal. The rest of /dev/pts is the user's."""
        fd = os.open(terminal := _terminal_of(notice), os.O_RDWR | os.O_NOCTTY)
        try:
            if _terminal_of(notice) != terminal:  # Until it is open, its number can pass on.
                raise OSError(errno.EIO, "closed meanwhile")
            notice.give(fd, bool(notice.number(2) & os.O_CLOEXEC))
        finally:
            os.close(fd)


def _terminal_of(notice: Notice) -> str:
    with open(f"/proc/{notice.pid}/fdinfo/{notice.number(0)}") as info:
        index = int(info.read().partition("\ntty-index:")[2].strip())
    notice.confirm()
    return f"/dev/pts/{index}"


def _times(notice: Notice, address: int, fd: int) -> tuple[int, int] | None:
    if not address:
        return None
    data = notice.read(address, 32).ljust(32, b"\0")
    if notice.name == "utime":
        accessed, modified = struct.unpack_from("2q", data)
        return accessed * 10**9, modified * 10**9
    unit = 1 if notice.name == "utimensat" else 1000
    status = os.fstat(fd)

    def moment(offset: int, present: int) -> int:
        seconds, part = struct.unpack_from("2q", data, offset)
        return {_NOW: time.time_ns(), _OMIT: present}.get(part, seconds * 10**9 + part * unit)

    return moment(0, status.st_atime_ns), moment(16, status.st_mtime_ns)
