"""Keeps secrets hidden and protected paths unchanged, before, during and after each command."""

from __future__ import annotations

import _thread
import os
from typing import TYPE_CHECKING

from mantlet.policy.places import install_paths
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect import gitconfig, nofollow
from mantlet.sandbox.protect.gitview import named_paths
from mantlet.sandbox.protect.survey import Survey, settled
from mantlet.sandbox.protect.sweep import Sweep, contents, unlock
from mantlet.sandbox.protect.targets import GIT_CONTROLS, Targets, is_git_folder

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mantlet.policy.policy import Policy
    from mantlet.sandbox.layout import Layout
    from mantlet.sandbox.protect.covers import Covers
    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.protect.sweep import Journal
    from mantlet.sandbox.rundir import RunDir

# Who may have made the changes since the last look: only the user, or a command too.
IDLE, RUNNING, AFTER = "idle", "running", "after"

_ROUNDS = 8  # of looking again, when one's own action or a race has changed the picture

Stamp = tuple[int, int] | None


class Guard:
    def __init__(
        self, policy: Policy, layout: Layout, view: GitView, run: RunDir, also: set[str]
    ) -> None:
        self.covers: Covers | None = None
        self._sweeps = not layout.draft  # not in a draft, where commands never touch the real files
        self.lock = _thread.RLock()
        self._layout, self._view, self._run = layout, view, run
        self._sweep = Sweep(view, run.state, f"{run.path}/scratch")
        self._also = also.union(install_paths())
        self._loose: set[str] = set()  # guarded, but not the user's, so commands may remove them
        self._polled: dict[str, Stamp] = {}
        self._indexes: dict[str, Stamp] = {}
        self._refs: list[Stamp] = []
        self._unjudged = self._uncovered = True
        self._closed: set[str] | None = None
        self._survey_for(policy)

    def follow(self, policy: Policy) -> None:
        """Take up the path rules of a changed policy."""
        read, edit = policy.path_filter("Read"), policy.path_filter("Edit")
        with self.lock:
            if (read.key, edit.key) != (self._read.key, self._edit.key):
                before = set(self.targets.guarded)
                self.survey.unwatch()
                self._survey_for(policy)
                self._unjudged = self._uncovered = True
                self._hold(self.targets.guarded.keys() - before)

    def _survey_for(self, policy: Policy) -> None:
        self._read, self._edit = policy.path_filter("Read"), policy.path_filter("Edit")
        roots = self._layout.surveyed(self._read.fixed)
        self.survey = Survey(roots, self._read, self._edit, f"{self._run.state}/survey")
        self.survey.refresh()
        self.targets = self._find_targets()

    def finish(self, sweep: bool) -> list[str]:
        """Call this once the sandbox has ended. `sweep` says that a command ran to the last."""
        with self.lock:
            try:
                if self.covers:
                    self.covers.ended = True
                return self.settle(AFTER) if sweep else []
            finally:
                self.survey.unwatch()
                self.survey.save()

    def use(self, covers: Covers | None) -> None:
        """Start on a new sandbox. Without `covers`, the sweep alone does the work."""
        self.covers, self._sweep.mounted = covers, covers is not None
        self._unjudged = self._uncovered = True

    def protect(self, paths: Iterable[str]) -> None:
        with self.lock:
            before = set(self.targets.guarded)
            self._also.update(paths)
            self.targets = self._find_targets()
            self._unjudged = self._uncovered = True
            # They are the user's, even if a command is running.
            self._hold(self.targets.guarded.keys() - before)

    def forbids(self, path: str) -> bool:
        """Whether a file tool must leave `path` alone, although no rule may name it."""
        folder, name = os.path.split(path)
        if name in ("HEAD", "objects", *GIT_CONTROLS) and os.path.isdir(folder):
            names = {name, *os.listdir(folder)}
            if is_git_folder(folder, names) and not names.isdisjoint(GIT_CONTROLS):
                return name != "HEAD" or folder not in self.targets.git_folders
        targets = self.targets
        while len(path) > 1:
            folder, name = os.path.split(path)
            if path in targets.guarded or (path in targets.awaited and path not in targets.hidden):
                return True
            if name == "hooks" and folder in targets.git_folders:
                return True
            path = folder
        return False

    def settle(self, phase: str) -> list[str]:
        """Catch up with the workspace. Returns notes on what was undone."""
        with self.lock:
            notes: list[str] = []
            if phase == IDLE:
                self._note_commits()
            elif phase == AFTER and self._sweeps:
                self._enter_gitlinks()
            for _ in range(_ROUNDS):
                edited = bool(self.covers and self.covers.has_edits()) and phase == AFTER
                polled = any(_stamp(p) != s for p, s in self._polled.items())
                if self.survey.refresh() or polled or edited:
                    self._unjudged = self._uncovered = True
                    self.targets = self._find_targets()
                if self._unjudged and phase != RUNNING:
                    self._unjudged = False
                    if phase == IDLE or not self._sweeps:
                        self._adopt()
                    elif done := self._undo():
                        notes += done
                        continue
                    self.targets = self._find_targets()
                    if not self._loose.union(self._sweep.held).issuperset(self.targets.guarded):
                        self._unjudged = True
                        continue
                if self._uncovered and self.covers and not self.covers.ended:
                    hidden = self.targets.hidden | dict.fromkeys(self._closed or ())
                    if not self.covers.apply(self.targets, hidden, self._sweep.held):
                        self._polled[""] = (0, 0)
                        continue
                self._uncovered = False
                return notes
            raise SandboxError(
                "Secret or protected paths in the workspace keep moving, so they cannot be covered."
            )

    def recover(self, journal: Journal, until: int | None) -> list[str]:
        """Finish the sweep of an executor that was killed while a command ran."""
        ours = self._sweep
        self._sweep = Sweep(self._view, self._run.state, f"{self._run.path}/scratch")
        try:
            self._sweep.load(journal)
            self.targets = self._find_targets()
            return self._undo(until)
        finally:
            self._sweep = ours
            self._loose.clear()

    def exposed_secrets(self) -> list[str]:
        """The workspace's secrets, for a sandbox that has no mounts to hide them with."""
        tokens = [
            path
            for path in self.targets.git_controls
            if path.endswith("/config") and gitconfig.holds_token(self._entries(path))
        ]
        hidden = [*self.targets.hidden, *(self._closed or ())]
        return sorted(path for path in hidden + tokens if self.targets.is_writable(path))

    def _find_targets(self) -> Targets:
        targets = Targets(self.survey, self._layout.writable, self._read, self._edit)
        held = self._sweep.held
        for path in self._also | self._view.obeyed(targets.work_trees):
            targets.guard(path)
        for path in held & targets.git_controls:
            if path.endswith("/config"):
                entries, folder = self._entries(path), os.path.dirname(path)
                tree = os.path.join(folder, dict(entries).get("core.worktree") or "..")
                for named in named_paths(entries, path, [tree]):
                    targets.guard(named)
        targets.guard_links_in([top for top in targets.guarded if top not in self._also])
        if self._sweep.mounted:
            held.intersection_update(targets.guarded)
        self._loose.intersection_update(targets.guarded)
        polled = set(targets.awaited) - (held if self._sweep.mounted else set())
        polled.update(held & targets.git_controls if self.covers else self._sweep.saved)
        for top in self._unmounted(targets):
            polled.update(path for path, _ in nofollow.walk(top) if not path.endswith(".sample"))
        self._polled = {path: _stamp(path, trusted=True) for path in polled}
        return targets

    def _unmounted(self, targets: Targets) -> list[str]:
        sweep = self._sweep
        return [top for top in targets.guarded if not (sweep.mounted and top in sweep.held)]

    def _entries(self, config: str) -> list[gitconfig.Entry]:
        return gitconfig.parse(self._view.git, nofollow.read_regular(config)) or []

    def _adopt(self) -> None:
        """Take what is there as the user's."""
        sweep, targets = self._sweep, self.targets
        if self._closed is None:
            self._closed = {path for path in targets.closed if _could_open(path)}
        if self.covers and self.covers.refresh_configs():
            self._view.reread()
        elsewhere = self._run.held_by_busy_others()
        for top in targets.guarded.keys() - sweep.held:
            nested = top in targets.git_controls and not sweep.is_own(top)
            if (elsewhere is not None and top not in elsewhere) or (
                (top in self._loose or (nested and not top.endswith("/.git")))
                and all(sweep.is_harmless(*item, targets) for item in contents(top).items())
            ):
                self._loose.add(top)
            else:
                sweep.held.add(top)
        self._hold(())

    def _hold(self, tops: Iterable[str]) -> None:
        sweep = self._sweep
        sweep.held.update(tops)
        if not sweep.mounted:
            sweep.held &= self.targets.guarded.keys()
            sweep.save()
        self._run.write_journal(sweep.journal())
        if not self.covers:
            ignores = nofollow.Content(0o100644, self._view.user_ignores([*self.targets.hidden]))
            nofollow.put(f"{self._run.path}/shown/ignore", ignores)

    def _undo(self, until: int | None = None) -> list[str]:
        notes = self._reopen()
        if self.covers:
            notes += self.covers.carry_back()
        tops = self._unmounted(self.targets)
        self._loose.update(tops)
        notes += self._sweep.run(tops, self.targets, until)
        self._run.write_journal(self._sweep.journal())
        return notes

    def _reopen(self) -> list[str]:
        """A folder that can be passed but not listed could hide anything from the sweep."""
        notes = []
        for path in set(self.targets.closed) - (self._closed or set()):
            if _could_open(path) and not os.access(path, os.R_OK | os.X_OK):
                unlock(fd := nofollow.open_folder(path))
                os.close(fd)
                notes.append(f"Made {path} readable again, to check it for protected files.")
        return notes

    def _note_commits(self) -> None:
        """Commits that the user makes between commands count as existing."""
        if self._view.repository and self._sweeps:
            refs = self._ref_stamps()
            if refs != self._refs:
                self._refs = refs
                self._view.note_commits()
            self._view.commits()
        if not self._indexes:
            self._indexes = {
                folder: _stamp(f"{folder}/index") for folder in self.targets.git_folders
            }

    def _ref_stamps(self) -> list[Stamp]:
        repository = self._view.repository
        return [_stamp(folder) for folder in set(repository or ())]

    def _enter_gitlinks(self) -> None:
        """`git status` enters each repository that the index names, also among dependencies."""
        self._refs = self._ref_stamps()
        indexes = {folder: _stamp(f"{folder}/index") for folder in self.targets.git_folders}
        if indexes == self._indexes:
            return
        self._indexes = indexes
        if any("/.git/" not in path for path in self.survey.passed_over()):
            for tree in self.targets.work_trees:
                listing = self._view.git.run(tree, "ls-files", "-sz") or b""
                lines = listing.split(b"\0") if b"160000 " in listing else []
                names = [line.partition(b"\t")[2] for line in lines if line.startswith(b"16")]
                self.survey.enter(f"{tree}/{os.fsdecode(name)}" for name in names)


def _stamp(path: str, trusted: bool = False) -> Stamp:
    """Changes when `path` does. With `trusted`, one that could miss a change matches no other."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, settled(status.st_ctime_ns) if trusted else status.st_ctime_ns


def _could_open(folder: str) -> bool:
    """Whether a command could get into a folder that mantlet cannot list."""
    try:
        return os.lstat(folder).st_uid == os.geteuid() or os.access(folder, os.X_OK)
    except OSError:
        return False
