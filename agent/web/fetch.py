"""One HTTP request for a URL that has been judged. A program: JSON in, JSON out."""

import json
import resource
import signal
import socket
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from mantlet import __version__
from mantlet.rules.errors import MantletError
from mantlet.rules.hosts import Endpoint
from mantlet.sandbox.network import dial
from mantlet.sandbox.network.addresses import Refused, authority, is_unlisted_local

MEMORY = 256 << 20  # bytes, before what grows with the cap on a page
REDIRECTS = (301, 302, 303, 307, 308)
URL_SAFE = "%/:=&?~#+!$,;'@()*[]"
HEADERS = {
    "User-Agent": f"mantlet/{__version__}",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "Accept-Encoding": "gzip",
    "Connection": "close",
}


def fetch(
    url: str, body: str | None, listed: list[str], most: int, denied: Sequence[str] = ()
) -> dict[str, Any]:
    with _send(url, body, listed, denied) as response:
        location = response.getheader("location", "") if response.status in REDIRECTS else ""
        return {
            "status": response.status,
            "reason": response.reason,
            # Headers are read as Latin-1, which gives back the bytes that the server sent.
            "location": location and urljoin(url, quote(location, URL_SAFE, "latin-1")),
            "text": "" if location else _text(response, url, most),
        }


def _send(url: str, body: str | None, listed: list[str], denied: Sequence[str]) -> HTTPResponse:
    # The same reading of the URL as the rules had, so the host that is dialled was judged.
    host, port = endpoint = Endpoint.of_url(url)
    assert port is not None
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise Refused("a URL with a user name or password is not fetched.")
    # With --yes or a rule for all of the web, nobody has looked at this address.
    if is_unlisted_local(host, port, listed):
        raise Refused(
            f"{host} is a private or local address. To reach it, allow "
            f"WebFetch(domain:{authority(host, port)})."
        )
    usual = port == (443 if parts.scheme == "https" else 80)
    name = endpoint.name if usual else authority(host, port)
    target = quote((parts.path or "/") + (parts.query and f"?{parts.query}"), URL_SAFE)
    headers = HEADERS | {"Host": name} | ({} if body is None else {"Content-Type": _kind(body)})
    client, peer = socket.socketpair()  # dial gives up when its client leaves; this one stays
    with client, peer:
        sock, proxy = dial.reach(parts.scheme, host, port, listed, client, denied)
        if parts.scheme == "https":
            sock = dial.secure(sock, host, client)
    if proxy:
        target = f"http://{name}{target}"
        headers |= {key.decode(): value.decode() for key, value in proxy.headers}
    sock.setblocking(True)
    connection = HTTPConnection(host, port)
    connection.sock = sock
    with sock:
        data = None if body is None else body.encode(errors="replace")
        connection.request("GET" if body is None else "POST", target, data, headers)
        return connection.getresponse()


def _kind(body: str) -> str:
    try:
        json.loads(body)
    except ValueError:
        form = "=" in body and not any(map(str.isspace, body))
        return "application/x-www-form-urlencoded" if form else "text/plain; charset=utf-8"
    return "application/json"


def _text(response: HTTPResponse, url: str, most: int) -> str:
    from w3lib.encoding import html_to_unicode

    data = response.read(most + 1)
    cut, broken = len(data) > most, bool(response.length)
    if response.getheader("content-encoding", "").lower() in ("gzip", "x-gzip"):
        data = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(data, most + 1)
    content_type = response.getheader("content-type", "")
    _, text = html_to_unicode(content_type, data[:most])
    if "\0" in text[:8192] or data.startswith(b"%PDF-"):
        raise MantletError(f"it is not text ({content_type or 'no content type'}).")
    if "html" in content_type.lower():
        text = _markdown(text, url)
    if cut or max(len(data), len(text)) > most:
        return f"{text[:most]}\n[Cut at {most} bytes: max_bytes under [web].]"
    return f"{text}\n[The server stopped before the end.]" if broken else text


def _markdown(html: str, url: str) -> str:
    from html2text import HTML2Text

    converter = HTML2Text(baseurl=url, bodywidth=0)
    converter.unicode_snob = converter.backquote_code_style = converter.images_to_alt = True
    return converter.handle(html).strip()


def main(*libraries: str) -> None:
    sys.path += libraries
    seconds, request = json.load(sys.stdin)
    # The kernel keeps both limits, so they hold whatever the page does, and without our parent.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
    with suppress(ValueError, OverflowError):  # already lower, or beyond any machine
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY + 100 * request["most"],) * 2)
    try:
        json.dump(fetch(**request), sys.stdout)
    except (MantletError, OSError) as error:
        sys.exit(str(error))
    except (HTTPException, zlib.error) as error:
        sys.exit(f"the answer is not proper HTTP ({error!r}).")
    except MemoryError:
        sys.exit("converting the page takes too much memory.")
