"""Catches up with the workspace while commands run. A short-lived sandbox never needs it."""

from __future__ import annotations

import os
import select
import time
from typing import TYPE_CHECKING

from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.supervise.loop import Task

if TYPE_CHECKING:
    from mantlet.sandbox.host_sockets import HostSockets
    from mantlet.sandbox.protect.rest import Rest
    from mantlet.sandbox.session import Session

_START_MS, _BUSY_MS, _IDLE_MS, _QUIET_MS, _POLL_MS = 100, 5, 50, 50, 500
_OWN_SECRET_S = 10  # how long a secret in a new folder may pass for the running command's own


class Watcher:
    def __init__(self, session: Session, sockets: HostSockets | None) -> None:
        self._session, self._sockets = session, sockets
        self._stop = os.eventfd(0)
        self._asleep: Rest | None = None
        self._deferred_at: float | None = None
        self._task = Task(self._watch)

    def close(self) -> None:
        os.eventfd_write(self._stop, 1)
        self._task.join()
        os.close(self._stop)

    def _watch(self) -> None:
        session, guard = self._session, self._session.guard
        pause, survey = _START_MS, None
        while not self._wait([], pause):
            with guard.lock:
                if survey is not guard.survey:
                    survey = guard.survey
                    survey.watch()
                try:
                    self._look()
                except (OSError, SandboxError) as error:
                    session.abort(f"The sandbox was ended, to keep its guarantees: {error}")
                    return
                events = [survey.inotify.fd] if survey.inotify else []
            if not self._wait(events, _QUIET_MS):
                self._note_sleepers()
                self._wait(events, _POLL_MS if events else _POLL_MS // 3)
            pause = _BUSY_MS if session.workers.calls else _IDLE_MS

    def _look(self) -> None:
        session, guard = self._session, self._session.guard
        if self._sockets and guard.covers and (found := self._sockets.new()):
            guard.covers.also_hidden += found
            guard.use(guard.covers)
        session.settle_and_note_rest()
        if not guard.deferred:
            self._deferred_at = None
            return
        self._deferred_at = self._deferred_at or time.monotonic()
        # If the command slept through its making, the secret is the user's.
        slept = self._asleep and self._asleep.lasts(set(session.workers.calls))
        if slept or time.monotonic() - self._deferred_at > _OWN_SECRET_S:
            guard.stop_deferring()
            session.settle()

    def _note_sleepers(self) -> None:
        from mantlet.sandbox.protect.rest import Rest

        roots = set(self._session.workers.calls)
        # After a secret has appeared, sleeping proves nothing about who made it.
        if not roots or self._deferred_at:
            self._asleep = None
        elif not (self._asleep and self._asleep.lasts(roots)):
            self._asleep = Rest(roots)

    def _wait(self, fds: list[int], milliseconds: int) -> bool:
        poll = select.poll()
        for fd in (self._stop, *fds):
            poll.register(fd, select.POLLIN)
        return bool(poll.poll(milliseconds))
