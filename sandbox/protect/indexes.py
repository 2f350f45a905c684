"""Follows each work tree's index. A search of its bytes saves most calls of git."""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING

from mantlet.policy.places import is_within
from mantlet.sandbox.protect import nofollow
from mantlet.sandbox.protect.git import Git, git_folder_of
from mantlet.sandbox.protect.history import blob_ids
from mantlet.sandbox.protect.stamps import Stamp, stamp

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mantlet.sandbox.protect.targets import Targets

_MOST_KEPT_BYTES = 64 << 20
_ID_BYTES = 20


class Indexes:
    def __init__(self, git: Git) -> None:
        self._git = git
        self._files: dict[str, str] = {}
        self._stamps: dict[str, dict[str, Stamp]] = {}
        self._data: dict[str, bytes | None] = {}  # None if it may not spell out each name
        self._gitlinks: dict[str, list[str]] = {}

    def follow(self, targets: Targets) -> None:
        folders = {tree: git_folder_of(tree) for tree in targets.work_trees}
        self._files = {t: f"{f}/index" for t, f in folders.items() if f in targets.git_folders}

    def refresh(self) -> dict[str, bytes | None]:
        """The work trees whose index has changed, each with the earlier one."""
        changed = {}
        for tree, file in self._files.items():
            stamps = self._stamps.get(tree, {})
            if file not in stamps or any(stamp(path) != known for path, known in stamps.items()):
                self._stamps[tree] = stamps = {file: stamp(file, trusted=True)}
                old = self._data.pop(tree, None)
                self._data[tree] = new = self._read(file)
                if new is None:
                    stamps.update((part, stamp(part, trusted=True)) for part in _parts(file))
                if new is None or new != old:
                    changed[tree] = old
                    self._gitlinks.pop(tree, None)
        return changed

    def may_hold(self, tree: str, parts: Iterable[str]) -> bool:
        """False if no path in the index contains one of `parts`. A path ends in a NUL."""
        data = self._data.get(tree)
        return data is None or any(os.fsencode(part) in data for part in parts)

    def gitlinks_in(self, folders: list[str]) -> list[str]:
        """The repositories in `folders` that `git status` would enter."""
        found = []
        for tree, file in self._files.items():
            below = tuple(f"{folder}/" for folder in folders if is_within(folder, tree))
            names = {".git/" if "/.git/" in f else os.path.basename(f[:-1]) for f in below}
            if tree not in self._gitlinks and names and self.may_hold(tree, names):
                places = f"--git-dir={os.path.dirname(file)}", f"--work-tree={tree}"
                if (listing := self._git.run(tree, *places, "ls-files", "-sz")) is not None:
                    self._gitlinks[tree] = [
                        os.path.normpath(tree + "/" + os.fsdecode(line.partition(b"\t")[2]))
                        for line in listing.split(b"\0")
                        if line.startswith(b"16")
                    ]
            found += [p for p in self._gitlinks.get(tree, ()) if f"{p}/".startswith(below)]
        return found

    def left_behind(self, tree: str, old: bytes | None, frozen: Iterable[str]) -> list[str]:
        """The files in `frozen` whose entry has changed since `old` to what they do not hold."""
        new, found = self._data.get(tree), []
        for top in frozen if old and new else ():
            if top.startswith(f"{tree}/") and "/.git/" not in f"{top}/":
                name = os.fsencode(top[len(tree) + 1 :])
                before, after = _entries(old or b"", name), _entries(new or b"", name)
                for name in sorted({name for name, _ in before.items() ^ after.items()}):
                    path, wanted = f"{tree}/{os.fsdecode(name)}", after.get(name)
                    ids = [blob for _, blob in blob_ids(path)]
                    is_right = any(i.endswith(wanted) for i in ids) if wanted else not ids
                    found += [] if is_right else [path]
        return found

    def _read(self, file: str) -> bytes | None:
        found = nofollow.read(file)
        if found is None or stat.S_ISFIFO(found.mode):
            return b""
        data = found.data or b""
        # Version 4 abbreviates names. A split or a sparse index leaves some out.
        is_plain = data[:8] in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3")
        is_whole = b"link\0" not in data and b"sdir\0" not in data
        kept = sum(len(other or b"") for other in self._data.values())
        return data if is_plain and is_whole and kept < _MOST_KEPT_BYTES else None


def _parts(index: str) -> list[str]:
    """What git also reads of an index that is a symlink, or is split."""
    folder = os.path.dirname(index)
    names = os.listdir(folder) if os.access(folder, os.R_OK) else []
    files = [index, *(f"{folder}/{name}" for name in names if name.startswith("sharedindex."))]
    return [folder, *(step for file in files for step in nofollow.chain(file))]


def _entries(index: bytes, top: bytes) -> dict[bytes, str]:
    """The names at and below `top`, each with the end of its object's name.

    An ordinary entry ends with the object's name, the path's length in two bytes, and the path.
    """
    found, at = {}, _ID_BYTES + 2
    while (at := index.find(top, at + 1)) > 0:
        name = index[at : at + int.from_bytes(index[at - 2 : at], "big") + 1]
        if name.find(b"\0") == len(name) - 1 and name[len(top) :][:1] in (b"\0", b"/"):
            found[name[:-1]] = index[at - 2 - _ID_BYTES : at - 2].hex()
    return found
