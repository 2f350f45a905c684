"""Which commits are the user's. A protected file that one of those holds may be checked out."""

from __future__ import annotations

import os
import re
import stat
import time
from functools import cache
from typing import TYPE_CHECKING

from mantlet.sandbox.protect import nofollow, stamps
from mantlet.sandbox.protect.git import objects_in
from mantlet.sandbox.protect.stamps import changed_at, stamp

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.protect.nofollow import Content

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
            older = _lines(b"^" + tip for tip in self.tips.split())
            made = self._git("rev-list", "--ignore-missing", "--all", "--stdin", data=older)
            if unlisted := set(made.split()) - self._by_commands():
                with open(self._store, "ab") as file:
                    file.write(b"\n".join([b"", *unlisted]))
        self._unrecorded = None

    def holding(self, tree: str, files: Mapping[str, Content | None]) -> dict[str, Content]:
        """Those files of the work tree `tree` that are as one of the user's commits has them.

        A file that is given without content is read from the disk, if any commit has its name.
        """
        names = {os.fsencode(path[len(tree) + 1 :]): path for path in files}
        contents, claims = {}, {}
        for name, versions in self._versions(names).items() if self.tips else ():
            if content := files[names[name]] or nofollow.read(names[name]):
                is_link = stat.S_ISLNK(content.mode)
                for blob in blob_ids(content):
                    if commit := versions.get((is_link, blob)):
                        contents[name], claims[name] = content, (commit, is_link, blob)
        return {names[name]: contents[name] for name in self._proven(claims)} if claims else {}

    def _versions(self, names: Mapping[bytes, str]) -> dict[bytes, dict[tuple[bool, bytes], bytes]]:
        """By name, then by whether it is a symlink and its blob: a user's commit that brings it."""
        # The first part of each path is enough to narrow the walk, and keeps the arguments few.
        paths = sorted({os.fsdecode(name).partition("/")[0] for name in names})[:_MOST_PATHS]
        commits = self._git("rev-list", "--full-history", "--stdin", "--", *paths, data=self.tips)
        by_commands = self._by_commands()
        users = _lines(commit for commit in commits.split() if commit not in by_commands)
        options = "--stdin", "-r", "-m", "-z", "--root"
        listing = self._git("diff-tree", *options, "--", *paths, data=users)
        versions: dict[bytes, dict[tuple[bool, bytes], bytes]] = {}
        fields, commit = iter(listing.split(b"\0")), b""
        for field in fields:
            if not field.startswith(b":"):
                commit = field
            elif (name := next(fields)) in names:
                _, mode, _, blob, _ = field.split()
                versions.setdefault(name, {}).setdefault((mode == b"120000", blob), commit)
        return versions

    def _proven(self, claims: dict[bytes, tuple[bytes, bool, bytes]]) -> list[bytes]:
        """The names whose blob is reached from a tip through objects that match their hashes.

        A command can rewrite any object, and git does not check them as it walks.
        """
        commits = self._git("rev-list", "--topo-order", "--stdin", data=self.tips).split()
        claimed = {commit for commit, _, _ in claims.values()}
        last = max((at for at, commit in enumerate(commits) if commit in claimed), default=0)
        folders = {
            b"%s:%s" % (commit, b"/".join(name.split(b"/")[:depth]))
            for name, (commit, _, _) in claims.items()
            for depth in range(name.count(b"/") + 1)
        }
        wanted = _lines([*self.tips.split(), *commits[: last + 1], *folders])
        batch = objects_in(self._git("cat-file", "--batch", data=wanted))
        bodies = {name: body for name, kind, body in batch if name in _ids(kind, body)}
        reached, pending = set(), self.tips.split()
        while pending:
            if (name := pending.pop()) in bodies and name not in reached:
                reached.add(name)
                header = bodies[name].partition(b"\n\n")[0]
                pending += re.findall(rb"(?m)^(?:parent|object) (\w+)$", header)

        @cache
        def entries(tree: bytes) -> dict[bytes, tuple[bool, bytes]]:
            form = rb"(?s)(\d+) ([^\0]+)\0(.{%d})" % (len(tree) // 2)
            found = re.findall(form, bodies.get(tree, b""))
            return {name: (mode == b"120000", raw.hex().encode()) for mode, name, raw in found}

        def at(commit: bytes, name: bytes) -> tuple[bool, bytes]:
            entry = False, bodies[commit].split(None, 2)[1]  # It starts with "tree NAME".
            for part in name.split(b"/"):
                entry = entries(entry[1]).get(part, (False, b""))
            return entry

        return [
            n for n, claim in claims.items() if claim[0] in reached and at(claim[0], n) == claim[1:]
        ]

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


def blob_ids(content: Content | None) -> list[bytes]:
    return [] if content is None or content.data is None else _ids(b"blob", content.data)


def _ids(kind: bytes, body: bytes) -> list[bytes]:
    """An object's name in each of git's formats."""
    import hashlib

    whole = b"%s %d\0%s" % (kind, len(body), body)
    return [make(whole).hexdigest().encode() for make in (hashlib.sha1, hashlib.sha256)]


def _lines(items: Iterable[bytes]) -> bytes:
    return b"".join(item + b"\n" for item in items)
