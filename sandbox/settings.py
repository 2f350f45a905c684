"""The user's settings for git and package managers, as commands get to see them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from mantlet.sandbox import shipped
from mantlet.sandbox.protect.gitconfig import without_login

if TYPE_CHECKING:
    from mantlet.sandbox.protect.gitview import GitView

NAMES = (".gitconfig", *shipped.INDEX_SETTINGS)


def stored_as(name: str) -> str:
    return name.replace("/", "%")


def write_settings(folder: str, home: str, view: GitView, ignore_file: str) -> None:
    """The private home links to these files."""
    files = {".gitconfig": view.user_config(ignore_file)}
    for name in shipped.INDEX_SETTINGS:
        if os.path.isfile(path := f"{home}/{name}"):
            with open(path, encoding="utf-8-sig", errors="replace") as lines:
                files[name] = "".join(map(without_login, filter(_names_index, lines))).encode()
    for name, data in files.items():
        with open(f"{folder}/{stored_as(name)}", "wb") as file:
            file.write(data)


def _names_index(line: str) -> bool:
    key = line.partition("=")[0].strip().rpartition(":")[2]
    return key in shipped.INDEX_KEYS or (key.startswith("[") and key.endswith("]"))
