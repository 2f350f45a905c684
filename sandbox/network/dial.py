"""Opens connections from the host on behalf of a client in the sandbox."""

import errno
import os
import select
import socket
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from mantlet.sandbox.network.addresses import Refused, Unreachable, authority, checked
from mantlet.sandbox.network.upstream import Upstream, upstream_for

PATIENCE = 30.0  # seconds for each step of making a connection
HEAD_START = 0.25  # seconds before the next address is tried as well, as RFC 8305 advises
LONGEST_HEAD = 128 * 1024

Route = tuple[socket.socket, Upstream | None]


class Gone(Exception):
    """The client has left, or the executor has shut its socket down."""


def wait(
    wanted: Mapping[socket.socket, int], client: socket.socket, seconds: float | None = None
) -> list[socket.socket]:
    """The sockets that are ready for their events. Every wait also ends when `client` is gone."""
    poll = select.poll()
    for sock, events in ({client: 0} | {s: e for s, e in wanted.items() if e}).items():
        poll.register(sock, events)
    ready = dict(poll.poll(None if seconds is None else max(seconds, 0) * 1000))
    if ready.get(client.fileno(), 0) & (select.POLLHUP | select.POLLERR | select.POLLNVAL):
        raise Gone
    return [sock for sock in wanted if sock.fileno() in ready]


def reach(
    scheme: str,
    host: str,
    port: int,
    listed: Iterable[str],
    client: socket.socket,
    denied: Iterable[str] = (),
) -> Route:
    """A connection that leads to an allowed host, and the proxy that it ends at, if any.

    For `https` it is always a plain tunnel to the host.
    """
    upstream = upstream_for(scheme, host, port)
    try:
        addresses = checked(host, port, listed, denied)
    except Unreachable as error:
        # Behind a proxy, outside names often resolve only there.
        if upstream is None or isinstance(error, Refused):
            raise
    name = authority(host, port)
    try:
        if upstream is None:
            return connect(addresses, port, client), None
        name += f" through the proxy {authority(upstream.host, upstream.port)}"
        answers = socket.getaddrinfo(upstream.host, upstream.port, type=socket.SOCK_STREAM)
        server = connect([str(answer[4][0]) for answer in answers], upstream.port, client)
        if scheme == "http":
            return server, upstream
        try:
            _tunnel(server, authority(host, port), upstream, client)
        except BaseException:
            server.close()
            raise
        return server, None
    except OSError as error:
        raise Unreachable(f"Cannot connect to {name}: {error.strerror}.") from error


def connect(addresses: Sequence[str], port: int, client: socket.socket) -> socket.socket:
    """A non-blocking connection to the first of `addresses` that answers."""
    untried = list(addresses)
    trying: list[socket.socket] = []
    failure = errno.ETIMEDOUT
    deadline = time.monotonic() + PATIENCE
    try:
        while (untried or trying) and time.monotonic() < deadline:
            if untried:
                try:
                    trying.append(_start(untried.pop(0), port))
                except OSError as error:
                    failure = error.errno or failure
                    continue
            seconds = HEAD_START if untried else deadline - time.monotonic()
            for sock in wait(dict.fromkeys(trying, select.POLLOUT), client, seconds):
                trying.remove(sock)
                if not (code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                    return sock
                failure = code
                sock.close()
        failure = errno.ETIMEDOUT if trying else failure
        raise OSError(failure, os.strerror(failure))
    finally:
        for sock in trying:
            sock.close()


def tune(sock: socket.socket) -> None:
    """Pass small writes on at once, and notice a peer that has vanished."""
    sock.setblocking(False)
    with suppress(OSError):  # not TCP
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


def secure(plain: socket.socket, host: str, client: socket.socket) -> socket.socket:
    """Start TLS on `plain`, which is given up, and verify `host` by the host's CA settings."""
    import ssl

    with plain:
        sock = ssl.create_default_context().wrap_socket(
            plain, server_hostname=host, do_handshake_on_connect=False
        )
    try:
        while True:
            try:
                sock.do_handshake()
                return sock
            except ssl.SSLWantReadError:
                _await(sock, select.POLLIN, client)
            except ssl.SSLWantWriteError:
                _await(sock, select.POLLOUT, client)
    except BaseException as error:
        sock.close()
        if isinstance(error, OSError):
            raise Unreachable(f"Cannot start TLS with {host}: {error.strerror}.") from error
        raise


def _start(address: str, port: int) -> socket.socket:
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    tune(sock)
    if (code := sock.connect_ex((address, port))) not in (0, errno.EINPROGRESS):
        sock.close()
        raise OSError(code, os.strerror(code))
    return sock


def _await(sock: socket.socket, events: int, client: socket.socket) -> None:
    if not wait({sock: events}, client, PATIENCE):
        raise OSError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT))


def _tunnel(server: socket.socket, target: str, upstream: Upstream, client: socket.socket) -> None:
    lines = [f"CONNECT {target} HTTP/1.1\r\nHost: {target}".encode()]
    lines += [b": ".join(header) for header in upstream.headers]
    server.sendall(b"\r\n".join(lines) + b"\r\n\r\n", socket.MSG_NOSIGNAL)
    head = bytearray()
    while not head.endswith((b"\n\r\n", b"\n\n")):
        _await(server, select.POLLIN, client)
        byte = server.recv(1)  # one at a time, since what follows the head belongs to the tunnel
        if not byte or len(head) > LONGEST_HEAD:
            raise OSError(errno.EPROTO, "it gave no HTTP answer")
        head += byte
    status = head.splitlines()[0].decode("latin-1").partition(" ")[2]
    if not status.startswith("2"):
        raise OSError(errno.EPROTO, f"it answered {status[:200]!a}")
