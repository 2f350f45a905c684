"""What commands see in place of a hidden path.

That is nothing, unless git tracks the path. Then it is what the index holds, which git would show
anyway, so that the path never looks changed and is never committed empty.
"""

from __future__ import annotations

import os
import stat

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.paths import escape
from mantlet.sandbox.protect import nofollow, stamps
from mantlet.sandbox.protect.git import as_lines, objects_in
from mantlet.sandbox.protect.nofollow import PLAIN, Content
from mantlet.sandbox.protect.targets import Targets, top_of

if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterable

    from mantlet.sandbox.protect.indexes import Tracked

    # Runs git in the sandbox, with a folder, arguments and input. On the host, a planted
    # `alternates` file could make it read another project's objects.
    ConfinedGit = Callable[[str, list[str], bytes], bytes]


class Masks:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._names: dict[tuple[str, bool], str] = {}
        self._shown: dict[str, Tracked | None] = {}  # by mask; None if it is to be filled again
        self._stamps: dict[str, list[stamps.Stamp]] = {}  # of the real files, for their line ends
        self._ignores: bytes | None = None

    def name_for(self, path: str) -> str:
        """The name, in the folder of masks, of the stand-in for `path`."""
        key = path, (is_folder := os.path.isdir(path))
        if key not in self._names:
            self._names[key] = str(len(self._names))
            mask = f"{self._folder}/{self._names[key]}"
            if is_folder:
                os.mkdir(mask)
            else:
                os.close(os.open(mask, os.O_CREAT, 0o644))
        return self._names[key]

    def exclude(self, hidden: Iterable[str], targets: Targets, users: bytes) -> None:
        """Have git ignore the hidden paths, so that `git add -A` adds no empty stand-in."""
        lines = [
            os.fsencode(escape(path[len(tree) :]).replace("\n", "?"))
            for path in hidden
            if (tree := targets.work_tree_of(path))
        ]
        ignores = b"\n".join([users, *lines, b""])
        if ignores != self._ignores:
            self._ignores = ignores
            nofollow.put(f"{self._folder}/ignore", Content(PLAIN, ignores))

    def refill(self, paths: Iterable[str]) -> None:
        """Git is about to note the times of the real files in its index."""
        for name in filter(None, (self._names.get((path, False)) for path in paths)):
            self._shown[f"{self._folder}/{name}"] = None

    def fill(
        self, hidden: Container[str], tracked: Tracked, targets: Targets, git: ConfinedGit
    ) -> bool:
        """Have the masks show what is tracked. True if git was run to write."""
        wanted: dict[str, Tracked] = {mask: {} for mask in self._shown}
        real = {}
        for path, entry in tracked.items():
            if top := top_of(path, hidden):
                mask = f"{self._folder}/{self.name_for(top)}"
                file = mask + path.removeprefix(top)
                real[file] = path
                wanted.setdefault(mask, {})[file] = entry
        by_tree: dict[str, Tracked] = {}
        for mask, files in wanted.items():
            taken = [stamps.stamp(real[file]) for file in files]
            if (files, taken) != (self._shown.get(mask), self._stamps.get(mask)):
                _empty(mask, files)
                self._shown[mask], self._stamps[mask] = files, taken
                for file, entry in files.items():
                    by_tree.setdefault(targets.work_tree_of(real[file]), {})[file] = entry
        for tree, files in by_tree.items():
            blobs = as_lines(blob for _, blob in files.values())
            bodies = {
                n: body for n, _, body in objects_in(git(tree, ["cat-file", "--batch"], blobs))
            }
            for file, (mode, blob) in files.items():
                body = bodies.get(blob)
                _write(file, mode, body and _with_line_ends(body, blob, tree, real[file], git))
            # Otherwise `git reset --hard` takes the new time stamps for a change.
            names = os.fsencode("".join(f"{real[file]}\0" for file in files))
            git(tree, ["add", "--refresh", "--pathspec-from-file=-", "--pathspec-file-nul"], names)
        return bool(by_tree)


def _empty(mask: str, kept: Container[str]) -> None:
    for path, mode in list(nofollow.walk(mask)):
        if path == mask and stat.S_ISREG(mode) and path not in kept:
            nofollow.overwrite(path, b"")
        elif path not in kept and not stat.S_ISDIR(mode):
            os.unlink(path)


def _with_line_ends(body: bytes, blob: bytes, tree: str, real: str, git: ConfinedGit) -> bytes:
    """Git takes another size for a change, so a mask needs the CRLF that git gave the real file."""
    if b"\r" in body or b"\r\n" not in (nofollow.read_regular(real) or b""):
        return body
    converted = body.replace(b"\n", b"\r\n")
    name = git(
        tree, ["hash-object", "--stdin", f"--path={real.removeprefix(f'{tree}/')}"], converted
    )
    return converted if name.strip() == blob else body


def _write(mask: str, mode: int, data: bytes | None) -> None:
    try:
        if os.path.isfile(mask) and not os.path.islink(mask):
            nofollow.overwrite(mask, data or b"")
            os.chmod(mask, mode & 0o755 | 0o644)
        elif data is not None:
            nofollow.put(mask, Content(mode, data))
    except OSError:
        pass  # The index disagrees with the disk about what is a folder.
