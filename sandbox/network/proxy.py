"""The HTTP proxy that is the sandbox's only way out."""

import re
import socket
from collections.abc import Callable, Sequence

from mantlet.sandbox.network.addresses import is_loopback
from mantlet.sandbox.network.dial import Route, reach, tune
from mantlet.sandbox.network.exchange import (
    Denial,
    converse,
    end_to_end,
    exchange,
    parse_target,
    parse_url,
    read_request,
)
from mantlet.sandbox.network.relay import relay


def serve(
    client: socket.socket,
    permit: Callable[[str, int], str | None],
    report: Callable[[str], None],
    listed: Sequence[str] = (),
    denied: Sequence[str] = (),
    own_server: Callable[[int], socket.socket | None] = lambda port: None,
) -> None:
    """Serve one connection to its end, and close it.

    `permit(host, port)` judges each request, before any look-up, and returns None or the refusal.
    `report` gets every other refusal or failure. `listed` holds the private addresses that an
    allowed name may lead to, and `denied` the addresses that none may. `own_server(port)` connects
    to the sandbox's own loopback, which comes before the host's and needs no verdict.
    """

    def route(scheme: str, host: str, port: int) -> Route:
        if is_loopback(host) and (server := own_server(port)):
            tune(server)
            return server, None
        if (refusal := permit(host, port)) is not None:
            raise Denial(refusal)
        return reach(scheme, host, port, listed, client, denied)

    def handle(received: bytes) -> bytes | None:
        # A tunnel needs none of the headers, which simple clients leave out.
        if head := re.match(rb"(?s)CONNECT (\S+) HTTP/1\.[01](?=\r?\n).*?\n\r?\n", received):
            host, port = parse_target(head[1].decode(errors="replace"))
            with route("https", host, port)[0] as server:
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                relay(client, server, received[head.end() :])
            return None
        peer, request = read_request(client, received)
        url = parse_url(request.target.decode())
        way = route(url.scheme, url.host, url.port)
        return exchange(peer, request.method, url, end_to_end(request), way)

    converse(client, handle, report)
