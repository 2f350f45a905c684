"""Without namespaces: sockets that reach only the sandbox's own servers and mantlet's ports.

Each socket is made here and tied to loopback. A copy is kept until it listens or connects,
so that it can be bound and connected here too, to the very address that was checked. Docker's
filter refuses `pidfd_getfd`, which would fetch the caller's socket when it is needed.
"""

from __future__ import annotations

import errno
import os
import socket
import struct
from contextlib import suppress

from mantlet.policy.places import birth
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.inside.linux import call
from mantlet.sandbox.inside.processes import ancestors, descendants, open_files, parent_of
from mantlet.sandbox.supervise.file_broker import open_within
from mantlet.sandbox.supervise.loop import Task
from mantlet.sandbox.supervise.notice import AT_FDCWD, Notice
from mantlet.sandbox.supervise.socket_tables import is_connecting, tcp_listeners, unix_listeners

if TYPE_CHECKING:
    from collections.abc import Callable

_MOST_UNCHECKED = 64  # copies, before looking which of them the sandbox has closed
# A connection that waits takes three descriptors, and the sweep must still get some.
_MOST_KEPT = min(os.sysconf("SC_OPEN_MAX") // 4, 4096)
_WITHOUT_SCOPE = 24  # bytes of an IPv6 address. A scope would replace the tie to loopback.
_THIS_HOST = ("::1", "::", "0.0.0.0")  # besides 127.*
# Docker's firewall sends port 53 here on to its resolver, whoever listens there. That is a way out.
_DOCKERS_RESOLVER = "127.0.0.11"


class _Copy(socket.socket):
    folder = ""  # the caller's, when it bound the socket to a path


class SocketBroker:
    def __init__(self, runner: int, writable: list[str], ports: set[int]) -> None:
        self._runner, self._writable, self._ports = runner, writable, ports
        self._fresh: dict[int, _Copy] = {}  # by inode
        self._connecting: set[int] = set()  # lent by `_fresh`, which gets back those that fail
        self._check_at, self._closed = _MOST_UNCHECKED, False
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
        self._closed = True
        for kept in list(self._fresh.values()):
            kept.close()

    def _make(self, notice: Notice) -> None:
        family, flags, protocol = (notice.number(index) for index in range(3))
        kind = flags & 0xF
        local = family == socket.AF_UNIX and kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
        tcp = kind == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP)
        if not local and not (tcp and family in (socket.AF_INET, socket.AF_INET6)):
            raise OSError(errno.EACCES, "only TCP and unix streams")
        if len(self._fresh) >= self._check_at or self._is_full():
            self._drop_closed()
        if self._is_full():
            raise OSError(errno.ENOBUFS, "too many sockets that are not connected")
        made = _Copy(family, kind)
        self._fresh[os.fstat(made.fileno()).st_ino] = made
        made.settimeout(None)
        os.set_blocking(made.fileno(), not flags & socket.SOCK_NONBLOCK)
        if not local:
            # Only a capability can undo this, so even a server on 0.0.0.0 hears just loopback.
            made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        notice.give(made.fileno(), bool(flags & socket.SOCK_CLOEXEC))

    def _is_full(self) -> bool:
        return len(self._fresh) + len(self._connecting) >= _MOST_KEPT

    def _drop_closed(self) -> None:
        closed = list(self._fresh)
        for _ in range(2):  # One look can miss a socket that is being handed on.
            held = {name for pid in descendants(self._runner) for name in open_files(pid)}
            closed = [inode for inode in closed if f"socket:[{inode}]" not in held]
        for inode in closed:
            self._fresh.pop(inode).close()
        self._check_at = 2 * len(self._fresh) + _MOST_UNCHECKED

    def _bind(self, notice: Notice) -> None:
        kept, address = self._fresh.get(_inode(notice)), _address(notice)
        if kept is None or (kept.family == socket.AF_UNIX and any(address[2:3])):
            if kept:
                kept.folder = os.readlink(notice.path(AT_FDCWD, ""))
            notice.proceed()  # Landlock judges a path, and refuses a port.
            return
        if kept.family != socket.AF_UNIX:
            address = address[:_WITHOUT_SCOPE]
            if port := int.from_bytes(address[2:4]):
                self._require_free(port)
        try:
            call("bind", kept.fileno(), address, len(address))
        except OSError:
            self._drop_closed()  # The copy of a closed socket keeps its address taken.
            call("bind", kept.fileno(), address, len(address))
        notice.answer()

    def _require_free(self, port: int) -> None:
        with open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "rb") as lowest:
            if port < int(lowest.read()):
                raise OSError(errno.EACCES, "mantlet may have the right, but commands have not")
        if tcp_listeners(port) - self._servers:
            raise OSError(errno.EADDRINUSE, "SO_REUSEPORT would take the host's connections")

    def _listen(self, notice: Notice) -> None:
        if kept := self._fresh.pop(inode := _inode(notice), None):
            with kept:
                self._servers.add(inode)
                if isinstance(name := kept.getsockname(), str) and name:
                    with suppress(OSError):
                        path = notice.path(AT_FDCWD, os.path.join(kept.folder, name))
                        self._claim_file(path, kept.type)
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
        address, inode = _address(notice), _inode(notice)
        if (kept := self._fresh.pop(inode, None)) is None:
            notice.answer(errno.EALREADY if inode in self._connecting else _outcome(notice, inode))
            return

        def connect() -> None:
            error = errno.EINVAL
            try:
                error = self._connect_checked(notice, kept, address)
            except OSError as failure:
                error = failure.errno or error
            finally:
                if error in (0, errno.EINPROGRESS) or self._closed:
                    kept.close()
                else:
                    self._fresh[inode] = kept
                self._connecting.discard(inode)
                notice.answer(error)

        self._connecting.add(inode)
        try:
            Task(connect)  # It blocks while the server's queue is full.
        except RuntimeError:
            self._connecting.discard(inode)
            self._fresh[inode] = kept
            notice.answer(errno.ENOBUFS)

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
        return bool(port) and self._are_own(tcp_listeners(port))

    def _are_own(self, listeners: set[int]) -> bool:
        return bool(listeners) and listeners <= self._servers


def _identity(fd: int) -> tuple[int, int, bytes]:
    """With the birth time, since a later socket of the host may get the same inode number."""
    return os.fstat(fd).st_dev, *birth(f"/proc/self/fd/{fd}", follow=True)


def _inode(notice: Notice) -> int:
    kind, _, inode = os.readlink(notice.path(notice.number(0), "")).partition(":[")
    if kind != "socket":
        raise OSError(errno.ENOTSOCK, "not a socket")
    return int(inode[:-1])


def _address(notice: Notice) -> bytes:
    return notice.read(notice.args[1], min(max(notice.number(2), 0), 110))


def _outcome(notice: Notice, inode: int) -> int:
    """For a program that calls `connect` again, to learn how the first call has ended."""
    if os.getxattr(notice.path(notice.number(0), ""), "system.sockprotoname")[:3] != b"TCP":
        return errno.EISCONN
    outcomes = {True: errno.EALREADY, False: errno.EISCONN, None: errno.ECONNREFUSED}
    return outcomes[is_connecting(inode)]
