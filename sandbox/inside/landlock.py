"""Landlock: file rights by path, and scopes that end at the sandbox's edge."""

from __future__ import annotations

import errno
import os
import stat
import struct

from mantlet.sandbox.inside.linux import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    Grant = tuple[str, str]  # "list", "read" or "write"; and a path

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_DEVICES = 1 << 6 | 1 << 11
_VERSION_1 = (1 << 13) - 1  # those, and making and removing each other kind of file
_REFER = 1 << 13  # version 2: moving and linking between folders
_TRUNCATE = 1 << 14  # version 3
# Version 9. It is never granted, which leaves only sockets that the sandbox itself made.
_RESOLVE_UNIX = 1 << 16
_BIND_TCP = 1  # version 4
_SCOPE_SOCKETS_AND_SIGNALS = 0b11  # version 6
_CREATE_RULESET_VERSION = _RULE_PATH_BENEATH = 1

_RIGHTS = {
    "list": _READ_DIR,
    "read": _EXECUTE | _READ_FILE | _READ_DIR,
    "write": (_VERSION_1 | _REFER | _TRUNCATE) & ~_MAKE_DEVICES,
}
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE


def version() -> int:
    try:
        return call("landlock_create_ruleset", None, 0, _CREATE_RULESET_VERSION)
    except OSError:
        return 0


def sandbox_rules(abi: int, grants: Iterable[Grant], mounted: bool, brokered: bool) -> int:
    """The layer that all commands share, as a descriptor for `restrict`.

    Where what is `mounted` already decides reading and truncating, Landlock leaves those alone:
    judging them costs a walk up the path at every open, which slows `grep -r` by a seventh.
    Where sockets are `brokered`, mantlet binds those of TCP, and no command may.
    """
    handled = _file_rights(abi)
    if mounted:
        handled &= ~(_RIGHTS["read"] | _TRUNCATE)
    if abi >= 9:
        handled |= _RESOLVE_UNIX
    network = _BIND_TCP if brokered and abi >= 4 else 0
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if abi >= 6 else 0
    return _ruleset(handled, grants, network, scopes, mounted)


def file_rules(abi: int, grants: Iterable[Grant]) -> int:
    """A layer for one call, which still lets it signal and connect to the others."""
    return _ruleset(_file_rights(abi), grants)


def wall() -> int:
    """A layer that takes no right to files away.

    As under any layer, a process can then trace, or look through /proc into, only those that
    inherited the layer from the same `restrict`. Every layer forbids REFER unless it grants it.
    """
    return _ruleset(_REFER, [("write", "/")])


def restrict(rules: int) -> None:
    call("landlock_restrict_self", rules, 0)
    os.close(rules)


def _file_rights(abi: int) -> int:
    return _VERSION_1 | _REFER | (_TRUNCATE if abi >= 3 else 0)


def _ruleset(
    handled: int, grants: Iterable[Grant], network: int = 0, scopes: int = 0, mounted: bool = False
) -> int:
    """Rules that refuse the `handled` rights, except as granted."""
    attributes = struct.pack("3Q", handled, network, scopes)
    rules = call("landlock_create_ruleset", attributes, len(attributes), 0)
    for access, path in grants:
        try:
            fd = os.open(path, os.O_PATH)
        except (FileNotFoundError, PermissionError):
            continue
        # The host's paths were real when planned. Another sandbox's command may have moved them.
        # A container's mount of a single file may have outlasted its source.
        if not mounted and os.readlink(f"/proc/self/fd/{fd}") not in (path, f"{path} (deleted)"):
            raise OSError(errno.ELOOP, "a symlink has taken the place of", path)
        rights = _RIGHTS[access] & handled
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            rights &= _FOR_FILES
        call("landlock_add_rule", rules, _RULE_PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)
        os.close(fd)
    return rules
