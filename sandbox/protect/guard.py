"""Keeps secrets hidden and protected paths unchanged, before, during and after each command."""

from __future__ import annotations

import _thread
import os
import time

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect import gitconfig, loans, nofollow, stamps
from mantlet.sandbox.protect.history import History
from mantlet.sandbox.protect.holdings import Holdings
from mantlet.sandbox.protect.lookout import MOVING, Lookout
from mantlet.sandbox.protect.nofollow import PLAIN, Content
from mantlet.sandbox.protect.sweep import Sweep, left_behind

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable

    from mantlet.policy.decision import Command
    from mantlet.policy.policy import Policy
    from mantlet.rules.rule import Rule
    from mantlet.sandbox.protect.covers import Covers
    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.protect.targets import Targets
    from mantlet.sandbox.start.layout import Layout
    from mantlet.sandbox.start.rundir import RunDir, Unswept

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
        self._history = History(view, run)
        self._sweeps = not layout.draft  # not in a draft, where commands never touch the real files
        self._unjudged = True  # whether a change has been seen and neither adopted nor swept
        self._uncovered = True  # whether the covers may be out of date
        self._just_looked = True  # The first `settle` follows at once, and no command between.
        self._lent: set[str] = set()  # left uncovered for the present call; see `loans`
        self._own_secrets: dict[str, float] = {}  # left uncovered too, until some time
        self._masked: set[str] = set()  # the secrets that no unswept command has seen uncovered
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

    def lend(self, commands: list[Command]) -> set[str]:
        """Let a checkout update tracked files. Call this when no process is in the sandbox.

        Returns the work trees in which a mask has been lifted.
        """
        if self._sweeps and self.lookout.indexes.tracked and loans.is_checkout(commands):
            self._lent = loans.lend(self.lookout)
            self.lookout.find_targets()
            self._write_journal()
            self._cover(lift=True)
        return set(map(self.targets.work_tree_of, self._lent & self.targets.hidden.keys()))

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
            if foreground and phase != IDLE:
                self._find_own_secrets(self.targets.hidden.keys() - known, at_rest)
            else:
                self._end_own_secrets()
            if phase == IDLE:
                holdings = self.lookout.holdings
                self._unjudged |= bool(holdings.foreign or holdings.lent)
            elif was_judged and self._unjudged and at_rest():
                self._adopt_at_rest(at_rest)
            if phase == AFTER and self._sweeps:
                self._history.note_commands(unless=lambda: was_judged and at_rest())
            self._catch_up(phase)
            if phase == IDLE:
                self.note_users_commits()
            notes, self._notes = self._notes, []
            return notes

    def judge_sleeper(self, at_rest: Callable[[], bool]) -> list[str]:
        """Judge a running command early if that undoes nothing, so that `at_rest` can count."""
        self._unjudged = True
        if self._sweeps and (self.lookout.newly_closed() or self._new_sweep().is_needed()):
            return []
        return self.settle(AFTER, foreground=True, at_rest=at_rest)

    def finish(self) -> list[str]:
        """Call this once the sandbox has ended."""
        with self.lock:
            try:
                if self.covers:
                    self.covers.ended = True
                if not self._run.since:
                    return []
                self.lookout.doubt(self._run.since)
                notes = self.settle(AFTER)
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
        if phase == AFTER and self.covers and self.covers.has_edits():
            self.lookout.stale = True
        if self._just_looked:
            self._just_looked = False
        elif self.lookout.look():
            self._unjudged = self._uncovered = True

    def _find_own_secrets(self, new: set[str], at_rest: Callable[[], bool]) -> None:
        """Test suites make a `.env` in a new folder, and need to read and remove it."""
        now = time.monotonic()
        own = {path: until for path, until in self._own_secrets.items() if until > now}
        for path in new:
            in_new_folder = os.path.dirname(path) in self.lookout.survey.arrived
            if in_new_folder and stamps.born(path) >= self._run.since and not at_rest():
                own[path] = now + _OWN_SECRET_S
        self._uncovered |= own != self._own_secrets
        self._own_secrets = own

    def _end_own_secrets(self) -> None:
        self.lookout.survey.arrived.clear()
        self._uncovered |= bool(self._own_secrets)
        self._own_secrets = {}

    def _catch_up(self, phase: str) -> None:
        """Judge and then cover, until neither finds that the picture has changed."""
        for _ in range(_ROUNDS):
            if phase != RUNNING:
                self._follow_git(phase)
                if self._unjudged:
                    self._judge(phase)
            if phase == RUNNING or not self._unjudged:
                if self._uncovered:
                    self._cover()
                if not self._uncovered:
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

    def _judge(self, phase: str) -> None:
        """Adopt or sweep the changes. They stay unjudged if it takes another look."""
        holdings, acted = self.lookout.holdings, False
        if phase == IDLE or not self._sweeps:
            self._recover()
            if self.covers and self.covers.refresh_configs():
                self._view.reread()
            self.lookout.accept_closed()
            others = [*self._run.busy_others(), *self._run.busy_neighbours()]
            holdings.adopt(self.targets, others, idle=not self._run.since)
        else:
            acted = self._sweep(self._new_sweep(unsure=holdings.foreign))
            holdings.loose.update(self.targets.guarded.keys() - holdings.held.keys())
            if self.covers:
                self._notes += self.covers.carry_back()
        self._write_journal()
        judged = set(self.targets.guarded)
        self.lookout.find_targets()
        self._unjudged = acted or not judged.issuperset(self.targets.guarded)

    def _new_sweep(self, unsure: Collection[str] = (), killed: Unswept | None = None) -> Sweep:
        """Of this sandbox's commands, or of those of a `killed` one."""
        period = (killed.since, killed.until) if killed else (self._run.since, None)
        holdings = self.lookout.holdings
        return Sweep(self._view, self._run, holdings, self._history, self.targets, unsure, *period)

    def _sweep(self, sweep: Sweep) -> bool:
        """True if it has changed anything."""
        self._notes += sweep.run(self._masked)
        return sweep.acted

    def _adopt_at_rest(self, at_rest: Callable[[], bool]) -> None:
        """The change is the user's, unless a process wakes before it is under cover."""
        before = self.lookout.holdings.state()
        try:
            if self._sweeps:
                self._history.note_commands(unless=at_rest)
            self._catch_up(IDLE)
        finally:
            if not at_rest():
                self.lookout.holdings = Holdings.from_state(self._view, before)
                self._unjudged = self._uncovered = True
                self._write_journal()

    def _recover(self) -> None:
        """Finish the sweeps of executors that were killed, or failed, while a command ran."""
        lookout, ours = self.lookout, self.lookout.holdings
        for killed in self._run.abandoned() if self._sweeps else ():
            lookout.holdings = Holdings.from_state(self._view, killed.state)
            try:
                History(self._view, self._run).note_killed(killed)
                for _ in range(_ROUNDS):
                    lookout.stale = True
                    lookout.look()
                    lookout.widen(opened=[])
                    # Its rules may have differed from ours, so that it held other paths.
                    unsure = self.targets.guarded.keys() - self.targets.git_controls
                    if not self._sweep(self._new_sweep(unsure, killed)):
                        break
                else:
                    raise SandboxError(MOVING)
            finally:
                lookout.holdings = ours
                lookout.find_targets()

    def _write_journal(self) -> None:
        if self._sweeps:
            self._run.write_journal(self.lookout.holdings.state())

    def _cover(self, lift: bool = False) -> None:
        """Leaves `_uncovered` set if a path moved meanwhile."""
        lookout, targets = self.lookout, self.targets
        if not self.covers:
            ignores = self._view.user_ignores([*targets.hidden, *targets.configs])
            nofollow.put(f"{self._run.path}/shown/ignore", Content(PLAIN, ignores))
        elif not self.covers.ended:
            lookout.survey.mind(self.covers.unsurveyed(targets))
            hidden = targets.hidden.keys() - self._lent - self._own_secrets.keys()
            self._note_masks(hidden)
            held = lookout.holdings.held.keys() & targets.guarded.keys()
            if not self.covers.apply(targets, hidden | lookout.closed, held - self._lent, lift):
                lookout.stale = self._uncovered = True
                return
        self._uncovered = False

    def _note_masks(self, hidden: set[str]) -> None:
        self._masked = self._masked & hidden if self._run.since else hidden
        rules = ((path, self.targets.hidden[path]) for path in hidden if self._layout.shows(path))
        self.blanked = self.blanked | {path: rule for path, rule in rules if rule}
