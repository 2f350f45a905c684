"""A workspace's drafts. Each is a folder in mantlet's state, which no sandbox can reach."""

from __future__ import annotations

import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from mantlet.policy.places import workspace_state
from mantlet.policy.policy import Policy
from mantlet.policy.text import visible
from mantlet.rules.rule import Rule
from mantlet.sandbox.drafts.baseline import RECORD, Baseline, passing_denials
from mantlet.sandbox.drafts.survey import (
    Change,
    DraftError,
    Progress,
    Trees,
    is_folder,
    naming,
    survey,
)
from mantlet.sandbox.files.beneath import FOLDER
from mantlet.sandbox.protect import nofollow


def _quiet(items: Iterable[Any], _label: str, _total: int) -> Iterable[Any]:
    return items


class Draft:
    def __init__(self, workspace: str, folder: str) -> None:
        self.workspace, self.id, self._folder = workspace, os.path.basename(folder), folder
        self.upper, self.work = os.path.join(folder, "upper"), os.path.join(folder, "work")
        # An executor sets this, since no sandbox may run on a draft that is applied or discarded.
        self.sandbox_stopped: Callable[[], AbstractContextManager[None]] = nullcontext
        self.notes: list[str] = []  # what the sweep after the last apply undid
        self._denials: list[Rule] = []
        self._protected: set[str] = set()
        self._lock: int | None = None

    @classmethod
    def create(cls, workspace: str, rules: Iterable[Rule] = ()) -> Draft:
        """An empty draft, which no other process can apply or discard until it is closed.

        `rules` are those that it works under. What they deny is refused when it is applied.
        """
        draft = cls(workspace, os.path.join(_home(workspace), os.urandom(4).hex()))
        draft._denials = passing_denials(rules)
        with naming(draft._folder, "No draft can be started."):
            os.makedirs(draft._folder, 0o700)
            draft._acquire()
            draft._begin()
        return draft

    @classmethod
    def all(cls, workspace: str) -> list[Draft]:
        """The latest comes last."""
        home, found = _home(workspace), []
        for name in os.listdir(home) if os.path.isdir(home) else []:
            draft = cls(workspace, os.path.join(home, name))
            if all(map(os.path.exists, (draft.upper, os.path.join(draft._folder, RECORD)))):
                found.append(draft)
        return sorted(found, key=lambda draft: draft.started)

    @classmethod
    def find(cls, workspace: str, id: str | None = None) -> Draft:
        """The draft with that id, or the latest."""
        if found := [draft for draft in cls.all(workspace) if id in (None, draft.id)]:
            return found[-1]
        if id is None:
            raise DraftError("This workspace has no draft. Start one with `mantlet run --draft`.")
        raise DraftError(f"This workspace has no draft {visible(id)}. See `mantlet draft list`.")

    @property
    def started(self) -> float:
        """In seconds since the epoch."""
        return os.stat(os.path.join(self._folder, "lock")).st_mtime

    def protect(self, paths: Iterable[str]) -> None:
        """Have `apply` refuse these absolute paths. No mount covers one that does not exist yet."""
        self._protected.update(paths)
        Baseline.load(self._folder).forbid((), self._protected)

    def changes(self, progress: Progress = _quiet) -> list[Change]:
        with self._trees() as trees:
            return _changes(trees, Baseline.load(self._folder), progress)

    def diff(self, policy: Policy | None = None, progress: Progress = _quiet) -> Iterator[str]:
        """A patch, one file at a time. It leaves out the content that `policy` forbids reading."""
        from mantlet.sandbox.drafts.patch import patch

        with self._trees() as trees:
            yield from patch(self.changes(progress), trees, policy)

    def refusals(self, policy: Policy, progress: Progress = _quiet) -> dict[str, str]:
        """The paths that `apply` would refuse, each with the reason."""
        from mantlet.sandbox.drafts.protected import Protection, guarding
        from mantlet.sandbox.drafts.refusals import refusals

        with self._trees() as trees:
            baseline = Baseline.load(self._folder)
            changes = _changes(trees, baseline, progress)
            with guarding(policy, baseline, [], sweeps=False) as (guard, _):
                protection = Protection(policy, guard, baseline, changes, trees)
            return refusals(changes, trees, baseline, protection, progress)

    def apply(
        self, policy: Policy, partial: bool = False, progress: Progress = _quiet
    ) -> list[Change]:
        """Carry the changes into the workspace, after ending any commands that run on the draft.

        A refusal changes nothing, unless `partial` asks for the rest; the draft is then kept.
        """
        from mantlet.sandbox.drafts.apply import carry_over
        from mantlet.sandbox.drafts.protected import Protection, guarding
        from mantlet.sandbox.drafts.refusals import explain, refusals, unaffected

        still_open, self.notes = self._lock is not None, []
        with self._held(), self._trees() as trees:
            baseline = Baseline.load(self._folder)
            changes = _changes(trees, baseline, progress)
            with guarding(policy, baseline, self.notes, sweeps=True) as (guard, run):
                protection = Protection(policy, guard, baseline, changes, trees)
                if refused := refusals(changes, trees, baseline, protection, progress):
                    if not partial:
                        raise DraftError(explain(refused))
                    changes = unaffected(changes, refused)
                baseline.applying = True
                baseline.save()
                run.mark(busy=True)
                carry_over(changes, trees, f".mantlet-{self.id}.tmp", progress)
            if refused:
                baseline.applying, paths = False, {change.path for change in changes}
                baseline.note_applied(paths, trees)
                if not still_open:  # An executor may go on to change the same paths again.
                    baseline.untouched |= paths
                baseline.save()
            else:
                self._empty(progress)
        return changes

    def discard(self, progress: Progress = _quiet) -> None:
        """Forget the changes, after ending any commands that run on the draft."""
        with self._held():
            self._empty(progress)

    def give_way_to(self, id: str) -> None:
        """Turn this open draft into an earlier one, so that its executor goes on with that."""
        earlier = self.find(self.workspace, id)
        earlier._acquire()
        try:
            baseline = Baseline.load(earlier._folder)
            if baseline.applying:
                raise DraftError(f"Draft {id} is half applied. Run `mantlet draft apply {id}`.")
            baseline.untouched.clear()  # They can change again.
            baseline.forbid(self._denials, self._protected)
            earlier._denials, earlier._protected = baseline.denials, baseline.protected
            with self.sandbox_stopped():
                self.close()
                vars(self).update(vars(earlier), sandbox_stopped=self.sandbox_stopped)
        except BaseException:
            earlier._release()
            raise

    def close(self) -> None:
        """Hand the draft over to `mantlet draft`, or drop it if it changes nothing."""
        if self._lock is None:
            return
        try:
            # Whatever cannot be read now is kept, and is reported to whoever looks at it next.
            with suppress(DraftError), self._trees() as trees:
                baseline, changed = Baseline.load(self._folder), False
                for change, differs in survey(trees):
                    if differs and baseline.is_change(change, trees):
                        changed = True
                        baseline.note(change)
                    elif change.new is not None:
                        baseline.note(change)
                        baseline.untouched.add(change.path)
                if changed:
                    baseline.save()
                else:
                    self._remove(self._folder)
        finally:
            self._release()

    def _begin(self) -> None:
        os.mkdir(self.work)
        os.mkdir(self.upper)
        # The overlay's top folder shows this mode.
        os.chmod(self.upper, stat.S_IMODE(os.stat(self.workspace).st_mode) | 0o700)
        with self._trees() as trees:
            Baseline.begin(self._folder, trees.workspace).forbid(self._denials, self._protected)

    def _empty(self, progress: Progress) -> None:
        self._remove(self.upper, progress)
        self._remove(self.work)
        self._begin()

    def _remove(self, path: str, progress: Progress = _quiet) -> None:
        """It goes in one step, so that an interruption cannot leave half a draft to apply."""
        trash = os.path.join(os.path.dirname(self._folder), f".trash-{self.id}")
        with naming(trash, "Remove it by hand."):
            os.makedirs(trash, exist_ok=True)
            os.chmod(path, 0o700)
            os.rename(path, os.path.join(trash, os.urandom(8).hex()))
            for _ in progress(nofollow.removing(trash), "Clearing away", 0):
                pass

    @contextmanager
    def _trees(self) -> Iterator[Trees]:
        with ExitStack() as stack:
            with naming(f"Draft {self.id}", "It may have been applied or discarded."):
                fds = []
                for path in self.workspace, self.upper:
                    fds.append(os.open(path, FOLDER))
                    stack.callback(os.close, fds[-1])
            yield Trees(*fds)

    @contextmanager
    def _held(self) -> Iterator[None]:
        """An executor's own draft stays, even if emptied. Any other is locked for the while."""
        if self._lock is not None:
            with self.sandbox_stopped():
                yield
            return
        with naming(f"Draft {self.id}", "It may have been applied or discarded."):
            self._acquire()
        try:
            yield
            if not os.listdir(self.upper):
                self._remove(self._folder)
            self._remove_remains()
        finally:
            self._release()

    def _remove_remains(self) -> None:
        """What a removal left when it was killed. Anything recent may be another process's."""
        for entry in list(os.scandir(os.path.dirname(self._folder))):
            with suppress(OSError, DraftError):
                old = entry.is_dir() and entry.stat().st_mtime < time.time() - 3600
                if old and not os.path.exists(os.path.join(entry, "upper")):
                    self._remove(entry.path)

    def _acquire(self) -> None:
        lock = os.open(os.path.join(self._folder, "lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            os.close(lock)
            raise DraftError(
                f"Draft {self.id} is in use. Wait for its command or agent to end."
            ) from error
        self._lock = lock

    def _release(self) -> None:
        if self._lock is not None:
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # A forked process may share the descriptor.
            os.close(self._lock)
            self._lock = None


def _home(workspace: str) -> str:
    return os.path.join(workspace_state(workspace), "drafts")


def _changes(trees: Trees, baseline: Baseline, progress: Progress) -> list[Change]:
    changes = []
    for change, differs in progress(survey(trees), "Comparing", 0):
        if is_folder(change.old):
            baseline.note(change)
        if differs and baseline.is_change(change, trees):
            changes.append(change)
    return sorted(changes, key=lambda change: change.path.split("/"))
