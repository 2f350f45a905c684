"""Host names and addresses in one spelling, and the patterns that rules match them with."""

from mantlet.rules.errors import RuleError
from mantlet.rules.lite import NamedTuple

_DEFAULT_PORTS = {"http": 80, "https": 443}
_NAME_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789-_.")


class Endpoint(NamedTuple):
    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        """Read `host`, `host:port` or `[address]:port`."""
        if "/" in text:
            raise RuleError("it should be a host and a port, with no scheme and no path.")
        host, port = _split_port(text)
        return cls(normal_host(host), port)

    @classmethod
    def of_url(cls, url: str) -> "Endpoint":
        scheme, _, rest = url.strip().partition("://")
        if scheme.lower() not in _DEFAULT_PORTS:
            raise RuleError("it is not an http or https URL.")
        for end in "/?#":
            rest = rest.partition(end)[0]
        if "\\" in rest or " " in rest or not rest.isprintable():
            raise RuleError("clients disagree on which host it names.")
        host, port = cls.parse(rest.rpartition("@")[2])
        return cls(host, port or _DEFAULT_PORTS[scheme.lower()])

    @property
    def name(self) -> str:
        """The host as a rule spells it."""
        return f"[{self.host}]" if ":" in self.host else self.host


class HostPattern(NamedTuple):
    """`example.com`, `*.example.com`, `*` or an address, each with an optional port; or a range."""

    host: str
    port: int | None
    below: bool  # sub-domains only

    @classmethod
    def parse(cls, spec: str) -> "HostPattern":
        text = spec.removeprefix("domain:").strip()
        if "/" in text:
            return cls(_address_range(text), None, False)
        host, port = _split_port(text)
        if host == "*":
            return cls("", port, True)
        return cls(normal_host(host.removeprefix("*.")), port, host.startswith("*."))

    def matches(self, endpoint: Endpoint, widely: bool) -> bool:
        """A denied domain covers its sub-domains; an allowed one only itself and `www.`."""
        host, port = endpoint
        if self.port not in (None, port) and not (widely and port is None):
            return False
        if "/" in self.host:
            from ipaddress import ip_address, ip_network

            return _is_address(host) and ip_address(host) in ip_network(self.host)
        if not self.host:
            return True
        if (self.below or widely) and host.endswith("." + self.host):
            return True
        return not self.below and host in (self.host, "www." + self.host)


def normal_host(text: str) -> str:
    """Lower-case ASCII with no final dot. An address takes its canonical form."""
    try:
        if not text.isascii():
            import idna

            text = idna.encode(text, uts46=True).decode()
        host = text.lower().removesuffix(".")
        if ":" in host:
            from ipaddress import IPv6Address

            address = IPv6Address(host)
            if address.scope_id:  # The kernel may ignore it, so it would be a second spelling.
                raise ValueError(host)
            return str(address.ipv4_mapped or address)
        labels_fit = all(0 < len(label) < 64 for label in host.split("."))
        if len(host) > 253 or not _NAME_CHARACTERS.issuperset(host) or not labels_fit:
            raise ValueError(host)
        if _is_address(host):
            from socket import inet_aton, inet_ntoa

            # Resolvers also take 0x7f.1 and 2130706433.
            return inet_ntoa(inet_aton(host))
    except (ValueError, OSError) as error:
        hint = " A * may stand only at the start, as in *.example.com." if "*" in text else ""
        raise RuleError(f"{text[:100]!r} is not a host name or address.{hint}") from error
    return host


def _is_address(host: str) -> bool:
    last = host.rpartition(".")[2]
    return ":" in host or last.isdigit() or last.startswith("0x")


def _split_port(text: str) -> tuple[str, int | None]:
    if text.startswith("[") and (text.endswith("]") or "]:" in text):
        host, _, port = text[1:].replace("]:", "]").partition("]")
    elif text.count(":") == 1:
        host, _, port = text.partition(":")
    else:
        host, port = text, ""
    if port and not (port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 65536):
        raise RuleError(f"{port[:20]!r} is not a port.")
    return host, int(port) if port else None


def _address_range(text: str) -> str:
    from ipaddress import ip_network

    try:
        return str(ip_network(text))
    except ValueError as error:
        raise RuleError(
            "name a host (example.com) or a range (10.0.0.0/8), with no scheme and no path."
        ) from error
