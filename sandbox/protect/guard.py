"""Keeps secrets hidden and protected paths unchanged, before, during and after each command."""

from __future__ import annotations

import _thread
import os
import time
from typing import TYPE_CHECKING

from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect import gitconfig, loans, nofollow, stamps
from mantlet.sandbox.protect.history import History
from mantlet.sandbox.protect.holdings import Holdings
from mantlet.sandbox.protect.lookout import MOVING, Lookout
from mantlet.sandbox.protect.sweep import Sweep, left_behind

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from mantlet.policy.decision import Command
    from mantlet.policy.policy import Policy
    from mantlet.rules.rule import Rule
    from mantlet.sandbox.layout import Layout
    from mantlet.sandbox.protect.covers import Covers
    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.protect.targets import Targets
    from mantlet.sandbox.rundir import RunDir

# Who may have made the changes since the last look: only the user, or a command too. While one is
# RUNNING they wait to be judged, since it may yet remove what it has made.
IDLE, RUNNING, AFTER = "idle", "running", "after"

_ROUNDS = 8  # of looking again, when one's own action or a race has changed the picture
_OWN_SECRET_S = 10  # how long a secret in a new folder may pass for the running command's own


class Guard:
    def __init__(
        self, policy: Policy, layout: Layout, view: GitView, run: RunDir, also: set[str]
    ) -> None:
        self.lookout = Lookout(policy, layout, view, run.state, also)
        self.covers: Covers | None = None
        self.blanked: dict[str, Rule] = {}  # each shown path that a rule has had masked here
        self.lock = _thread.RLock()
        self._layout, self._view, self._run = layout, view, run
        self._history = History(view, run.state)
        self._sweeps = not layout.draft  # not in a draft, where commands never touch the real files
        self._unjudged = True  # whether a change has been seen and neither adopted nor swept
        self._uncovered = True  # whether the covers may be out of date
        self._just_looked = True  # The first `settle` follows at once, and no command between.
        self._lent: set[str] = set()  # left uncovered for the present call; see `loans`
        self._own_secrets: dict[str, float] = {}  # left uncovered too, until some time
        self._notes: list[str] = []

    @property
    def targets(self) -> Targets:
        return self.lookout.targets

    def use(self, covers: Covers | None) -> None:
        """Start on a new sandbox. Without `covers`, the sweep alone does the work."""
        self.covers, self.lookout.holdings.mounted = covers, covers is not None
        self._unjudged = self._uncovered = True

    def follow(self, policy: Policy) -> None:
        """Take up the path rules of a changed policy."""
        with self.lock:
            before = set(self.targets.guarded)
            if self.lookout.follow(policy):
                self._hold_all_but(before)

    def protect(self, paths: Iterable[str]) -> None:
        with self.lock:
            before = set(self.targets.guarded)
            self.lookout.also.update(paths)
            self.lookout.find_targets()
            self._hold_all_but(before)

    def exposed_secrets(self) -> list[str]:
        """The workspace's secrets, for a sandbox that has no mounts to hide them with."""
        targets, entries = self.targets, self._view.entries
        tokens = [path for path in targets.configs if gitconfig.holds_token(entries(path))]
        return sorted(filter(targets.is_writable, [*targets.hidden, *self.lookout.closed, *tokens]))

    def note_users_commits(self) -> None:
        if self._sweeps:
            self._history.note_users()

    def lend(self, commands: list[Command]) -> None:
        """Let a checkout update tracked files. Call this when no process is in the sandbox."""
        if self._sweeps and self.lookout.indexes.tracked and loans.is_checkout(commands):
            guarded, hidden = loans.lendable(self.lookout)
            self._lent = {*self.lookout.holdings.lend(guarded, self.targets), *hidden}
            self.lookout.find_targets()
            self._write_journal()
            self._cover(lift=True)

    def end_loan(self) -> None:
        """Have the next `settle` cover what was lent."""
        self._uncovered |= bool(self._lent)
        self._lent = set()

    def settle(
        self, phase: str, foreground: bool = False, at_rest: Callable[[], bool] = lambda: False
    ) -> list[str]:
        """Catch up with the workspace. Returns notes on what was undone.

        `foreground` says that a caller waits for a command, and `at_rest` whether no process has
        run since the last complete look. If this raises, the next call does the work again.
        """
        with self.lock:
            was_judged, known = not self._unjudged, self.targets.hidden
            self._look(phase)
            self._find_own_secrets(known if foreground and phase != IDLE else None, at_rest)
            if phase == IDLE:
                self._unjudged |= bool(self.lookout.holdings.foreign)
                self.note_users_commits()
            elif was_judged and self._unjudged and at_rest():
                self._adopt_at_rest(at_rest)
            if phase == AFTER and self._sweeps:
                self._history.note_commands(self._run.since)
            self._catch_up(phase)
            notes, self._notes = self._notes, []
            return notes

    def judge_sleeper(self) -> list[str]:
        """Judge a running command early if that undoes nothing, so that `at_rest` can count."""
        self._unjudged = True
        is_needed = self._sweeps and self._sweep_by(self._history).is_needed()
        return [] if is_needed else self.settle(AFTER, foreground=True)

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
                self.lookout.close()

    def _hold_all_but(self, before: set[str]) -> None:
        """What has just come under guard is the user's, even if a command is running."""
        self._unjudged = self._uncovered = True
        self.lookout.holdings.hold(self.targets.guarded.keys() - before)
        self._write_journal()

    def _look(self, phase: str) -> None:
        self.lookout.stale |= bool(phase == AFTER and self.covers and self.covers.has_edits())
        skipped, self._just_looked = self._just_looked, False
        if not skipped and self.lookout.look():
            self._unjudged = self._uncovered = True

    def _find_own_secrets(self, known: Iterable[str] | None, at_rest: Callable[[], bool]) -> None:
        """Test suites make a `.env` in a new folder, and need to read and remove it.

        `known` are the secrets of the last look, or None if no command is there to own any.
        """
        own, now, young = {}, time.monotonic(), self.lookout.survey.arrived
        if known is None:
            young.clear()
        else:
            own = {path: until for path, until in self._own_secrets.items() if until > now}
            for path in self.targets.hidden.keys() - known:
                is_new = os.path.dirname(path) in young and stamps.born(path) >= self._run.since
                own |= {path: now + _OWN_SECRET_S} if is_new and not at_rest() else {}
        self._uncovered |= own != self._own_secrets
        self._own_secrets = own

    def _catch_up(self, phase: str) -> None:
        for _ in range(_ROUNDS):
            if phase != RUNNING:
                self._follow_git(phase)
            is_judged = not self._unjudged or phase == RUNNING or self._judge(phase)
            if is_judged and (not self._uncovered or self._cover()):
                return
            self._look(phase)
        raise SandboxError(MOVING)

    def _follow_git(self, phase: str) -> None:
        lookout, before = self.lookout, self.lookout.indexes.tracked
        if not self._sweeps:
            lookout.indexes.refresh()
            return
        opened: list[str] = []
        if lookout.widen(opened if phase == AFTER else None):
            self._unjudged = self._uncovered = True
        if opened:
            self._notes.append(f"Made {opened[0]} readable again, to check it for protected files.")
        if phase == AFTER and self.covers and before is not lookout.indexes.tracked:
            self._notes += left_behind(lookout, before, self._view.workspace)

    def _judge(self, phase: str) -> bool:
        """Adopt or sweep the changes. False if it takes another look."""
        holdings, acted = self.lookout.holdings, False
        if phase == IDLE or not self._sweeps:
            self._recover()
            if self.covers and self.covers.refresh_configs():
                self._view.reread()
            self.lookout.accept_closed()
            holdings.adopt(self.targets, self._run.busy_others(), idle=not self._run.since)
        else:
            acted = self._sweep(self._history, holdings.foreign, self._run.since)
            holdings.loose.update(self.targets.guarded.keys() - holdings.held.keys())
            self._notes += self.covers.carry_back() if self.covers else []
        self._write_journal()
        judged = set(self.targets.guarded)
        self.lookout.find_targets()
        self._unjudged = acted or not judged.issuperset(self.targets.guarded)
        return not self._unjudged

    def _sweep_by(self, history: History) -> Sweep:
        return Sweep(self._view, self._run, self.lookout.holdings, history, self.targets)

    def _sweep(
        self, history: History, unsure: set[str], since: int, until: int | None = None
    ) -> bool:
        sweep = self._sweep_by(history)
        self._notes += sweep.run(unsure, since, until)
        return sweep.acted

    def _adopt_at_rest(self, at_rest: Callable[[], bool]) -> None:
        """The change is the user's, unless a process wakes before it is under cover."""
        state, tips = self.lookout.holdings.state(), self._history.tips
        try:
            self.note_users_commits()
            self._catch_up(IDLE)
        finally:
            if not at_rest():
                self.lookout.holdings, self._history.tips = Holdings(self._view, state), tips
                self._unjudged = self._uncovered = True
                self._write_journal()

    def _recover(self) -> None:
        """Finish the sweeps of executors that were killed, or failed, while a command ran."""
        lookout, ours = self.lookout, self.lookout.holdings
        for since, until, state, tips in self._run.abandoned() if self._sweeps else ():
            history = History(self._view, self._run.state)
            lookout.holdings, history.tips = Holdings(self._view, state), tips
            try:
                history.note_commands(since, until)
                for _ in range(_ROUNDS):
                    lookout.stale = True
                    lookout.look()
                    lookout.widen(opened=[])
                    # Its rules may have differed from ours, so that it held other paths.
                    unsure = self.targets.guarded.keys() - self.targets.git_controls
                    if not self._sweep(history, unsure, since, until):
                        break
            finally:
                lookout.holdings = ours
                lookout.find_targets()

    def _write_journal(self) -> None:
        if self._sweeps:
            self._run.write_journal(self.lookout.holdings.state(), self._history.tips)

    def _cover(self, lift: bool = False) -> bool:
        """False if a path moved meanwhile."""
        lookout, targets = self.lookout, self.targets
        if not self.covers:
            ignores = self._view.user_ignores([*targets.hidden, *targets.configs])
            nofollow.put(f"{self._run.path}/shown/ignore", nofollow.Content(0o100644, ignores))
        elif not self.covers.ended:
            lookout.survey.mind(self.covers.unsurveyed(targets))
            hidden = targets.hidden.keys() - self._lent - self._own_secrets.keys()
            rules = ((path, targets.hidden[path]) for path in hidden if self._layout.shows(path))
            self.blanked = self.blanked | {path: rule for path, rule in rules if rule}
            held = lookout.holdings.held.keys() & targets.guarded.keys()
            if not self.covers.apply(targets, hidden | lookout.closed, held - self._lent, lift):
                lookout.stale = True
                return False
        self._uncovered = False
        return True
