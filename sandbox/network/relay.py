"""Carries bytes both ways between two sockets."""

import select
import socket
from collections.abc import Callable
from contextlib import suppress

from mantlet.sandbox.network.dial import Gone, connect, tune

CHUNK = 256 * 1024
LAST_CHANCE_MS = 2000


class _Flow:
    """One direction. It reads only when the last chunk has been passed on."""

    def __init__(self, source: socket.socket, sink: socket.socket, unsent: bytes = b"") -> None:
        self.source, self.sink = source, sink
        self.unsent = memoryview(unsent)
        self.open = True
        self._buffer = memoryview(bytearray(CHUNK))

    def step(self) -> None:
        try:
            if not self.unsent:
                self.unsent = self._buffer[: self.source.recv_into(self._buffer)]
            if self.unsent:
                self.unsent = self.unsent[self.sink.send(self.unsent, socket.MSG_NOSIGNAL) :]
                return
        except BlockingIOError:
            return
        except OSError:
            pass  # a reset ends this direction; the other may still hold an answer to deliver
        self.open = False
        with suppress(OSError):
            self.sink.shutdown(socket.SHUT_WR)


def relay(a: socket.socket, b: socket.socket, unsent: bytes = b"") -> None:
    """Copy until both directions have ended, then close both sockets.

    To end it from another thread, shut `a` down. `unsent` was already read from `a`.
    """
    with a, b:
        tune(a)
        tune(b)
        flows = [_Flow(a, b, unsent), _Flow(b, a)]
        hung_up: set[socket.socket] = set()
        while flows := [flow for flow in flows if flow.open and flow.sink not in hung_up]:
            wanted = {sock: 0 for sock in (a, b) if sock not in hung_up}
            for flow in flows:
                sock = flow.sink if flow.unsent else flow.source
                wanted[sock] = wanted.get(sock, 0) | (
                    select.POLLOUT if flow.unsent else select.POLLIN
                )
            poll = select.poll()
            for sock, events in wanted.items():
                poll.register(sock, events)
            # What `a` sent before it hung up is still delivered, unless `b` has stopped reading.
            ready = dict(poll.poll(LAST_CHANCE_MS if a in hung_up else None))
            if not ready:
                return
            hung_up.update(s for s in wanted if ready.get(s.fileno(), 0) & select.POLLHUP)
            for flow in flows:
                if (flow.sink if flow.unsent else flow.source).fileno() in ready:
                    flow.step()


def forward(client: socket.socket, port: int, report: Callable[[str], None]) -> None:
    """Join `client` to a port on the host's loopback."""
    with client, suppress(Gone):
        try:
            server = connect(["127.0.0.1", "::1"], port, client)
        except OSError as error:
            report(f"Port {port} is lent to the sandbox, but on the host: {error.strerror}.")
        else:
            relay(client, server)
