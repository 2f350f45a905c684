"""Keeps secrets hidden and protected paths unchanged, before, during and after each command."""

from __future__ import annotations

import _thread
import os
from typing import TYPE_CHECKING

from mantlet.policy.places import install_paths
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect import gitconfig, nofollow, stamps
from mantlet.sandbox.protect.history import History
from mantlet.sandbox.protect.holdings import Holdings
from mantlet.sandbox.protect.indexes import Indexes
from mantlet.sandbox.protect.quarantine import reopen
from mantlet.sandbox.protect.survey import Survey
from mantlet.sandbox.protect.sweep import Sweep
from mantlet.sandbox.protect.targets import Targets

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from mantlet.policy.policy import Policy
    from mantlet.sandbox.layout import Layout
    from mantlet.sandbox.protect.covers import Covers
    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.rundir import RunDir

# Who may have made the changes since the last look: only the user, or a command too.
IDLE, RUNNING, AFTER = "idle", "running", "after"

_ROUNDS = 8  # of looking again, when one's own action or a race has changed the picture
_DEEPEST = 2048  # No path has more parts.
_MOVING = "Secret or protected paths in the workspace keep moving, so they cannot be covered."


class Guard:
    def __init__(
        self, policy: Policy, layout: Layout, view: GitView, run: RunDir, also: set[str]
    ) -> None:
        self.covers: Covers | None = None
        self.lock = _thread.RLock()
        self.indexes = Indexes(view.git, run.state)
        self.unjudged = True  # whether a change has been seen and neither adopted nor swept
        self._sweeps = not layout.draft  # not in a draft, where commands never touch the real files
        self._layout, self._view, self._run = layout, view, run
        self._holdings, self._history = Holdings(view), History(view, run.state)
        self._also = also.union(install_paths())
        self._polled: stamps.Stamps = {}
        self._uncovered, self.deferred = True, False
        self._closed: set[str] | None = None
        self._notes: list[str] = []
        self._survey_for(policy)
        self._just_surveyed = True  # The first `settle` follows at once, and no command between.

    def follow(self, policy: Policy) -> None:
        """Take up the path rules of a changed policy."""
        read, edit = policy.path_filter("Read"), policy.path_filter("Edit")
        with self.lock:
            if (read.key, edit.key) != (self._read.key, self._edit.key):
                before = set(self.targets.guarded)
                self.survey.unwatch()
                self._survey_for(policy)
                self._hold_all_but(before)

    def protect(self, paths: Iterable[str]) -> None:
        with self.lock:
            before = set(self.targets.guarded)
            self._also.update(paths)
            self._find_targets()
            self._hold_all_but(before)

    def use(self, covers: Covers | None) -> None:
        """Start on a new sandbox. Without `covers`, the sweep alone does the work."""
        self.covers, self._holdings.mounted = covers, covers is not None
        self.unjudged = self._uncovered = True

    def stop_deferring(self) -> None:
        """Have the next look also hide the secrets that were taken for the running command's."""
        self.survey.arrived.clear()
        self._uncovered = True

    def forbids(self, path: str) -> bool:
        return self.targets.forbids(path)

    def exposed_secrets(self) -> list[str]:
        """The workspace's secrets, for a sandbox that has no mounts to hide them with."""
        entries = self._view.entries
        tokens = [path for path in self.targets.configs if gitconfig.holds_token(entries(path))]
        hidden = [*self.targets.hidden, *(self._closed or ())]
        return sorted(path for path in hidden + tokens if self.targets.is_writable(path))

    def settle(
        self, phase: str, foreground: bool = False, at_rest: Callable[[], bool] | None = None
    ) -> list[str]:
        """Catch up with the workspace. Returns notes on what was undone.

        `foreground` says that a caller waits for a command, and `at_rest` whether no process has
        run since the last complete look. If this raises, the next call does the work again.
        """
        with self.lock:
            was_judged, foreground = not self.unjudged, foreground and phase != IDLE
            self._look(phase)
            self._uncovered |= self.deferred and not foreground
            if phase == IDLE:
                self.unjudged |= bool(self._holdings.foreign)
                self.note_users_commits()
            elif was_judged and self.unjudged and at_rest and at_rest():
                self._adopt_at_rest(at_rest)
            if phase == AFTER and self._sweeps:
                self._history.note_commands(self._run.since)
            self._catch_up(phase, foreground)
            if not foreground:
                self.survey.arrived.clear()
            notes, self._notes = self._notes, []
            return notes

    def finish(self) -> list[str]:
        """Call this once the sandbox has ended."""
        with self.lock:
            try:
                if self.covers:
                    self.covers.ended = True
                notes = self.settle(AFTER) if self._run.since else []
                self._history.record()
                self._run.mark(busy=False)
                return notes
            finally:
                self.survey.unwatch()
                self.survey.save()
                self.indexes.save()

    def recover(self) -> None:
        """Finish the sweeps of executors that were killed, or failed, while a command ran."""
        ours = self._holdings
        for since, until, state, tips in self._run.abandoned():
            self._holdings, history = (
                Holdings(self._view, state),
                History(self._view, self._run.state),
            )
            try:
                history.tips = tips
                history.note_commands(since, until)
                for _ in range(_ROUNDS):
                    self.survey.refresh()
                    self._find_targets()
                    self._widen(AFTER)
                    # Its rules may have differed from ours, so that it held other paths.
                    unsure = self.targets.guarded.keys() - self.targets.git_controls
                    if not self._sweep(history, unsure, since, until):
                        break
            finally:
                self._holdings = ours
                self._find_targets()

    def _survey_for(self, policy: Policy) -> None:
        self._read, self._edit = policy.path_filter("Read"), policy.path_filter("Edit")
        self.survey = Survey(self._layout, self._read, self._edit, self._run.state)
        self.survey.refresh()
        self.survey.arrived.clear()
        self._find_targets()

    def _hold_all_but(self, before: set[str]) -> None:
        """What has just come under guard is the user's, even if a command is running."""
        self.unjudged = self._uncovered = True
        self._holdings.hold(self.targets.guarded.keys() - before)
        self._write_journal()

    def _look(self, phase: str) -> None:
        edited = phase == AFTER and self.covers and self.covers.has_edits()
        moved, self._just_surveyed = not self._just_surveyed and self.survey.refresh(), False
        if moved or edited or stamps.changed(self._polled):
            self.unjudged = self._uncovered = True
            self._find_targets()

    def _find_targets(self) -> None:
        self._polled[""] = (0, 0)  # which never matches, in case this fails
        targets = Targets(self.survey, self._layout.writable, self._read, self._edit)
        holdings = self._holdings
        for path in self._also | self._view.obeyed(targets.work_trees):
            targets.guard(path)
        targets.follow_configs(self._view.entries, holdings.held, hide=self.covers is not None)
        targets.guard_links_in([top for top in targets.guarded if top not in self._also])
        holdings.loose.intersection_update(targets.guarded)
        # The survey reports when a name that it has marked is replaced.
        polled = {p for p in targets.awaited if not (p in holdings.held and self.survey.knows(p))}
        polled |= targets.aliased | targets.configs
        polled.update(() if self.covers else holdings.saved)
        for top in holdings.unmounted(targets):
            polled.update(path for path, _ in nofollow.walk(top) if not path.endswith(".sample"))
        self.indexes.ask(targets)
        self.targets, self._polled = targets, stamps.take(polled)

    def _catch_up(self, phase: str, foreground: bool) -> None:
        for _ in range(_ROUNDS):
            if phase != RUNNING:
                self._widen(phase)
            if (not self.unjudged or phase == RUNNING or self._judge(phase)) and (
                not self._uncovered or self._cover(foreground)
            ):
                return
            self._look(phase)
        raise SandboxError(_MOVING)

    def _widen(self, phase: str) -> None:
        """Extend the survey to all that the host's git could enter, however deeply it nests."""
        for _ in range(_DEEPEST):
            old, changed = self.indexes.tracked, self.indexes.refresh()
            if self.covers and changed and phase == AFTER and self._sweeps:
                held = self._holdings.held
                self._notes += self.covers.left_behind(old, self.indexes.tracked, held)
            if not (self._sweeps and (changed or self.unjudged)):
                return
            entered = self.survey.enter(self.indexes.gitlinks)
            if not (phase == AFTER and self._reopen()) and not entered:
                return
            self._look(phase)
        raise SandboxError(_MOVING)

    def _reopen(self) -> bool:
        """A folder that can be passed but not listed could hide anything from the sweep."""
        opened = False
        for path in set(self.targets.closed) - (self._closed or set()):
            if _could_open(path) and not os.access(path, os.R_OK | os.X_OK):
                try:
                    reopen(path)
                except OSError:
                    continue  # It has gone, or it is another user's, which no command can close.
                opened = True
                if not any(note.startswith("Made ") for note in self._notes):
                    self._notes.append(
                        f"Made {path} readable again, to check it for protected files."
                    )
        return opened

    def _judge(self, phase: str) -> bool:
        """Adopt or sweep the changes. False if it takes another look."""
        acted = False
        if phase == IDLE or not self._sweeps:
            self._adopt()
        else:
            holdings = self._holdings
            acted = self._sweep(self._history, holdings.foreign, self._run.since)
            holdings.loose.update(self.targets.guarded.keys() - holdings.held.keys())
            self._write_journal()
            self._notes += self.covers.carry_back() if self.covers else []
        judged = set(self.targets.guarded)
        self._find_targets()
        self.unjudged = acted or not judged.issuperset(self.targets.guarded)
        return not self.unjudged

    def _sweep(
        self, history: History, unsure: set[str], since: int, until: int | None = None
    ) -> bool:
        self._holdings.doubt_replaced()
        sweep = Sweep(self._view, self._run, self._holdings, history, self.targets)
        self._notes += sweep.run(unsure, since, until)
        return sweep.acted

    def _adopt(self) -> None:
        if self._sweeps:
            self.recover()
        if self._closed is None:
            self._closed = {path for path in self.targets.closed if _could_open(path)}
        if self.covers and self.covers.refresh_configs():
            self._view.reread()
        self._holdings.adopt(self.targets, self._run.busy_others(), idle=not self._run.since)
        self._write_journal()

    def _adopt_at_rest(self, at_rest: Callable[[], bool]) -> None:
        """The change is the user's, unless a process wakes before it is under cover."""
        state, tips = self._holdings.state(), self._history.tips
        try:
            self.note_users_commits()
            self._catch_up(IDLE, foreground=False)
        finally:
            if not at_rest():
                self._holdings, self._history.tips = Holdings(self._view, state), tips
                self.unjudged = self._uncovered = True
                self._write_journal()

    def note_users_commits(self) -> None:
        if self._sweeps:
            self._history.note_users()

    def _write_journal(self) -> None:
        if self._sweeps:
            self._run.write_journal(self._holdings.state(), self._history.tips)
        if not self.covers:
            ignores = self._view.user_ignores([*self.targets.hidden, *self.targets.configs])
            nofollow.put(f"{self._run.path}/shown/ignore", nofollow.Content(0o100644, ignores))

    def _cover(self, foreground: bool) -> bool:
        """False if a path moved meanwhile."""
        if self.covers and not self.covers.ended:
            targets = self.targets
            self.survey.mind(self.covers.unsurveyed(targets))
            # A secret's name in a folder that is younger than the call is that command's own file.
            young = self.survey.arrived if foreground else ()
            hidden = [path for path in targets.hidden if os.path.dirname(path) not in young]
            self.deferred = len(hidden) < len(targets.hidden)
            held = self._holdings.held.keys() & targets.guarded.keys()
            if not self.covers.apply(targets, [*hidden, *(self._closed or ())], held):
                self._polled[""] = (0, 0)
                return False
        self._uncovered = False
        return True


def _could_open(folder: str) -> bool:
    """Whether a command could get into a folder that mantlet cannot list."""
    try:
        return os.lstat(folder).st_uid == os.geteuid() or os.access(folder, os.X_OK)
    except OSError:
        return False
