"""Messages, with descriptors attached, between mantlet's own processes."""

from __future__ import annotations

import _socket
import marshal
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_HEADER = struct.Struct("I")
_ANCILLARY_BYTES = 512


class Wire:
    """One end of a socket pair. No command ever holds one, which is why marshal is safe here."""

    def __init__(self, fd: int) -> None:
        self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
        self.socket.setblocking(True)  # whatever socket.setdefaulttimeout says
        self.fd = fd
        self.sender = 0  # who sent the last message, as the receiver's PID namespace numbers it

    @classmethod
    def pair(cls) -> tuple[Wire, int]:
        ours, theirs = _socket.socketpair()
        ours.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
        theirs.setblocking(True)
        return cls(ours.detach()), theirs.detach()

    def send(self, message: Any, fds: Sequence[int] = ()) -> None:
        body = marshal.dumps(message)
        data = _HEADER.pack(len(body)) + body
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))]
        sent = self.socket.sendmsg([data], rights if fds else [], _socket.MSG_NOSIGNAL)
        if sent < len(data):
            self.socket.sendall(data[sent:], _socket.MSG_NOSIGNAL)

    def receive(self) -> tuple[Any, list[int]]:
        """The next message and its descriptors. Raises ConnectionError once the peer is gone."""
        header, extras, _, _ = self.socket.recvmsg(
            _HEADER.size, _ANCILLARY_BYTES, _socket.MSG_CMSG_CLOEXEC
        )
        if not header:
            raise ConnectionResetError("the other process has ended")
        fds: list[int] = []
        for _, kind, data in extras:
            numbers = memoryview(data).cast("i").tolist()
            if kind == _socket.SCM_RIGHTS:
                fds = numbers
            else:
                self.sender = numbers[0]
        (size,) = _HEADER.unpack(header)
        body = b""
        while len(body) < size:
            if not (more := self.socket.recv(size - len(body))):
                raise ConnectionResetError("the other process has ended")
            body += more
        return marshal.loads(body), fds

    def has_news(self) -> bool:
        """Whether a message, or the peer's end, is waiting."""
        try:
            self.socket.recv(1, _socket.MSG_PEEK | _socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except ConnectionError:
            pass
        return True

    def close(self) -> None:
        self.socket.close()
