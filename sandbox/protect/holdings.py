"""Which guarded paths are the user's, and what they held when that was last certain."""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING

from mantlet.policy.places import digest, is_within
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect import gitconfig, nofollow
from mantlet.sandbox.protect.git import git_folder_of, planned_commands, pointed_to
from mantlet.sandbox.protect.nofollow import Content
from mantlet.sandbox.protect.stamps import identity, predates
from mantlet.sandbox.protect.targets import top_of

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.protect.targets import Targets

_MOST_SAVED_BYTES = 256 << 20
_MOST_SAVED_UNDER_MOUNTS = 100
_IN_DOUBT = b""

Saved = dict[str, tuple[int, bytes | None]]
# held, mounted, saved, cleared, lent, planned
State = tuple[dict[str, bytes], bool, Saved, dict[str, str], dict[str, str], list[bytes]]


def files_in(top: str, folders: bool = False) -> list[str]:
    """All at and below `top`, but for the sample hooks that git makes and never runs."""
    samples = top.endswith("/hooks")
    return [
        path
        for path, mode in nofollow.walk(top)
        if (folders if stat.S_ISDIR(mode) else not (samples and path.endswith(".sample")))
    ]


def fingerprint(content: Content) -> str:
    return digest(b"%d %s" % (content.mode, content.data or b""))


