"""Finds files in the user's commits, and proves it, although commands can rewrite any object."""

import os
import re
import stat
from collections.abc import Collection, Iterable, Mapping

from mantlet.rules.lite import NamedTuple
from mantlet.sandbox.protect import nofollow
from mantlet.sandbox.protect.git import Git, as_lines, before_crlf, object_names, objects_in
from mantlet.sandbox.protect.nofollow import Content

_MOST_PATHS = 1000
_FILE, _SYMLINK, _GITLINK = b"10", b"12", b"16"  # how their modes begin
# Formats in which CRLF means the same as LF. In a shell script, the CR becomes part of a word.
_EITHER_LINE_END = (
    b".json", b".jsonc", b".code-workspace", b".code-snippets", b".yaml", b".yml", b".xml", b".iml",
    b".md", b".mdc", b".gitignore", b".bat", b".cmd", b".ps1",
)  # fmt: skip


class _Version(NamedTuple):
    """What a tree holds under a name."""

    kind: bytes
    object_name: bytes


class _Claim(NamedTuple):
    """Git says that `commit` holds `version` at `name`."""

    commit: bytes
    name: bytes
    version: _Version


class Commits:
    """Those behind `roots`, less the `excluded`. `folder` is in their repository."""

    def __init__(self, git: Git, folder: str, roots: list[bytes], excluded: set[bytes]) -> None:
        self._git, self._folder, self._roots, self._excluded = git, folder, roots, excluded

    def holding(self, tree: str, files: Mapping[str, Content | None]) -> dict[str, Content]:
        """See `History.holding`."""
        paths = {os.fsencode(path.removeprefix(f"{tree}/")): path for path in files}
        claimed: dict[_Claim, Content] = {}
        for name, versions in self._versions(paths).items():
            content = files[paths[name]] or nofollow.read(paths[name])
            if content is None or content.data is None:
                continue
            kind, forms = _SYMLINK if stat.S_ISLNK(content.mode) else _FILE, {content.data}
            if kind == _FILE and name.endswith(_EITHER_LINE_END):
                forms.add(before_crlf(content.data))
            for blob in (blob for form in forms for blob in object_names(b"blob", form)):
                if (version := _Version(kind, blob)) in versions:
                    claimed[_Claim(versions[version], name, version)] = content
        return {paths[claim.name]: claimed[claim] for claim in self._proven(claimed)}

    def pinned(self, submodule: str) -> list[bytes]:
        """The commits that these record for the submodule of that name."""
        name = os.fsencode(submodule)
        versions = self._versions([name]).get(name, {})
        claims = [_Claim(commit, name, v) for v, commit in versions.items() if v.kind == _GITLINK]
        return [claim.version.object_name for claim in self._proven(claims)]

    def _proven(self, claims: Collection[_Claim]) -> list[_Claim]:
        if not claims:
            return []
        objects = self._objects_for(claims)
        reached = objects.reached_from(self._roots)
        return [
            c for c in claims if c.commit in reached and objects.at(c.commit, c.name) == c.version
        ]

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
                versions.setdefault(name, {}).setdefault(_Version(mode[:2], blob), commit)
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
        return self._git.run(self._folder, *args, data=as_lines(lines)) or b""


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
                name: _Version(mode[:2], raw.hex().encode())
                for mode, name, raw in re.findall(form, self._bodies.get(tree, b""))
            }
        return self._trees[tree]
