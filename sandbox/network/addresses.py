"""Which addresses a host that the policy allows may lead to."""

import socket
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from mantlet.rules.errors import MantletError
from mantlet.rules.hosts import Endpoint, HostPattern

Address = IPv4Address | IPv6Address

_LOCALHOST = [ip_address("127.0.0.1"), ip_address("::1")]
_UNICAST = ip_network("2000::/3")
_DOCUMENTATION = [*map(ip_network, ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"))]
_NAT64 = ip_network("64:ff9b::/96")
# Clouds hand out credentials at these, as they do at link-local addresses.
_METADATA = {
    *map(ip_address, ("168.63.129.16", "100.100.100.200", "192.0.0.192")),
    *map(ip_address, ("fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254", "fd00:42::42")),
    *map(ip_address, ("fd00:c1::a9fe:a9fe", "fd00:a9fe:a9fe::1")),
}


class Unreachable(MantletError):
    """A connection could not be made. The message names the host and the cause."""


class Refused(Unreachable):
    """A connection must not be made. The message names the setting that would permit it."""


def authority(host: str, port: int) -> str:
    return f"{Endpoint(host, port).name}:{port}"


def literal(host: str) -> list[Address]:
    """The addresses that `host` stands for without asking DNS."""
    if host == "localhost":
        return _LOCALHOST
    try:
        return [ip_address(host)]
    except ValueError:
        return []


def is_local(host: str) -> bool:
    """Whether `host` is `localhost`, or an address that is not on the public internet."""
    return not all(map(_is_public, literal(host)))


def is_loopback(host: str) -> bool:
    return any(address.is_loopback for address in literal(host))


def is_unlisted_local(host: str, port: int, entries: Sequence[str]) -> bool:
    """Whether `host` is local, and no entry but a wildcard covers it."""
    return is_local(host) and not any(lists(entries, address, port) for address in literal(host))


def lists(entries: Iterable[str], address: Address, port: int) -> bool:
    """Whether an entry is this address, `localhost` for it, or a range that holds it."""
    names = {str(address), str(_behind(address)), *["localhost"] * (address in _LOCALHOST)}
    return any(
        not pattern.below and pattern.matches(Endpoint(name, port), widely=False)
        for pattern in map(HostPattern.parse, entries)
        for name in names
    )


def checked(
    host: str, port: int, listed: Iterable[str] = (), denied: Iterable[str] = ()
) -> list[str]:
    """The addresses to dial for a normal `host` that the policy has allowed.

    Whoever allowed a name did not see what DNS would answer, so only its public addresses count,
    and those that `listed` holds, less those in `denied`. Connect to these: a second look-up could
    answer differently.
    """
    found = literal(host)
    if found:
        usable = [a for a in found if not (_behind(a).is_link_local or _behind(a) in _METADATA)]
    else:
        found = _resolve(host, port)
        usable = [*filter(_is_public, found)]
    usable = [a for a in found if a in usable or lists(listed, a, port)]
    if not usable:
        raise Refused(
            f"{authority(host, port)} leads to {found[0]}, a private or local address. To reach "
            f'it, add "{authority(str(found[0]), port)}" to allow under [network].'
        )
    if permitted := [str(a) for a in usable if not lists(denied, a, port)]:
        return permitted
    raise Refused(
        f"{authority(host, port)} leads to {usable[0]}, which a Network or WebFetch rule denies. "
        "`mantlet policy show` lists the rules."
    )


def _resolve(host: str, port: int) -> list[Address]:
    try:
        answers = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise Unreachable(f"Cannot look up {host}: {error.strerror}.") from error
    found = (ip_address(str(answer[4][0]).partition("%")[0]) for answer in answers)
    return [*dict.fromkeys(getattr(address, "ipv4_mapped", None) or address for address in found)]


def _behind(address: Address) -> Address:
    """Where a NAT64 gateway would take it."""
    return IPv4Address(address.packed[-4:]) if address in _NAT64 else address


def _is_public(address: Address) -> bool:
    address = _behind(address)
    if isinstance(address, IPv6Address) and (
        address not in _UNICAST or address.sixtofour or address.teredo
    ):
        return False
    # These belong to no private network, and transparent caches answer with them.
    if any(address in network for network in _DOCUMENTATION):
        return True
    return address.is_global and not address.is_multicast and address not in _METADATA
