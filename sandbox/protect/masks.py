"""What commands see in place of a hidden path.

That is nothing, unless git tracks the path. Then it is what the index holds, which git would show
anyway, so that the path never looks changed and is never committed empty.
"""

import os
import stat
from collections.abc import Callable, Collection, Container, Iterable

from mantlet.policy.places import is_within
from mantlet.rules.paths import escape
from mantlet.sandbox.protect import nofollow
from mantlet.sandbox.protect.indexes import Indexes
from mantlet.sandbox.protect.nofollow import Content

# Runs git in the sandbox, with a folder, arguments and input. On the host, a planted `alternates`
# file could make it read another project's objects.
ConfinedGit = Callable[[str, list[str], bytes], bytes]


class Masks:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._names: dict[tuple[str, bool], str] = {}
        self._unfilled: dict[str, str] = {}
        self._shown: dict[str, dict[str, tuple[int, bytes]]] = {}  # each mask's modes and blobs
        self._ignores: bytes | None = None

    def name_for(self, path: str) -> str:
        """The name, in the folder of masks, of the stand-in for `path`."""
        key = path, os.path.isdir(path)
        if key not in self._names:
            name = self._names[key] = str(len(self._names))
            mask = self._unfilled[path] = f"{self._folder}/{name}"
            if key[1]:
                os.mkdir(mask)
            else:
                os.close(os.open(mask, os.O_CREAT, 0o644))
        return self._names[key]

    def exclude(self, hidden: Iterable[str], work_trees: list[str], users: bytes) -> None:
        """Have git ignore the hidden paths, so that `git add -A` adds no empty stand-in."""
        lines = [
            os.fsencode(escape(path[len(tree) :]).replace("\n", "?"))
            for path in hidden
            if (tree := work_tree_of(path, work_trees))
        ]
        ignores = b"\n".join([users, *lines, b""])
        if ignores != self._ignores:
            self._ignores = ignores
            nofollow.put(f"{self._folder}/ignore", Content(0o100644, ignores))

    def expire(self, trees: Collection[str]) -> None:
        """The index of these work trees has changed."""
        for (path, _), name in self._names.items():
            if any(is_within(path, tree) for tree in trees):
                self._unfilled[path] = f"{self._folder}/{name}"

    def fill(self, work_trees: list[str], indexes: Indexes, git: ConfinedGit) -> bool:
        """True if git was run to write."""
        unfilled, self._unfilled = self._unfilled, {}
        by_tree: dict[str, dict[str, str]] = {}
        for path, mask in unfilled.items():
            if tree := work_tree_of(path, work_trees):
                name = path[len(tree) + 1 :]
                if indexes.may_hold(tree, (f"{name}\0", f"{name}/")):
                    by_tree.setdefault(tree, {})[name] = mask
                elif self._shown.pop(mask, None):
                    _empty(mask, ())
        return any([self._fill(tree, masks, git) for tree, masks in by_tree.items()])  # noqa: C419

    def _fill(self, tree: str, masks: dict[str, str], git: ConfinedGit) -> bool:
        found: dict[str, dict[str, tuple[int, bytes]]] = {}
        listed = b""
        for line in git(tree, ["ls-files", "-sz", "--", *masks], b"").split(b"\0")[:-1]:
            (mode, blob, _), raw = line.partition(b"\t")[0].split(), line.partition(b"\t")[2]
            top = name = os.path.normpath(os.fsdecode(raw)).lstrip("/")
            while top and top not in masks:
                top = os.path.dirname(top)
            if top:
                found.setdefault(masks[top], {})[masks[top] + name[len(top) :]] = int(mode, 8), blob
                listed += raw + b"\0"
        tracked = {}
        for mask, files in found.items():
            if files != self._shown.get(mask):
                _empty(mask, files)
                self._shown[mask] = files
                tracked.update(files)
        if tracked:
            wanted = b"".join(blob + b"\n" for _, blob in tracked.values())
            _write(tracked, git(tree, ["cat-file", "--batch"], wanted))
            # Otherwise `git reset --hard` takes the new time stamps for a change.
            git(tree, ["add", "--refresh", "--pathspec-from-file=-", "--pathspec-file-nul"], listed)
        return bool(tracked)


def work_tree_of(path: str, work_trees: list[str]) -> str | None:
    return max((t for t in work_trees if t != path and is_within(path, t)), key=len, default=None)


def _empty(mask: str, kept: Container[str]) -> None:
    for path, mode in list(nofollow.walk(mask)):
        if path == mask and stat.S_ISREG(mode) and path not in kept:
            nofollow.overwrite(path, b"")
        elif path not in kept and not stat.S_ISDIR(mode):
            os.unlink(path)


def _write(tracked: dict[str, tuple[int, bytes]], batch: bytes) -> None:
    at = 0
    for mask, (mode, _) in tracked.items():
        if (end := batch.find(b"\n", at)) < 0:
            return
        header = batch[at:end].split()
        size = int(header[2]) if len(header) == 3 else -1  # or else the object is missing
        data, at = batch[end + 1 : end + 1 + size], end + size + 2
        try:
            if os.path.isfile(mask) and not os.path.islink(mask):
                nofollow.overwrite(mask, data)
                os.chmod(mask, mode & 0o755 | 0o644)
            elif size >= 0:
                nofollow.put(mask, Content(mode, data))
        except OSError:
            continue  # The index disagrees with the disk about what is a folder.
