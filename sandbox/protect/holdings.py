"""Which guarded paths are the user's, and what they held when that was last certain."""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING

from mantlet.policy.places import digest, is_within
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect import gitconfig, nofollow
from mantlet.sandbox.protect.git import git_folder_of, pointed_to
from mantlet.sandbox.protect.nofollow import Content
from mantlet.sandbox.protect.stamps import identity, predates

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.protect.targets import Targets

_MOST_SAVED_BYTES = 256 << 20
_MOST_SAVED_UNDER_MOUNTS = 100
_IN_DOUBT = b""

# held, mounted, saved, cleared
State = tuple[dict[str, bytes], bool, dict[str, tuple[int, bytes | None]], dict[str, str]]


def files_in(top: str) -> list[str]:
    """All at and below `top`, but for the sample hooks that git makes and never runs."""
    samples = top.endswith("/hooks")
    return [
        path
        for path, mode in nofollow.walk(top)
        if not stat.S_ISDIR(mode) and not (samples and path.endswith(".sample"))
    ]


def fingerprint(content: Content) -> str:
    return digest(b"%d %s" % (content.mode, content.data or b""))


class Holdings:
    def __init__(self, view: GitView, state: State | None = None) -> None:
        held, mounted, saved, cleared = state or ({}, True, {}, {})
        self.held = held  # the user's guarded paths, each with its identity
        self.mounted = mounted  # whether mounts hold them
        self.saved = {path: Content(*content) for path, content in saved.items()}
        self.cleared = cleared  # the fingerprints of what commands checked out from commits
        self.loose: set[str] = set()  # guarded, but not the user's, so commands may remove them
        self.foreign: set[str] = set()  # those that another executor has yet to sweep
        self._view = view

    def state(self) -> State:
        saved = {path: (mode, data) for path, (mode, data) in self.saved.items()}
        return dict(self.held), self.mounted, saved, dict(self.cleared)

    def unmounted(self, targets: Targets) -> list[str]:
        """The guarded paths that a command may have changed."""
        return [top for top in targets.guarded if not (self.mounted and self.held.get(top))]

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
        self.save()
        # Their commands may have changed or removed the files just now; they know the real ones.
        for held, mounted, saved, _ in (state for _, state in others):
            if not mounted and not self.mounted:
                self.held.update(held)
                tops = tuple(f"{top}/" for top in held)
                self.saved = {p: c for p, c in self.saved.items() if not f"{p}/".startswith(tops)}
                self.saved.update((path, Content(*content)) for path, content in saved.items())

    def hold(self, tops: Iterable[str]) -> None:
        new = {top: identity(top) for top in tops}
        self.held.update(new)
        self.saved.update(self._contents(new))

    def save(self) -> None:
        """Keep the held files to restore them from; under mounts, those that could be replaced."""
        doubted = {path: c for path, c in self.saved.items() if self.held.get(path) == _IN_DOUBT}
        self.saved = self._contents(top for top, born in self.held.items() if born) | doubted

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
        if self.mounted:  # A folder's mount outlasts the replacement of files in it.
            by_depth = sorted(tops, key=lambda top: (top.count("/"), top))
            paths = by_depth[:_MOST_SAVED_UNDER_MOUNTS]
        else:
            paths = [path for top in tops for path in files_in(top)]
        saved, size = {}, 0
        for path in paths:
            if (content := nofollow.read(path)) is None:
                continue
            size += len(content.data or b"")
            if content.data is not None and size <= _MOST_SAVED_BYTES:
                saved[path] = content
            elif not self.mounted:
                raise SandboxError(
                    f"The guarantee `protected` cannot be given: {path} is protected, and is "
                    "too large or not a plain file, so it could not be restored after a "
                    "command. Move it out of the workspace, or see `mantlet doctor`."
                )
        return saved