class Holdings:
    def __init__(self, view: GitView, state: State | None = None) -> None:
        held, mounted, saved, cleared, lent, planned = state or ({}, True, {}, {}, {}, [])
        self.held = held  # the user's guarded paths, each with its identity
        self.mounted = mounted  # whether mounts hold them
        self.saved = {path: Content(*content) for path, content in saved.items()}
        self.cleared = cleared  # the fingerprints of what commands checked out from commits
        self.lent = lent  # the held paths that git could change, each with its work tree
        self.planned = planned  # the commands that the user's unfinished rebases are to run
        self.loose: set[str] = set()  # guarded, but not the user's, so commands may remove them
        self.foreign: set[str] = set()  # those that another executor has yet to sweep
        self._view = view

    def state(self) -> State:
        saved = {path: (mode, data) for path, (mode, data) in self.saved.items()}
        return {**self.held}, self.mounted, saved, {**self.cleared}, {**self.lent}, self.planned

    def unmounted(self, targets: Targets) -> list[str]:
        """The guarded paths that a command may have changed."""
        return [top for top in targets.guarded if not (self.mounted and self.held.get(top))]

    def restorable(self) -> list[str]:
        """The saved files that a command may have removed."""
        return [path for path in self.saved if not self.mounted or top_of(path, self.lent)]

    def doubt_replaced(self) -> None:
        """When the host replaces a path, its mount drops off until the next is made.

        A command that opens the file in between can write to it for as long as it lives.
        """
        if self.mounted:
            self.held.update({p: _IN_DOUBT for p, born in self.held.items() if born != identity(p)})

    def adopt(self, targets: Targets, others: list[tuple[int, State]], idle: bool) -> None:
        """Take what is there as the user's. `others` are the executors busy since some time."""
        self.held = {
            top: identity(top) if idle or born else _IN_DOUBT
            for top, born in self.held.items()
            if top in targets.guarded
        }
        self.lent = {} if idle else self.lent
        self.planned = [line for path in targets.plans for line in planned_commands(path)]
        self.foreign = set()
        for top in targets.guarded.keys() - self.held.keys():
            if not all(top in s[0] or self._predates(top, since, targets) for since, s in others):
                self.foreign.add(top)
            elif (top in self.loose or self._is_disposable(top, targets)) and all(
                self.is_harmless(path, targets) for path in files_in(top)
            ):
                self.loose.add(top)
            else:
                self.held[top] = identity(top)
        self.loose |= self.foreign
        self.saved = self._contents(self.held)
        # Their commands may have changed or removed the files just now; they know the real ones.
        for held, mounted, saved, *_ in (state for _, state in others):
            if not mounted and not self.mounted:
                self.held.update(held)
                self.saved = {p: c for p, c in self.saved.items() if not top_of(p, held)}
                self.saved.update((path, Content(*content)) for path, content in saved.items())

    def hold(self, tops: Iterable[str]) -> None:
        new = {top: identity(top) for top in tops}
        self.held.update(new)
        self.saved.update(self._contents(new))

    def lend(self, tops: Iterable[str], targets: Targets) -> list[str]:
        """Prepare to sweep these held paths. Returns those that could be restored."""
        for top in tops:
            files = _read_all(files_in(top))
            if all(content.data is not None for content in files.values()):
                self.lent[top] = targets.work_tree_of(top)
                self.held[top] = _IN_DOUBT
                self.saved.update(files)
        return list(self.lent)

    def is_harmless(self, path: str, targets: Targets) -> bool:
        """Whether `path` is as it was, or is something that git makes and that runs nothing."""
        if path not in self.saved and path not in self.cleared and path not in targets.git_controls:
            return False
        content = nofollow.read(path)
        if content is None or content.data is None:
            return content is None
        if content == self.saved.get(path) or fingerprint(content) == self.cleared.get(path):
            return True
        folder, name = os.path.split(path)
        if path not in targets.git_controls or path in self.saved or not stat.S_ISREG(content.mode):
            return False
        if name == "commondir":
            common = os.path.dirname(os.path.dirname(folder))
            is_worktree = folder.startswith(f"{common}/worktrees/") and pointed_to(path) == common
            return is_worktree and self._may_point_to(common, targets)
        if name == ".git":
            return self._may_point_to(pointed_to(path, b"gitdir: ") or "", targets)
        entries = self.entries(content)
        return entries is not None and entries == self.inert(entries, folder)

    def entries(self, config: Content) -> list[gitconfig.Entry] | None:
        is_fit = stat.S_ISREG(config.mode) and len(config.data or b"") <= gitconfig.LARGEST
        return gitconfig.parse(self._view.git, config.data) if is_fit else None

    def inert(self, entries: list[gitconfig.Entry], folder: str) -> list[gitconfig.Entry]:
        return [e for e in entries if gitconfig.is_inert(e, folder, self._view.workspace)]

    def _may_point_to(self, folder: str, targets: Targets) -> bool:
        """A repository's own files may include a git folder with a config that runs code."""
        unchecked = (
            os.path.dirname(top)
            for top in targets.git_controls
            if top in self.held or any(is_within(path, top) for path in self.cleared)
        )
        return folder in targets.git_folders and (
            self._is_own(folder) or not any(is_within(folder, other) for other in unchecked)
        )

    def _is_own(self, folder: str) -> bool:
        repository = self._view.repository
        return repository is not None and is_within(folder, repository.common)

    def _is_disposable(self, top: str, targets: Targets) -> bool:
        """Whether `top` belongs to a nested repository or work tree, which commands may remove."""
        if top not in targets.git_controls or gitconfig.holds_token(self._view.entries(top)):
            return False
        folder = os.path.dirname(top)
        folder = git_folder_of(folder) if top.endswith("/.git") else folder
        tree, workspace = targets.linked_trees.get(folder), self._view.workspace
        return not self._is_own(folder) or bool(tree and tree.startswith(f"{workspace}/"))

    def _predates(self, top: str, moment: int, targets: Targets) -> bool:
        # An old file becomes a git control when new ones appear beside it.
        return top not in targets.git_controls and all(
            predates(path, moment, targets.root_of(top)) for path in files_in(top)
        )

    def _contents(self, tops: Iterable[str]) -> dict[str, Content]:
        """The files to restore from; under mounts, only those that could be replaced."""
        paths = sorted(tops, key=lambda top: (top.count("/"), top))
        if self.mounted:  # A folder's mount outlasts the replacement of files in it.
            del paths[_MOST_SAVED_UNDER_MOUNTS:]
            paths += [path for top in self.lent for path in files_in(top)]
        else:
            paths = [path for top in paths for path in files_in(top)]
        files = _read_all(paths)
        lacking = [path for path, content in files.items() if content.data is None]
        if lacking and not self.mounted:
            raise SandboxError(
                f"The guarantee `protected` cannot be given: {lacking[0]} is protected, and is "
                "too large or not a plain file, so it could not be restored after a "
                "command. Move it out of the workspace, or see `mantlet doctor`."
            )
        return {path: content for path, content in files.items() if content.data is not None}


def _read_all(paths: list[str]) -> dict[str, Content]:
    """Those that are there. Past the limit on all of them, they have no data."""
    files, size = {}, 0
    for path in paths:
        if content := nofollow.read(path):
            size += len(content.data or b"")
            files[path] = content if size <= _MOST_SAVED_BYTES else Content(content.mode, None)
    return files
