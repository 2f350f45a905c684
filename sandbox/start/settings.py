"""The user's name, and settings for git and package managers, as commands get to see them."""

from __future__ import annotations

import os

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox import shipped
from mantlet.sandbox.protect.gitconfig import without_login

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from mantlet.sandbox.protect.gitview import GitView

NAMES = (".gitconfig", *shipped.INDEX_SETTINGS)
USERS = "/etc/passwd"


def stored_as(name: str) -> str:
    """One file name for a path in home."""
    return name.replace("/", "%")


def write_settings(folder: str, home: str, view: GitView, ignore_file: str) -> None:
    """The private home links to these files."""
    files = {".gitconfig": view.user_config(ignore_file)}
    for name in shipped.INDEX_SETTINGS:
        if os.path.isfile(path := f"{home}/{name}"):
            with open(path, encoding="utf-8-sig", errors="replace") as lines:
                files[name] = "".join(map(without_login, _index_lines(lines))).encode()
    for name, data in files.items():
        with open(f"{folder}/{stored_as(name)}", "wb") as file:
            file.write(data)


def write_users(path: str) -> bool:
    """A list of users to show instead of the host's, if that leaves this one to LDAP or the like.

    No command can ask such a service, and many programs fail for a user who has no name.
    """
    try:
        with open(USERS, "rb") as file:
            listed = file.read()
        if b":x:%d:" % os.geteuid() in listed:
            return False
        import pwd

        user = pwd.getpwuid(os.geteuid())
    except (OSError, KeyError):
        return False
    own = f"{user.pw_name}:x:{user.pw_uid}:{user.pw_gid}::{user.pw_dir}:{user.pw_shell}\n"
    with open(path, "wb") as file:
        file.write(os.fsencode(own) + listed)
    return True


def _index_lines(lines: Iterable[str]) -> Iterator[str]:
    """The headings, and the settings that name an index. pip's can go on over indented lines."""
    in_index = False
    for line in lines:
        words = line.split()
        goes_on = line[:1].isspace() and len(words) == 1 and "=" not in line
        if not goes_on:
            in_index = _key(line) in shipped.INDEX_KEYS
        if in_index or (len(words) == 1 and words[0][0] + words[0][-1] == "[]"):
            yield line


def _key(line: str) -> str:
    """`index_url: ...` has the key `index-url`, and `@scope:registry=...` has `registry`."""
    names = line.strip().partition("=")[0].split(":")
    name = names[-1] if names[0].startswith("@") else names[0]
    return name.strip().lower().replace("_", "-")
