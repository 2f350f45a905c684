"""Without namespaces: sockets that reach only the sandbox's own servers and mantlet's ports.

Each socket is made here and tied to loopback. A copy is kept until it listens or connects,
so that the connection can be made here too, to the very address that was checked.
"""

from __future__ import annotations

import errno
import os
import socket
import struct
from contextlib import suppress

from mantlet.policy.places import birth
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.inside.processes import ancestors, parent_of
from mantlet.sandbox.supervise.file_broker import open_within
from mantlet.sandbox.supervise.loop import Task
from mantlet.sandbox.supervise.notice import AT_FDCWD, Notice
from mantlet.sandbox.supervise.socket_tables import tcp_sockets, unix_listeners

if TYPE_CHECKING:
    from collections.abc import Callable

_UNCONNECTED_UNCHECKED, _MOST_UNCONNECTED = 16, 256
_THIS_HOST = ("::1", "::", "0.0.0.0")  # besides 127.*
# Docker's firewall sends port 53 here on to its resolver, whoever listens there. That is a way out.
_DOCKERS_RESOLVER = "127.0.0.11"


class SocketBroker:
    def __init__(self, runner: int, writable: list[str], ports: set[int]) -> None:
        self._runner, self._writable, self._ports = runner, writable, ports
        self._fresh: dict[int, socket.socket] = {}  # by inode
        self._made: dict[int, str] = {}  # the descriptor that each was given as
        self._bound: dict[int, str] = {}  # the same, for those that hold an address
        self._connecting: set[int] = set()  # lent by `_fresh`, which gets back those that fail
        self._servers: set[int] = set()
        self._server_files: set[tuple[int, int, bytes]] = set()

    def handlers(self) -> dict[str, Callable[[Notice], None]]:
        return {
            "socket": self._make,
            "bind": self._bind,
            "listen": self._listen,
            "connect": self._connect,
        }

    def close(self) -> None:
        for kept in list(self._fresh.values()):
            kept.close()

    def _make(self, notice: Notice) -> None:
        family, flags, protocol = (notice.number(index) for index in range(3))
        kind = flags & 0xF
        local = family == socket.AF_UNIX and kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
        tcp = kind == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP)
        if not local and not (tcp and family in (socket.AF_INET, socket.AF_INET6)):
            raise OSError(errno.EACCES, "only TCP and unix streams")
        made = socket.socket(family, kind)
        if len(self._made) >= _UNCONNECTED_UNCHECKED:
            self._drop_closed(self._made)
        self._fresh[inode := os.fstat(made.fileno()).st_ino] = made
        if len(self._fresh) > _MOST_UNCONNECTED:
            self._fresh.pop(next(iter(self._fresh))).close()
        made.settimeout(None)
        os.set_blocking(made.fileno(), not flags & socket.SOCK_NONBLOCK)
        if not local:
            # Only a capability can undo this, so even a server on 0.0.0.0 hears just loopback.
            made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        fd = notice.give(made.fileno(), bool(flags & socket.SOCK_CLOEXEC))
        self._made[inode] = notice.path(fd, "")

    def _inode(self, notice: Notice) -> int:
        if not (inode := _socket_at(notice.path(notice.number(0), ""))):
            raise OSError(errno.ENOTSOCK, "not a socket")
        return inode

    def _bind(self, notice: Notice) -> None:
        self._drop_closed(self._bound)  # The copy would keep a closed socket's port taken.
        self._bound[self._inode(notice)] = notice.path(notice.number(0), "")
        notice.proceed()

    def _drop_closed(self, holders: dict[int, str]) -> None:
        for inode, holder in list(holders.items()):
            if inode in self._connecting:
                continue
            if inode not in self._fresh or _socket_at(holder) != inode:
                del holders[inode]
                if kept := self._fresh.pop(inode, None):
                    kept.close()

    def _listen(self, notice: Notice) -> None:
        if kept := self._fresh.pop(inode := self._inode(notice), None):
            with kept:
                self._servers.add(inode)
                if isinstance(name := kept.getsockname(), str) and name:
                    with suppress(OSError):
                        self._claim_file(notice.path(AT_FDCWD, name), kept.type)
        notice.proceed()

    def _claim_file(self, path: str, kind: int) -> None:
        """The name may lead to a host's socket by now. The caller's own does not listen yet."""
        fd = open_within(path, True, self._writable)
        try:
            with socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK) as probe:
                if probe.connect_ex(f"/proc/self/fd/{fd}") == errno.ECONNREFUSED:
                    self._server_files.add(_identity(fd))
        finally:
            os.close(fd)

    def _connect(self, notice: Notice) -> None:
        address = notice.read(notice.args[1], min(max(notice.number(2), 0), 110))
        kept = self._fresh.pop(inode := self._inode(notice), None)
        if kept is None:
            raise OSError(errno.EISCONN, "not a fresh socket")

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
                    self._fresh[inode] = kept
                self._connecting.discard(inode)
                notice.answer(error)

        self._connecting.add(inode)
        Task(connect)  # It blocks while the server's queue is full.

    def _connect_checked(self, notice: Notice, kept: socket.socket, address: bytes) -> int:
        if kept.family != socket.AF_UNIX:
            return kept.connect_ex(self._own_port(kept.family, address.ljust(24, b"\0")))
        name = address[2:]
        if name.startswith(b"\0"):
            is_own = self._are_own(unix_listeners(name))
            error = kept.connect_ex(name) if is_own else errno.ECONNREFUSED
        else:
            path, _, _ = name.partition(b"\0")
            error = self._connect_file(kept, notice.path(AT_FDCWD, os.fsdecode(path)))
        if not error:
            # A name can pass from one socket to another between the check and the connection.
            peer = kept.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            server, _, _ = struct.unpack("3i", peer)
            if parent_of(server) and self._runner not in ancestors(server):
                kept.shutdown(socket.SHUT_RDWR)
                return errno.ECONNREFUSED
        return error

    def _connect_file(self, kept: socket.socket, path: str) -> int:
        fd = open_within(path, True, self._writable)
        try:
            if _identity(fd) not in self._server_files:
                return errno.ECONNREFUSED
            return kept.connect_ex(f"/proc/self/fd/{fd}")
        finally:
            os.close(fd)

    def _own_port(self, family: int, address: bytes) -> tuple[str, int]:
        (port,) = struct.unpack_from("!H", address, 2)
        raw = address[4:8] if family == socket.AF_INET else address[8:24]
        host = socket.inet_ntop(family, raw)
        plain = host.removeprefix("::ffff:")
        if not (plain.startswith("127.") or host in _THIS_HOST) or plain == _DOCKERS_RESOLVER:
            raise OSError(errno.ENETUNREACH, "not loopback")
        if port in self._ports and plain == "127.0.0.1":
            return host, port
        if not self.serves(port):
            raise OSError(errno.ECONNREFUSED, "not the sandbox's own")
        return host, port

    def serves(self, port: int) -> bool:
        """Whether the sandbox listens on this TCP port, and nothing else does."""
        return self._are_own(tcp_sockets(port, listening=True))

    def _are_own(self, listeners: set[int]) -> bool:
        return bool(listeners) and listeners <= self._servers


def _identity(fd: int) -> tuple[int, int, bytes]:
    """With the birth time, since a later socket of the host may get the same inode number."""
    return os.fstat(fd).st_dev, *birth(f"/proc/self/fd/{fd}", follow=True)


def _socket_at(descriptor: str) -> int:
    """The inode of the socket that a /proc link leads to, or 0."""
    try:
        kind, _, inode = os.readlink(descriptor).partition(":[")
    except OSError:
        return 0
    return int(inode[:-1]) if kind == "socket" else 0
