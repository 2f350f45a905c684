"""Tells the guard when to look, and who may have made the changes that it finds."""

from __future__ import annotations

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect.guard import AFTER, IDLE, RUNNING

if TYPE_CHECKING:
    from collections.abc import Callable

    from mantlet.sandbox.calls.call import Call
    from mantlet.sandbox.calls.workers import Workers
    from mantlet.sandbox.protect.guard import Guard
    from mantlet.sandbox.protect.masks import ConfinedGit
    from mantlet.sandbox.protect.rest import Rest
    from mantlet.sandbox.start.helper import Helper
    from mantlet.sandbox.start.rundir import RunDir

_BACKGROUND = (
    "A background process or server was active in the sandbox, so a change of your own could not "
    "be told from one of its. End it before you change protected files."
)


class Upkeep:
    """The guard's lock covers all of this. Notes go to `workers.notes`."""

    def __init__(
        self, guard: Guard, run: RunDir, helper: Helper, workers: Workers, git: ConfinedGit
    ) -> None:
        self.guard, self.workers = guard, workers
        self.active = 0  # the calls between `begin` and `finish`
        self.closed = False
        self._run, self._helper, self._git = run, helper, git
        self._rest: Rest | None = None

    def begin(self, call: Call, may_write: bool, check: Callable[[], None]) -> None:
        """`check` may refuse, on what has just been found in the workspace."""
        with self.guard.lock:
            if self.closed:
                raise SandboxError("The sandbox was closed before the command could start.")
            self.guard.end_loan()
            self.settle()
            check()
            if may_write:
                if call.decision and not (self._run.since or self.active or self.workers.calls):
                    for tree in self.guard.lend(call.decision.commands):
                        # The index has the masks' times, which `merge --abort` takes for an edit.
                        self._git(tree, ["add", "--refresh", "."], b"")
                self._run.mark(busy=True)
            self.active += 1

    def finish(self, call: Call) -> None:
        with self.guard.lock:
            self.active -= 1
            self.guard.end_loan()
            if self._run.since:
                self.settle(after_call=True)
            if call.left_children:
                self.note_rest()

    def settle(self, after_call: bool = False) -> None:
        """Bring the covers up to date, and sweep if a command may have changed something."""
        guard, workers = self.guard, self.workers
        with guard.lock:
            if self.closed:
                return
            calls = list(workers.calls.values())
            foreground = not all(call.released or call.is_server for call in calls)
            if not self._run.since:
                phase = IDLE
            else:
                phase = RUNNING if foreground and not after_call else AFTER
            if phase == AFTER and not calls:
                guard.lookout.doubt(self._run.since)
            if not (alive := self._helper.alive) and guard.covers:
                guard.covers.ended = True
            notes = guard.settle(phase, foreground, lambda: not after_call and self._is_at_rest())
            if calls and not foreground and any("quarantine" in note for note in notes):
                notes.append(_BACKGROUND)
            workers.notes += notes
            if alive and not foreground:
                self._fill_masks()
            if not (self.active or calls or workers.calls):
                self._run.mark(busy=False)

    def note_rest(self) -> None:
        """If all processes sleep, changes are the user's until one of them wakes."""
        from mantlet.sandbox.protect.rest import Rest

        with self.guard.lock:
            if self._run.since and self.workers.calls and not self._is_at_rest():
                rest = Rest(set(self.workers.calls))
                self.settle()
                self._rest = rest
                if not self.closed and self._is_at_rest():
                    self.workers.notes += self.guard.judge_sleeper(self._is_at_rest)

    def _fill_masks(self) -> None:
        guard = self.guard
        tracked = guard.lookout.indexes.tracked
        if guard.covers and guard.covers.fill_masks(tracked, guard.targets, self._git):
            # Git runs the repository's filters when it writes, so that is a command like any other.
            self.workers.notes += guard.settle(AFTER)

    def _is_at_rest(self) -> bool:
        """Whether no process of the sandbox has run since a complete look."""
        calls = dict(self.workers.calls)
        all_known = self.active == sum(not call.released for call in calls.values())
        return all_known and self._rest is not None and self._rest.lasts(set(calls))
