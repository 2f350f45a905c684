"""Finds files in the user's commits, and proves it, although commands can rewrite any object."""

import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from mantlet.sandbox.protect import nofollow
from mantlet.sandbox.protect.git import as_lines, object_names, objects_in
from mantlet.sandbox.protect.nofollow import Content

_MOST_PATHS = 1000
_SYMLINK = b"120000"


class _Version(NamedTuple):
    """What a tree holds under a name."""

    is_link: bool
    object_name: bytes


class _Claim(NamedTuple):
    """Git says that `commit` holds `version` at `name`."""

    commit: bytes
    name: bytes
    version: _Version


class Commits:
    """Those behind `roots`, less the `excluded`. `git` runs a command in their repository."""

    def __init__(
        self, git: Callable[..., bytes | None], roots: list[bytes], excluded: set[bytes]
    ) -> None:
        self._git, self._roots, self._excluded = git, roots, excluded

    def holding(self, tree: str, files: Mapping[str, Content | None]) -> dict[str, Content]:
        """See `History.holding`."""
        paths = {os.fsencode(path.removeprefix(f"{tree}/")): path for path in files}
        claimed: dict[_Claim, Content] = {}
        for name, versions in self._versions(paths).items():
            content = files[paths[name]] or nofollow.read(paths[name])
            if content is None or content.data is None:
                continue
            for blob in object_names(b"blob", content.data):
                version = _Version(stat.S_ISLNK(content.mode), blob)
                if version in versions:
                    claimed[_Claim(versions[version], name, version)] = content
        if not claimed:
            return {}
        objects = self._objects_for(claimed)
        reached = objects.reached_from(self._roots)
        return {
            paths[claim.name]: content
            for claim, content in claimed.items()
            if claim.commit in reached and objects.at(claim.commit, claim.name) == claim.version
        }

    def _versions(self, names: Collection[bytes]) -> dict[bytes, dict[_Version, bytes]]:
        """For each version of each of these names, a commit that brings it."""
        # The first part of each path is enough to narrow the walk, and keeps the arguments few.
        paths = sorted({os.fsdecode(name).partition("/")[0] for name in names})[:_MOST_PATHS]
        commits = self._walk("--full-history", "--", *paths)
        included = [commit for commit in commits if commit not in self._excluded]
        listing = self._ask(
            included, "diff-tree", "--stdin", "-r", "-m", "-z", "--root", "--", *paths
        )
        versions: dict[bytes, dict[_Version, bytes]] = {}
        fields, commit = iter(listing.split(b"\0")), b""
        for field in fields:
            if not field.startswith(b":"):
                commit = field
            elif (name := next(fields)) in names:
                _, mode, _, blob, _ = field.split()
                versions.setdefault(name, {}).setdefault(_Version(mode == _SYMLINK, blob), commit)
        return versions

    def _objects_for(self, claims: Collection[_Claim]) -> "_Objects":
        """The commits on the way from the roots to these, and the trees on the way to the files."""
        commits, claimed = self._walk("--topo-order"), {claim.commit for claim in claims}
        while commits and commits[-1] not in claimed:
            commits.pop()
        trees = {
            b"%s:%s" % (claim.commit, b"/".join(claim.name.split(b"/")[:depth]))
            for claim in claims
            for depth in range(claim.name.count(b"/") + 1)
        }
        return _Objects(self._ask([*self._roots, *commits, *trees], "cat-file", "--batch"))

    def _walk(self, *options: str) -> list[bytes]:
        return self._ask(self._roots, "rev-list", "--ignore-missing", "--stdin", *options).split()

    def _ask(self, lines: Iterable[bytes], *args: str) -> bytes:
        return self._git(*args, data=as_lines(lines)) or b""


class _Objects:
    """Those of a `cat-file --batch` that match their hashes. Git does not check as it walks."""

    def __init__(self, batch: bytes) -> None:
        self._bodies = {
            name: body for name, kind, body in objects_in(batch) if name in object_names(kind, body)
        }
        self._trees: dict[bytes, dict[bytes, _Version]] = {}

    def reached_from(self, roots: list[bytes]) -> set[bytes]:
        reached, pending = set(), list(roots)
        while pending:
            name = pending.pop()
            if name in self._bodies and name not in reached:
                reached.add(name)
                header, _, _ = self._bodies[name].partition(b"\n\n")
                pending += re.findall(rb"(?m)^(?:parent|object) (\w+)$", header)
        return reached

    def at(self, commit: bytes, name: bytes) -> _Version | None:
        _, tree, _ = self._bodies[commit].split(None, 2)  # It starts with "tree NAME".
        found = None
        for part in name.split(b"/"):
            if (found := self._entries(tree).get(part)) is None:
                break
            tree = found.object_name
        return found

    def _entries(self, tree: bytes) -> dict[bytes, _Version]:
        if tree not in self._trees:
            form = rb"(?s)(\d+) ([^\0]+)\0(.{%d})" % (len(tree) // 2)
            self._trees[tree] = {
                name: _Version(mode == _SYMLINK, raw.hex().encode())
                for mode, name, raw in re.findall(form, self._bodies.get(tree, b""))
            }
        return self._trees[tree]
