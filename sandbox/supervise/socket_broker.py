"""Without namespaces: sockets that reach only the sandbox's own servers and mantlet's ports.

Each socket is made here and tied to loopback. A copy is kept until it is bound or connected,
so that the connection can be made here too, to the very address that was checked.
"""

from __future__ import annotations

import errno
import os
import socket
import struct
from typing import TYPE_CHECKING

from mantlet.sandbox.supervise.file_broker import open_within
from mantlet.sandbox.supervise.loop import Task
from mantlet.sandbox.supervise.notice import AT_FDCWD, Notice

if TYPE_CHECKING:
    from collections.abc import Callable

_MOST_UNCONNECTED = 256
_LISTENING = "0A"


class SocketBroker:
    def __init__(self, writable: list[str], ports: set[int], foreign: list[str]) -> None:
        self._writable, self._ports = writable, ports
        self._foreign = {os.lstat(path).st_ino for path in foreign}
        self._unconnected: dict[int, socket.socket] = {}
        self._bound: set[int] = set()  # inodes

    def handlers(self) -> dict[str, Callable[[Notice], None]]:
        return {"socket": self._make, "bind": self._bind, "connect": self._connect}

    def close(self) -> None:
        for kept in self._unconnected.values():
            kept.close()

    def _make(self, notice: Notice) -> None:
        family, flags, protocol = (notice.number(index) for index in range(3))
        kind = flags & 0xF
        local = family == socket.AF_UNIX and kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
        tcp = kind == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP)
        if not local and not (tcp and family in (socket.AF_INET, socket.AF_INET6)):
            raise OSError(errno.EACCES, "only TCP and unix streams")
        made = socket.socket(family, kind)
        self._unconnected[os.fstat(made.fileno()).st_ino] = made
        if len(self._unconnected) > _MOST_UNCONNECTED:
            self._unconnected.pop(next(iter(self._unconnected))).close()
        made.settimeout(None)
        os.set_blocking(made.fileno(), not flags & socket.SOCK_NONBLOCK)
        if not local:
            # Only a capability can undo this, so even a server on 0.0.0.0 hears just loopback.
            made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        notice.give(made.fileno(), bool(flags & socket.SOCK_CLOEXEC))

    def _take(self, notice: Notice) -> tuple[int, socket.socket | None]:
        inode = os.stat(notice.path(notice.number(0), "")).st_ino
        return inode, self._unconnected.pop(inode, None)

    def _bind(self, notice: Notice) -> None:
        inode, kept = self._take(notice)
        self._bound.add(inode)
        if kept:
            kept.close()  # The copy would keep the port taken.
        notice.proceed()

    def _connect(self, notice: Notice) -> None:
        address = notice.read(notice.args[1], min(max(notice.number(2), 0), 110))
        inode, kept = self._take(notice)
        if kept is None:
            raise OSError(errno.EACCES, "not a fresh socket")

        def connect() -> None:
            error = errno.EINVAL
            try:
                error = self._connect_checked(notice, kept, address)
            except OSError as failure:
                error = failure.errno or error
            finally:
                if error in (0, errno.EINPROGRESS):
                    kept.close()
                else:
                    self._unconnected[inode] = kept
                notice.answer(error)

        Task(connect)  # It blocks while the server's queue is full.

    def _connect_checked(self, notice: Notice, kept: socket.socket, address: bytes) -> int:
        if kept.family != socket.AF_UNIX:
            return kept.connect_ex(self._own_port(kept.family, address.ljust(24, b"\0")))
        name = address[2:]
        if name[:1] == b"\0":
            return kept.connect_ex(name) if self._is_own_name(name) else errno.ECONNREFUSED
        path = notice.path(AT_FDCWD, os.fsdecode(name.partition(b"\0")[0]))
        fd = open_within(path, True, self._writable)
        try:
            if os.fstat(fd).st_ino in self._foreign:
                return errno.EACCES
            return kept.connect_ex(f"/proc/self/fd/{fd}")
        finally:
            os.close(fd)

    def _own_port(self, family: int, address: bytes) -> tuple[str, int]:
        (port,) = struct.unpack_from("!H", address, 2)
        raw = address[4:8] if family == socket.AF_INET else address[8:24]
        host = socket.inet_ntop(family, raw)
        if not host.removeprefix("::ffff:").startswith("127.") and host not in (
            "::1",
            "::",
            "0.0.0.0",
        ):
            raise OSError(errno.ENETUNREACH, "not loopback")
        if port in self._ports and host in ("127.0.0.1", "::ffff:127.0.0.1"):
            return host, port
        listeners = {
            int(row[9])
            for table in ("tcp", "tcp6")
            for row in _rows(f"/proc/net/{table}")
            if row[3] == _LISTENING and row[1].endswith(f":{port:04X}")
        }
        if not listeners or not listeners <= self._bound | self._unconnected.keys():
            raise OSError(errno.ECONNREFUSED, "not the sandbox's own")
        return host, port

    def _is_own_name(self, name: bytes) -> bool:
        shown = name.replace(b"\0", b"@").decode("latin-1")
        servers = {
            int(row[6])
            for row in _rows("/proc/net/unix")
            if row[7:] == [shown] and row[3] == "00010000" and row[6].isdigit()
        }
        return bool(servers) and servers <= self._bound


def _rows(table: str) -> list[list[str]]:
    try:
        with open(table, encoding="latin-1") as file:
            return [line.split() for line in file][1:]
    except FileNotFoundError:  # no IPv6
        return []
