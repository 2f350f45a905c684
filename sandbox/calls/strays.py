"""Notices work that a command leaves where it will be lost: in the private home, or in `..`."""

from __future__ import annotations

import os

from mantlet.rules.lite import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterator

    from mantlet.sandbox.start.layout import Layout

_MOST_NAMES = 100  # Past that the user has been told, and listing would slow each call.


def private_folders(layout: Layout) -> list[str]:
    """Those that look like the host's own. Nobody expects a temporary folder to last."""
    folders = {layout.home, os.path.dirname(layout.workspace)} - {"/", "/tmp", "/var/tmp"}
    return [folder for folder in folders if not layout.shows(folder)]


class Strays:
    def __init__(self, folders: dict[str, int]) -> None:
        """`folders` gives a descriptor for each path of the sandbox."""
        self._folders = folders
        self._seen = set(self._paths())

    def notes(self) -> list[str]:
        if len(self._seen) > _MOST_NAMES or not (new := set(self._paths()) - self._seen):
            return []
        self._seen |= new
        more = f" (and {len(new) - 1} more)" if len(new) > 1 else ""
        return [
            f"{min(new)}{more} is outside the workspace, so it will be gone when the sandbox ends. "
            "To keep it, work in the workspace or in a folder listed in `write` under [sandbox]."
        ]

    def _paths(self) -> Iterator[str]:
        for folder, fd in self._folders.items():
            # Programs keep their own state under names with a dot.
            yield from (f"{folder}/{name}" for name in os.listdir(fd) if name[0] != ".")
