"""Which commits are the user's. A protected file that one of those holds may be checked out.

They are those behind a *root*: a commit that a ref came to name while no command ran. The user may
build on a command's commits, so these are listed and left out. A command can keep a commit off that
list, by tampering with git's files, but that alone does not make it a root.
"""

from __future__ import annotations

import os
import stat

from mantlet.policy.places import workspace_state
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.protect import nofollow, stamps
from mantlet.sandbox.protect.git import as_lines, git_folder_of

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import TypedDict

    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.protect.nofollow import Content
    from mantlet.sandbox.start.rundir import RunDir, Unswept

    class Refs(TypedDict):
        """The refs at one moment."""

        common: str  # the git folder
        stamps: stamps.Stamps  # of all that stores them
        renamed_in: list[str]  # the few of those paths that tell of any change by git itself
        tips: bytes | None  # the objects that they name, one a line; None if git failed


_REF_STORES = ("HEAD", "packed-refs", "refs", "reftable", "worktrees")


class History:
    """All runs in a workspace share a store of the last refs that were judged, and of the roots."""

    def __init__(self, view: GitView, run: RunDir) -> None:
        self._view, self._run = view, run
        self._common = view.repository.common if view.repository else f"{view.workspace}/.git"
        self._store = f"{run.state}/refs"
        self._refs: Refs | None = None  # at this run's last look
        self._is_waiting = False  # for another run, whose commands may have made that change

    def note_users(self) -> None:
        """What has changed since the last look is the user's doing."""
        if self._refs and not self._is_waiting:
            taken = self._refs["stamps"]
            if not stamps.changed({path: taken[path] for path in self._refs["renamed_in"]}):
                return
        self._note(by_user=lambda: True)

    def note_commands(self, unless: Callable[[], bool] = lambda: False) -> None:
        """What has changed is a command's doing, `unless` that is ruled out after the look."""
        # Unlike git, a command may write a ref in place, so each file is checked.
        if not self._refs or stamps.changed(self._refs["stamps"]):
            self._note(by_user=unless)

    def note_killed(self, killed: Unswept) -> None:
        """What has changed is a killed run's doing, if a ref was written while its commands ran."""

        def by_user() -> bool:
            assert self._refs
            times = map(stamps.changed_at, self._refs["stamps"])
            until = killed.until or float("inf")
            return not any(killed.since <= moment <= until for moment in times)

        self._note(by_user)

    def holding(self, tree: str, files: Mapping[str, Content | None]) -> dict[str, Content]:
        """Those files of the work tree `tree` that are as one of the user's commits has them.

        In a submodule, those are the commits that the user's record for it, and their ancestors.
        In any other repository there are none.
        A file that is given without content is read from the disk, if any commit has its name.
        """
        from mantlet.sandbox.protect.commits import Commits

        _, roots = self._load()
        if not roots:
            return {}
        git, workspace = self._view.git, self._view.workspace
        commits = Commits(git, workspace, roots.split(), self._by_commands())
        if tree != workspace and (pinned := commits.pinned(tree.removeprefix(f"{workspace}/"))):
            return Commits(git, tree, pinned, set()).holding(tree, files)
        is_linked = os.path.dirname(git_folder_of(tree)) == f"{self._common}/worktrees"
        was_removed = not os.path.lexists(f"{tree}/.git")
        return commits.holding(tree, files) if tree == workspace or is_linked or was_removed else {}

    def _note(self, by_user: Callable[[], bool]) -> None:
        judged, roots = self._load()
        before = self._refs or judged
        self._refs = refs = next(filter(_is_current, (judged, before)), None) or self._read()
        self._is_waiting = False
        if not by_user():
            self._list_commits(refs["tips"], before["tips"], roots)
        elif refs is judged or refs["tips"] is None:
            return
        elif self._run.busy_others():
            self._is_waiting = True
            return
        elif judged["tips"] is not None:
            roots = _with_new(roots, refs["tips"], judged["tips"])
        if refs is not judged:
            stamps.save(self._store, (refs, roots))

    def _load(self) -> tuple[Refs, bytes]:
        """The last refs that were judged, and the roots."""
        blank: Refs = {"common": self._common, "stamps": {}, "renamed_in": [], "tips": b""}
        judged, roots = stamps.load(self._store) or (blank, b"")
        if judged["common"] != self._common:  # A command may have pointed `.git` there.
            judged["tips"] = None
        return judged, roots

    def _read(self) -> Refs:
        tops = [f"{self._common}/{name}" for name in _REF_STORES]
        modes = {path: mode for top in tops for path, mode in nofollow.walk(top)}
        taken = stamps.take([*tops, *modes])
        renamed_in = [path for path in taken if path in tops or stat.S_ISDIR(modes[path])]
        tips: bytes | None = b""
        if os.path.lexists(self._common):
            tips = self._git("rev-parse", "--revs-only", "--all", "HEAD")
        if tips is not None:  # Git has left out the other work trees' detached heads.
            heads = (nofollow.read_regular(path) for path in modes if path.endswith("/HEAD"))
            tips += b"".join(head for head in heads if head and _is_detached(head))
        return {"common": self._common, "stamps": taken, "renamed_in": renamed_in, "tips": tips}

    def _list_commits(self, tips: bytes | None, older: bytes | None, roots: bytes) -> None:
        """List the commits that commands made or fetched, not those that they only went back to."""
        if not tips or older is None or tips == older:
            return
        between = tips + as_lines(b"^" + tip for tip in (older + roots).split())
        made = self._git("rev-list", "--ignore-missing", "--stdin", data=between) or b""
        if unlisted := set(made.split()) - self._by_commands():
            with open(self._list(), "ab") as file:
                file.write(b"\n".join([b"", *unlisted]))

    def _list(self) -> str:
        """The list belongs to the repository, as its other work trees see the same commits."""
        return f"{workspace_state(self._common.removesuffix('/.git'))}/commits-by-commands"

    def _by_commands(self) -> set[bytes]:
        try:
            with open(self._list(), "rb") as file:
                return set(file.read().split())
        except FileNotFoundError:
            return set()

    def _git(self, *args: str, data: bytes = b"") -> bytes | None:
        return self._view.git.run(self._view.workspace, *args, data=data)


def _is_detached(head: bytes) -> bool:
    return len(head) in (41, 65) and head.lstrip(b"0123456789abcdef") == b"\n"


def _is_current(refs: Refs) -> bool:
    return bool(refs["stamps"]) and refs["tips"] is not None and not stamps.changed(refs["stamps"])


def _with_new(roots: bytes, tips: bytes, older: bytes) -> bytes:
    present = set(tips.split())
    every = present.difference(older.split()).union(roots.split())
    # Earlier roots matter only while a ref names a commit that is not one.
    return tips if present <= every else as_lines(every)
