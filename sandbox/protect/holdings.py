"""Which guarded paths are the user's, and what they held when that was last certain."""

from __future__ import annotations

import os
import stat

from mantlet.policy.places import digest, is_within, is_within_any
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect import gitconfig, nofollow
from mantlet.sandbox.protect.git import git_folder_of, planned_commands, pointed_to
from mantlet.sandbox.protect.nofollow import Content
from mantlet.sandbox.protect.stamps import identity, predates
from mantlet.sandbox.protect.targets import top_of

if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import TypedDict

    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.protect.targets import Targets
    from mantlet.sandbox.start.rundir import Unswept

    class State(TypedDict):
        """What the journal keeps of `Holdings`, so that another run can finish the sweep."""

        held: dict[str, bytes]
        mounted: bool
        saved: dict[str, tuple[int, bytes | None]]
        cleared: dict[str, str]
        lent: dict[str, str]
        planned: list[bytes]


_MOST_SAVED_BYTES = 256 << 20
_MOST_SAVED_UNDER_MOUNTS = 100
_IN_DOUBT = b""  # in place of an identity: a process may have a way round the mount


def files_in(top: str, folders: bool = False) -> list[str]:
    """All at and below `top`, but for the sample hooks that git makes and never runs."""
    found = []
    for path, mode in nofollow.walk(top):
        in_hooks = top.endswith("/hooks") and os.path.dirname(path) == top
        is_sample = in_hooks and path.endswith(".sample") and stat.S_ISREG(mode)
        if folders if stat.S_ISDIR(mode) else not is_sample:
            found.append(path)
    return found


def _fingerprint(content: Content) -> str:
    return digest(b"%d %s" % (content.mode, content.data or b""))


