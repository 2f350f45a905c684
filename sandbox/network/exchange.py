"""Passes one HTTP request and its answer between a client and a server.

Both are parsed and written anew, so a server never sees bytes that were not judged as a request.
"""

import re
import select
import signal
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import h11

from mantlet.rules.errors import RuleError
from mantlet.rules.hosts import Endpoint
from mantlet.sandbox.network.addresses import Refused, Unreachable, authority
from mantlet.sandbox.network.dial import LONGEST_HEAD, Gone, Route, secure, tune, wait

Headers = list[tuple[bytes, bytes]]
Rewrite = Callable[[h11.Event], Iterable[h11.Event]]

CHUNK = 120_000  # from 128 KiB up, malloc maps fresh pages for each copy, which halves the speed
PORTS = {"http": 80, "https": 443}
_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"upgrade", b"host"}
_FRAMING = {b"content-length", b"transfer-encoding"}
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class BadRequest(Unreachable):
    """The client sent something that cannot be passed on."""


class Denial(Refused):
    """The policy's own refusal, which whoever decided has already reported."""


class Url(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str  # with the query


def parse_url(text: str) -> Url:
    url = re.fullmatch(r"(?ai)(https?)://(?:[^/?#]*@)?([^/?#]*)/?([!-~]*)", text)
    if not url:
        raise BadRequest("The proxy takes CONNECT HOST:PORT, or a request for a whole http URL.")
    scheme = url[1].lower()
    return Url(scheme, *parse_target(url[2], PORTS[scheme]), f"/{url[3]}")


def parse_target(text: str, default_port: int = 0) -> tuple[str, int]:
    try:
        host, port = Endpoint.parse(text)
    except RuleError as error:
        raise BadRequest(f"The proxy got a bad request: {error}") from error
    if not (port := port or default_port):
        raise BadRequest(f"The proxy got a request for {host} with no valid port.")
    return host, port


class Peer:
    """One side of one exchange."""

    def __init__(self, sock: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.sock = sock
        self.http = h11.Connection(role, LONGEST_HEAD)
        self.unsent: deque[memoryview] = deque()

    def receive(self) -> h11.Event | None:
        """The next event, or None when it has not arrived yet."""
        while not isinstance(event := self.http.next_event(), h11.Event):
            try:
                self.http.receive_data(self.sock.recv(CHUNK))
            except _NOT_YET:
                return None
        return event

    def send(self, event: h11.Event) -> None:
        parts = self.http.send_with_data_passthrough(event) or []
        if not isinstance(event, h11.Data):  # a head comes line by line
            parts = [b"".join(parts)]
        self.unsent.extend(memoryview(part) for part in parts if part)

    def flush(self) -> None:
        with suppress(*_NOT_YET):
            while self.unsent:
                self.unsent[0] = self.unsent[0][self.sock.send(self.unsent[0]) :]
                if not self.unsent[0]:
                    self.unsent.popleft()


def converse(
    client: socket.socket,
    handle: Callable[[bytes], bytes | None],
    report: Callable[[str], None],
) -> None:
    """Give each request on `client` to `handle`, answer its failures, and close the socket.

    `handle` gets what has arrived, with at least the head. It returns what it did not use, or None
    to end the connection.
    """
    # For this thread alone. The host program may not ignore it, and TLS takes no MSG_NOSIGNAL.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    with client, suppress(Gone, OSError):
        tune(client)
        received: bytes | None = b""
        try:
            while received is not None:
                received = handle(_with_head(client, received))
        except Unreachable as error:
            if not isinstance(error, Denial):
                report(str(error))
            _explain(client, error)
        _linger(client)


def read_request(sock: socket.socket, received: bytes) -> tuple[Peer, h11.Request]:
    client = Peer(sock, h11.SERVER)
    client.http.receive_data(received)
    try:
        request = client.http.next_event()
    except h11.RemoteProtocolError as error:
        raise BadRequest(f"The proxy got a malformed HTTP request: {error!s:.200}.") from error
    if not isinstance(request, h11.Request) or request.method == b"CONNECT":
        raise BadRequest("The proxy got a malformed HTTP request.")
    if request.method.upper() in (b"TRACE", b"TRACK"):
        raise BadRequest("The proxy passes no TRACE: its answer would show credentials added here.")
    return client, request


def end_to_end(message: h11.Request | h11.Response | h11.InformationalResponse) -> Headers:
    """The headers of `message` that are meant for the far end."""
    named = b",".join(value for name, value in message.headers if name == b"connection")
    dropped = _HOP_BY_HOP | ({name.strip() for name in named.lower().split(b",")} - _FRAMING)
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")  # two servers could disagree on which of the two counts
    return [
        (name, value)
        for name, value in message.headers.raw_items()
        if name.lower() not in dropped and not name.lower().startswith(b"proxy-")
    ]


def exchange(
    client: Peer,
    method: bytes,
    url: Url,
    headers: Headers,
    route: Route,
    rewrite: Rewrite = lambda event: [event],
) -> bytes | None:
    """Send a request with the client's body to `url` over `route`, and the answer back.

    Returns the start of the client's next request, or None when there can be no other.
    """
    name = authority(url.host, url.port).removesuffix(f":{PORTS[url.scheme]}")
    target = url.path
    headers = [(b"Host", name.encode()), *headers, (b"Connection", b"close")]
    sock, upstream = route
    if upstream:
        target, headers = f"http://{name}{target}", headers + upstream.headers
    if url.scheme == "https":
        sock = secure(sock, url.host, client.sock)
    with sock:
        server = Peer(sock, h11.CLIENT)
        server.send(h11.Request(method=method, target=target, headers=headers))
        return _pump(client, server, name, rewrite)


def _pump(client: Peer, server: Peer, name: str, rewrite: Rewrite) -> bytes | None:
    uploading = True
    while True:
        client.flush()
        if not client.unsent and client.http.our_state not in (h11.SEND_RESPONSE, h11.SEND_BODY):
            reusable = client.http.our_state is client.http.their_state is h11.DONE
            return client.http.trailing_data[0] if reusable else None
        try:
            server.flush()
        except OSError:  # it may have answered early, as with 401 or 413
            server.unsent.clear()
            uploading = False
        # Each side is read only while the other keeps up, so memory stays bounded.
        upload, download = uploading and not server.unsent, not client.unsent
        if upload and (event := _from_client(client)):
            server.send(event)
            uploading = not isinstance(event, h11.EndOfMessage)
        elif download and (event := _from_server(server, client, name)):
            for part in rewrite(event):
                client.send(part)
        else:
            wanted = {client.sock: _events(client, upload), server.sock: _events(server, download)}
            wait(wanted, client.sock)


def _events(peer: Peer, reading: bool) -> int:
    return (select.POLLIN if reading else 0) | (select.POLLOUT if peer.unsent else 0)


def _from_client(client: Peer) -> h11.Event | None:
    try:
        event = client.receive()
    except h11.RemoteProtocolError as error:
        raise Gone from error
    # Trailers are dropped: they are headers that nobody has looked at.
    return h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event


def _from_server(server: Peer, client: Peer, name: str) -> h11.Event | None:
    try:
        event = server.receive()
    except (OSError, h11.RemoteProtocolError) as error:
        if client.http.our_state is not h11.SEND_RESPONSE:
            raise Gone from error  # closing early is how the client learns of a cut-off answer
        raise Unreachable(f"{name} gave no valid HTTP answer.") from error
    if isinstance(event, h11.Response | h11.InformationalResponse):
        return type(event)(
            status_code=event.status_code, headers=end_to_end(event), reason=event.reason
        )
    return h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event


def _with_head(client: socket.socket, received: bytes) -> bytes:
    while not re.search(rb"\n\r?\n", received := received.lstrip(b"\r\n")):
        if len(received) > LONGEST_HEAD:
            raise BadRequest(f"The proxy got a request head of over {LONGEST_HEAD} bytes.")
        if received and not received[:1].isalpha():
            raise BadRequest("The proxy speaks plain HTTP. Its address starts with http://.")
        wait({client: select.POLLIN}, client)
        if not (more := client.recv(CHUNK)):
            raise Gone
        received += more
    return received


def _explain(client: socket.socket, error: Unreachable) -> None:
    status = 403 if isinstance(error, Refused) else 400 if isinstance(error, BadRequest) else 502
    text = f"mantlet: {error}"
    body = f"{text}\n".encode(errors="replace")
    # Of a failed CONNECT, clients show only the status line.
    reason = re.sub(r"[^ -~]", "?", text[:500])
    head = (
        f"HTTP/1.1 {status} {reason}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    client.sendall(head.encode() + body)


def _linger(client: socket.socket) -> None:
    """Read on for a moment: closing with unread bytes would reset, and lose the answer."""
    client.shutdown(socket.SHUT_WR)
    deadline = time.monotonic() + 2
    while (left := deadline - time.monotonic()) > 0:
        if not wait({client: select.POLLIN}, client, left) or not client.recv(CHUNK):
            return
