"""The proxy that the host itself must use, as its variables describe it."""

import os
from base64 import b64encode
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from mantlet.rules.errors import RuleError
from mantlet.rules.hosts import Endpoint, HostPattern, normal_host
from mantlet.sandbox.network.addresses import Unreachable, is_loopback


class Upstream(NamedTuple):
    host: str
    port: int
    headers: list[tuple[bytes, bytes]]  # its credentials, which the sandbox never sees


def upstream_for(scheme: str, host: str, port: int) -> Upstream | None:
    name, url = _variable(f"{scheme}_proxy", "all_proxy")
    if not url or _is_exempt(host, port):
        return None
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme != "http" or not parts.hostname:
            raise ValueError
        headers = []
        if parts.username:
            login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            headers.append((b"Proxy-Authorization", b"Basic " + b64encode(login)))
        return Upstream(normal_host(parts.hostname), parts.port or 80, headers)
    except (ValueError, RuleError):
        # The value stays out of the message, since it can hold a password.
        raise Unreachable(
            f"Cannot reach {host}: {name} on the host must have the form http://HOST:PORT. "
            "mantlet does not speak to SOCKS or HTTPS proxies."
        ) from None


def _variable(*names: str) -> tuple[str, str]:
    for name in (spelling for lower in names for spelling in (lower, lower.upper())):
        if value := os.environ.get(name, "").strip():
            return name, value
    return "", ""


def _is_exempt(host: str, port: int) -> bool:
    for entry in _variable("no_proxy")[1].replace(",", " ").split():
        with suppress(RuleError):
            pattern = HostPattern.parse(entry.removeprefix("*.").removeprefix("."))
            if pattern.matches(Endpoint(host, port), widely=True):
                return True
    return is_loopback(host)