class Holdings:
    def __init__(self, view: GitView) -> None:
        self.held: dict[str, bytes] = {}  # the user's guarded paths, each with its identity
        self.mounted = True  # whether mounts hold them
        self.saved: dict[str, Content] = {}  # their files, to restore from
        self.cleared: dict[str, str] = {}  # the fingerprints of what commands checked out
        self.lent: dict[str, str] = {}  # held, yet open to commands; each with its work tree
        self.planned: list[bytes] = []  # the commands that the user's unfinished rebases are to run
        self.loose: set[str] = set()  # guarded, but not the user's, so commands may remove them
        self.foreign: set[str] = set()  # those that another executor has yet to sweep
        self._view = view

    def state(self) -> State:
        return {
            "held": self.held.copy(),
            "mounted": self.mounted,
            "saved": {path: (mode, data) for path, (mode, data) in self.saved.items()},
            "cleared": self.cleared.copy(),
            "lent": self.lent.copy(),
            "planned": self.planned,
        }

    @classmethod
    def from_state(cls, view: GitView, state: State) -> Holdings:
        self = cls(view)
        self.held, self.mounted, self.cleared = state["held"], state["mounted"], state["cleared"]
        self.saved = {path: Content(*content) for path, content in state["saved"].items()}
        self.lent, self.planned = state["lent"], state["planned"]
        return self

    def unmounted(self, targets: Targets) -> list[str]:
        """The guarded paths that a command may have changed."""
        if not self.mounted:
            return list(targets.guarded)
        return [top for top in targets.guarded if self.held.get(top, _IN_DOUBT) == _IN_DOUBT]

    def covered(self) -> set[str]:
        """The held paths that git could not change."""
        return self.held.keys() - self.lent if self.mounted else set()

    def restorable(self) -> list[str]:
        """The saved files that a command may have removed."""
        return [path for path in self.saved if not self.mounted or top_of(path, self.lent)]

    def doubt_replaced(self) -> None:
        """When the host replaces a path, its mount drops off until the next is made.

        A command that opens the file in between can write to it for as long as it lives.
        """
        if self.mounted:
            self.held.update({p: _IN_DOUBT for p, born in self.held.items() if born != identity(p)})

    def adopt(self, targets: Targets, others: list[Unswept], idle: bool) -> None:
        """Take what is there as the user's. Unless `idle`, processes are in the sandbox, asleep."""
        self.held = {
            top: identity(top) if idle or born != _IN_DOUBT else _IN_DOUBT
            for top, born in self.held.items()
            if top in targets.guarded
        }
        if idle:
            self.lent = {}
        self.planned = [line for path in targets.plans for line in planned_commands(path)]
        new = targets.guarded.keys() - self.held.keys()
        self.foreign = {t for t in new if any(_may_have_made(o, t, targets) for o in others)}
        undecided = new - self.foreign
        while firm := [top for top in undecided if not self._may_stay_loose(top, targets)]:
            for top in firm:
                self.held[top] = identity(top)
                if top in self.loose and not idle:  # A process may have it open.
                    self.lend(top, targets)
            # A pointer to a git folder is no longer harmless once that folder's config is held.
            undecided = {t for t in undecided - {*firm} if t.endswith(("/.git", "/commondir"))}
        self.loose |= new - self.held.keys()
        self.saved = self._contents(self.held)
        for other in others:
            if not (self.mounted or other.state["mounted"]):
                self._take_over(Holdings.from_state(self._view, other.state), targets)

    def hold(self, tops: Iterable[str]) -> None:
        new = {top: identity(top) for top in tops}
        self.held.update(new)
        self.saved.update(self._contents(new))

    def lend(self, top: str, targets: Targets) -> bool:
        """Prepare to sweep this held path. False if it could not be restored."""
        files = _read_all(files_in(top))
        if any(content.data is None for content in files.values()):
            return False
        self.lent[top], self.held[top] = targets.work_tree_of(top), _IN_DOUBT
        self.saved.update(files)
        return True

    def clear(self, checkouts: dict[str, Content]) -> None:
        """Let these files stay as a command has checked them out."""
        for path, content in checkouts.items():
            self.cleared[path] = _fingerprint(content)
            if path in self.saved:
                self.saved[path] = content

    def saved_file(self, path: str) -> bytes | None:
        """What `path` led to by the user's symlinks, which a command may have changed since."""
        links = {p: c.data or b"" for p, c in self.saved.items() if stat.S_ISLNK(c.mode)}
        real = os.path.realpath(path)
        while link := top_of(path, links):
            target = os.path.join(os.path.dirname(link), os.fsdecode(links.pop(link)))
            path = os.path.normpath(target + path.removeprefix(link))
        content = self.saved.get(path) or self.saved.get(real)
        return content.data if content else None

    def is_harmless(self, path: str, targets: Targets) -> bool:
        """Whether `path` is as it was, or is something that git makes and that runs nothing."""
        is_control = path in targets.git_controls
        if not (is_control or path in self.saved or path in self.cleared):
            return False
        content = nofollow.read(path)
        if content is None:
            return True
        if content.data is None:
            return False
        if path in self.saved:
            return content == self.saved[path]
        if _fingerprint(content) == self.cleared.get(path):
            return True
        return is_control and self._runs_nothing(path, content, targets)

    def entries(self, config: Content) -> list[gitconfig.Entry] | None:
        is_fit = stat.S_ISREG(config.mode) and len(config.data or b"") <= gitconfig.LARGEST
        return gitconfig.parse(self._view.git, config.data) if is_fit else None

    def inert(self, entries: list[gitconfig.Entry], folder: str) -> list[gitconfig.Entry]:
        return [e for e in entries if gitconfig.is_inert(e, folder, self._view.workspace)]

    def _take_over(self, other: Holdings, targets: Targets) -> None:
        """Its commands may have changed or removed the files just now; it knows the real ones."""
        held = {top: born for top, born in other.held.items() if targets.is_writable(top)}
        self.held.update(held)
        self.saved = {path: c for path, c in self.saved.items() if not top_of(path, held)}
        self.saved.update({path: c for path, c in other.saved.items() if top_of(path, held)})

    def _runs_nothing(self, control: str, content: Content, targets: Targets) -> bool:
        folder, name = os.path.split(control)
        if not stat.S_ISREG(content.mode):
            return False
        if name == "commondir":
            common, kind = os.path.split(os.path.dirname(folder))
            is_worktree = kind == "worktrees" and pointed_to(control) == common
            return is_worktree and self._may_point_to(common, targets)
        if name == ".git":
            return self._may_point_to(pointed_to(control, b"gitdir: ") or "", targets)
        entries = self.entries(content)
        return entries is not None and entries == self.inert(entries, folder)

    def _may_point_to(self, folder: str, targets: Targets) -> bool:
        """A repository's own files may include a git folder with a config that runs code."""
        unchecked = (
            os.path.dirname(top)
            for top in targets.git_controls
            if top in self.held or any(is_within(path, top) for path in self.cleared)
        )
        return folder in targets.git_folders and (
            self._is_own(folder) or not is_within_any(folder, unchecked)
        )

    def _is_own(self, folder: str) -> bool:
        repository = self._view.repository
        return repository is not None and is_within(folder, repository.common)

    def _may_stay_loose(self, top: str, targets: Targets) -> bool:
        if top not in self.loose and not self._is_disposable(top, targets):
            return False
        return all(self.is_harmless(path, targets) for path in files_in(top))

    def _is_disposable(self, top: str, targets: Targets) -> bool:
        """Whether `top` belongs to a nested repository or work tree, which commands may remove."""
        if top not in targets.git_controls:
            return False
        if top in targets.configs and gitconfig.holds_token(self._view.entries(top)):
            return False
        folder, name = os.path.split(top)
        if name == ".git":
            folder = git_folder_of(folder)
        is_inner_tree = targets.linked_trees.get(folder, "").startswith(f"{self._view.workspace}/")
        return is_inner_tree or not self._is_own(folder)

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


def _may_have_made(other: Unswept, top: str, targets: Targets) -> bool:
    """Whether `top` may be the work of another executor's commands."""
    if top in other.state["held"] or not is_within_any(top, other.writable):
        return False
    if top in targets.git_controls:  # An old file becomes one when new ones appear beside it.
        return True
    return not all(predates(path, other.since, targets.root_of(top)) for path in files_in(top))


def _read_all(paths: list[str]) -> dict[str, Content]:
    """Those that are there. Past the limit on all of them, they have no data."""
    files, size = {}, 0
    for path in paths:
        if content := nofollow.read(path):
            size += len(content.data or b"")
            files[path] = content if size <= _MOST_SAVED_BYTES else Content(content.mode, None)
    return files
