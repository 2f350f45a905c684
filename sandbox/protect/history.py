"""Which commits are the user's. A protected file that one of those holds may be checked out."""

from __future__ import annotations

import os
import stat
import time
from typing import TYPE_CHECKING

from mantlet.sandbox.protect import nofollow, stamps
from mantlet.sandbox.protect.stamps import changed_at, stamp

if TYPE_CHECKING:
    from collections.abc import Iterator

    from mantlet.sandbox.protect.gitview import GitView

_REF_STORES = ("HEAD", "packed-refs", "shallow", "refs", "reftable", "worktrees")
_MOST_PATHS = 1000


class History:
    def __init__(self, view: GitView, state: str) -> None:
        self.tips = b""  # of the refs, when commands last stood still
        self._view, self._store = view, f"{state}/commits-by-commands"
        self._folders = set(view.repository or ())
        self._tips_store = f"{state}/tips"
        self._stamps: list[stamps.Stamp] = []
        self._unrecorded: tuple[int, int] | None = None  # when commands ran

    def note_users(self) -> None:
        """What has changed since the last look is the user's doing."""
        if not self._has_moved():
            return
        self.record()
        taken, self.tips = stamps.load(self._tips_store) or ({}, b"")
        if not taken or stamps.changed(taken):
            taken = stamps.take(self._ref_files())
            self.tips = self._git("rev-parse", "--revs-only", "--all", "HEAD")
            stamps.save(self._tips_store, (taken, self.tips))

    def note_commands(self, since: int, until: int | None = None) -> None:
        self._unrecorded = (self._unrecorded or (since,))[0], until or time.time_ns()
        if self._has_moved():
            self.record()

    def record(self) -> None:
        """List the commits that commands made or fetched, so that no later run trusts them."""
        if not (self._unrecorded and self._view.repository):
            return
        since, until = self._unrecorded
        if any(since <= changed_at(path) <= until for path in self._ref_files()):
            older = b"".join(b"^%s\n" % tip for tip in self.tips.split())
            made = self._git("rev-list", "--ignore-missing", "--all", "--stdin", data=older)
            if unlisted := set(made.split()) - self._by_commands():
                with open(self._store, "ab") as file:
                    file.write(b"\n".join([b"", *unlisted]))
        self._unrecorded = None

    def holding(self, tree: str, names: set[str]) -> set[str]:
        """Those files of the work tree `tree` that are as one of the user's commits has them."""
        if not self.tips:
            return set()
        # The first part of each path is enough to narrow the walk, and keeps the arguments few.
        paths = ("--", *sorted({name.partition("/")[0] for name in names})[:_MOST_PATHS])
        commits = self._git("rev-list", "--full-history", "--stdin", *paths, data=self.tips)
        users = b"".join(c + b"\n" for c in set(commits.split()) - self._by_commands())
        options = ("--stdin", "-r", "-m", "--root", "--no-commit-id", "-z")
        fields = self._git("diff-tree", *options, *paths, data=users).split(b"\0")
        versions: dict[str, set[tuple[bool, str]]] = {}
        for change, name in zip(fields[::2], map(os.fsdecode, fields[1::2]), strict=False):
            if name in names:
                _, mode, _, blob, _ = change.split()
                versions.setdefault(name, set()).add((mode == b"120000", blob.decode()))
        return {name for name in versions if versions[name] & blob_ids(f"{tree}/{name}")}

    def _ref_files(self) -> Iterator[str]:
        """Where refs are stored, or could come to be."""
        common = self._view.repository and self._view.repository.common
        for top in (f"{common}/{name}" for name in _REF_STORES):
            yield top
            yield from (path for path, _ in nofollow.walk(top))

    def _has_moved(self) -> bool:
        before, self._stamps = self._stamps, [stamp(folder) for folder in self._folders]
        return before != self._stamps

    def _by_commands(self) -> set[bytes]:
        try:
            with open(self._store, "rb") as file:
                return set(file.read().split())
        except FileNotFoundError:
            return set()

    def _git(self, *args: str, data: bytes = b"") -> bytes:
        return self._view.git.run(self._view.workspace, *args, data=data) or b""


def blob_ids(path: str) -> set[tuple[bool, str]]:
    """Whether `path` is a symlink, with the name of its content in each of git's formats."""
    import hashlib

    found = nofollow.read(path)
    if not found or found.data is None:
        return set()
    blob = b"blob %d\0%s" % (len(found.data), found.data)
    return {(stat.S_ISLNK(found.mode), h(blob).hexdigest()) for h in (hashlib.sha1, hashlib.sha256)}
