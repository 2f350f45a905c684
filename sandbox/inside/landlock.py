"""Landlock: file rights by path, and scopes that end at the sandbox's edge."""

from __future__ import annotations

import os
import stat
import struct

from mantlet.sandbox.inside.linux import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER = 1 << 13  # version 2
_TRUNCATE = 1 << 14  # version 3
# Version 9. It is never granted, which leaves only sockets that the sandbox itself made.
_RESOLVE_UNIX = 1 << 16
_SCOPE_SOCKETS_AND_SIGNALS = 0b11  # version 6

_RIGHTS = {
    "list": _READ_DIR,
    "read": _EXECUTE | _READ_FILE | _READ_DIR,
    "write": (_TRUNCATE * 2 - 1) & ~_MAKE_DEVICES,
}
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE


def version() -> int:
    try:
        return call("landlock_create_ruleset", None, 0, 1)
    except OSError:
        return 0


def ruleset(abi: int, grants: Iterable[tuple[str, str]], mounted: bool, scoped: bool = True) -> int:
    """A descriptor for `restrict`. Each grant is ("list" | "read" | "write", path).

    Where what is `mounted` already decides reading and truncating, Landlock leaves those alone:
    judging them costs a walk up the path at every open, which slows `grep -r` by a seventh.
    """
    handled = _REFER * 2 - 1 | _TRUNCATE * (abi >= 3) | _RESOLVE_UNIX * (scoped and abi >= 9)
    handled &= ~((_RIGHTS["read"] | _TRUNCATE) * mounted)
    scopes = _SCOPE_SOCKETS_AND_SIGNALS * (scoped and abi >= 6)
    rules = call("landlock_create_ruleset", struct.pack("3Q", handled, 0, scopes), 24, 0)
    for access, path in grants:
        try:
            fd = os.open(path, os.O_PATH)
        except (FileNotFoundError, PermissionError):
            continue
        rights = _RIGHTS[access] & handled
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            rights &= _FOR_FILES
        call("landlock_add_rule", rules, 1, struct.pack("=Qi", rights, fd), 0)
        os.close(fd)
    return rules


def restrict(rules: int) -> None:
    call("landlock_restrict_self", rules, 0)
    os.close(rules)
