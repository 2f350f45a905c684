"""The HTTP proxy that is the sandbox's only way out."""

import re
import socket
from collections.abc import Callable, Sequence

from mantlet.sandbox.network.dial import reach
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
) -> None:
    """Serve one connection to its end, and close it.

    `permit(host, port)` judges each request, before any look-up, and returns None or the refusal.
    `report` gets every other refusal or failure. `listed` holds the private addresses that an
    allowed name may lead to.
    """

    def judge(host: str, port: int) -> None:
        if (refusal := permit(host, port)) is not None:
            raise Denial(refusal)

    def handle(received: bytes) -> bytes | None:
        # A tunnel needs none of the headers, which simple clients leave out.
        if head := re.match(rb"(?s)CONNECT (\S+) HTTP/1\.[01](?=\r?\n).*?\n\r?\n", received):
            host, port = parse_target(head[1].decode(errors="replace"))
            judge(host, port)
            with reach("https", host, port, listed, client)[0] as server:
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n", socket.MSG_NOSIGNAL)
                relay(client, server, received[head.end() :])
            return None
        peer, request = read_request(client, received)
        url = parse_url(request.target.decode())
        judge(url.host, url.port)
        return exchange(peer, request.method, url, end_to_end(request), listed)

    converse(client, handle, report)
