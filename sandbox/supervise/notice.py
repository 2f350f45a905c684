"""A system call that the kernel has stopped until mantlet answers it."""

import errno
import fcntl
import os
import struct

from mantlet.sandbox.inside.syscalls import NUMBERS

_RECEIVE, _SEND, _STILL_WAITING = 0xC0502100, 0xC0182101, 0x40082102
_ADD_FD, _SET_FLAGS = 0x40182103, 0x40082104
_NOTICE = struct.Struct("QIIiIQ6Q")
_NAMES = {number: name for name, number in NUMBERS.items()}
_PAGE = 4096
_CONTINUE, _ADD_AND_SEND = 1, 2  # flags of _SEND and of _ADD_FD
AT_FDCWD = -100


def prefer_same_cpu(listener: int) -> None:
    """Hand over directly between caller and supervisor, which saves two wake-ups (Linux 6.6)."""
    try:
        fcntl.ioctl(listener, _SET_FLAGS, 1)
    except OSError:
        return


class Notice:
    """Reading the caller's memory raises OSError where it cannot be done."""

    def __init__(self, listener: int) -> None:
        buffer = bytearray(_NOTICE.size)
        fcntl.ioctl(listener, _RECEIVE, buffer)
        self._id, self.pid, _, number, _, _, *self.args = _NOTICE.unpack(buffer)
        self.name = _NAMES[number]
        self._listener = listener
        self._memory = -1

    def number(self, index: int) -> int:
        """An argument that is a C int."""
        value: int = self.args[index] & 0xFFFFFFFF
        return value - (1 << 32) if value >= 1 << 31 else value

    def read(self, address: int, size: int) -> bytes:
        if self._memory < 0:
            self._memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        if address >> 63:
            raise OSError(errno.EFAULT, "bad address")
        return os.pread(self._memory, size, address)

    def text(self, address: int, limit: int = _PAGE) -> str:
        data = self.read(address, 256)
        if b"\0" not in data:
            data = self.read(address, limit)
        text, _, _ = data.partition(b"\0")
        return os.fsdecode(text)

    def path(self, folder: int, named: str) -> str:
        """How this process reaches what the caller names, relative to its descriptor `folder`."""
        own = f"/proc/{self.pid}"
        for alias, place in ("/proc/self/", "/"), ("/proc/thread-self/", "/"), ("/dev/fd/", "/fd/"):
            if named.startswith(alias):
                return own + place + named.removeprefix(alias)
        if named.startswith("/"):
            return f"{own}/root{named}"
        start = f"{own}/cwd" if folder == AT_FDCWD else f"{own}/fd/{folder}"
        return f"{start}/{named}" if named else start

    def confirm(self) -> None:
        """Raise OSError if the caller has gone, and its id may mean another process."""
        fcntl.ioctl(self._listener, _STILL_WAITING, struct.pack("Q", self._id))

    def proceed(self) -> None:
        """Let the kernel carry on. The caller can still change its memory and descriptors."""
        self._reply(0, 0, _CONTINUE)

    def answer(self, error: int = 0, value: int = 0) -> None:
        self._reply(value, -error, 0)

    def give(self, fd: int, close_on_exec: bool) -> int:
        """Answer with a copy of `fd`. Returns its number in the caller."""
        flags = os.O_CLOEXEC if close_on_exec else 0
        request = struct.pack("QIIII", self._id, _ADD_AND_SEND, fd, 0, flags)
        self._release()
        return int(fcntl.ioctl(self._listener, _ADD_FD, bytearray(request)))

    def _reply(self, value: int, error: int, flags: int) -> None:
        self._release()
        try:
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, value, error, flags))
        except OSError:
            return  # The caller was killed meanwhile.

    def _release(self) -> None:
        if self._memory >= 0:
            os.close(self._memory)
            self._memory = -1
