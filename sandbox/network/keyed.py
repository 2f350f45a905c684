"""A local stand-in for a model API, which adds the real key on the way out."""

import socket
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import h11

from mantlet.sandbox.network.dial import reach
from mantlet.sandbox.network.exchange import (
    BadRequest,
    Rewrite,
    Url,
    converse,
    end_to_end,
    exchange,
    read_request,
)

_KEY_HEADERS = (b"authorization", b"x-api-key", b"x-goog-api-key")
# The user chose this URL, so it may lead anywhere, as it would without the sandbox.
_ANYWHERE = ("0.0.0.0/0", "::/0")


class KeyedApi(NamedTuple):
    url: Url  # the real base URL
    placeholder: bytes
    key: bytes

    def serve(self, client: socket.socket, report: Callable[[str], None]) -> None:
        """Serve one connection to its end, and close it."""
        converse(client, lambda received: self._fetch(client, received), report)

    def _fetch(self, client: socket.socket, received: bytes) -> bytes | None:
        peer, request = read_request(client, received)
        # A `..` would carry the key to whatever else a gateway serves beside its base URL.
        climbs = b".." in unquote_to_bytes(request.target.partition(b"?")[0])
        if not request.target.startswith(b"/") or climbs:
            raise BadRequest("The model API's local address takes ordinary requests for a path.")
        # An answer must arrive whole and uncompressed to be searched for the key.
        headers = [(b"Accept-Encoding", b"identity")]
        plain = self.placeholder.lower(), b"bearer " + self.placeholder.lower()
        for name, value in end_to_end(request):
            # Only as a plain key: under another scheme, a server could quote it decoded.
            if name.lower() in _KEY_HEADERS and value.lower() in plain:
                headers.append((name, value.replace(self.placeholder, self.key)))
            elif name.lower() not in (b"accept-encoding", b"range"):
                headers.append((name, value))
        url = self.url._replace(path=self.url.path.rstrip("/") + request.target.decode())
        route = reach(url.scheme, url.host, url.port, _ANYWHERE, client)
        return exchange(peer, request.method, url, headers, route, _masking(self.key))


def _masking(key: bytes) -> Rewrite:
    """Blanks `key` in an answer: APIs quote a key that they reject."""
    mask = b"*" * len(key)
    held = b""

    def rewrite(event: h11.Event) -> Iterator[h11.Event]:
        nonlocal held
        if isinstance(event, h11.Response | h11.InformationalResponse):
            headers = [(name, value.replace(key, mask)) for name, value in event.headers]
            reason = event.reason.replace(key, mask)
            yield type(event)(status_code=event.status_code, headers=headers, reason=reason)
        elif isinstance(event, h11.Data):
            data = (held + event.data).replace(key, mask)
            # The end of an open line waits, whatever it holds: waiting only for the start of the
            # key would tell a client that its guess was right. Streams end each event with a line.
            cut = max(len(data) - len(key), data.rfind(b"\n") + 1)
            held = data[cut:]
            if cut:
                yield h11.Data(data[:cut])
        else:
            if held:
                yield h11.Data(held)
            yield event

    return rewrite
