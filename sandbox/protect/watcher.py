"""Catches up with the workspace while commands run. A short-lived sandbox never needs it."""

from __future__ import annotations

import os
import select

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.supervise.loop import Task

if TYPE_CHECKING:
    from collections.abc import Callable

    from mantlet.sandbox.protect.host_sockets import HostSockets
    from mantlet.sandbox.protect.survey import Survey
    from mantlet.sandbox.protect.upkeep import Upkeep

_START_MS, _BUSY_MS, _IDLE_MS, _QUIET_MS, _POLL_MS = 100, 5, 50, 50, 500


class Watcher:
    def __init__(
        self, upkeep: Upkeep, sockets: HostSockets | None, end_sandbox: Callable[[], None]
    ) -> None:
        self._upkeep, self._sockets, self._end_sandbox = upkeep, sockets, end_sandbox
        self._stop = os.eventfd(0)
        self._survey: Survey | None = None  # the one that has been told to watch
        self._task = Task(self._watch)

    def close(self) -> None:
        os.eventfd_write(self._stop, 1)
        self._task.join()
        os.close(self._stop)

    def _watch(self) -> None:
        try:
            pause = _START_MS
            while not self._wait([], pause):
                events = self._look()
                if not self._wait(events, _QUIET_MS):
                    self._upkeep.note_rest()
                    self._wait(events, _POLL_MS if events else _POLL_MS // 3)
                pause = _BUSY_MS if self._upkeep.workers.calls else _IDLE_MS
        except (OSError, SandboxError) as error:
            self._upkeep.workers.note_all(f"The sandbox was ended, to keep its guarantees: {error}")
            self._end_sandbox()

    def _look(self) -> list[int]:
        """Returns the descriptor that tells of further changes, if there is one."""
        guard = self._upkeep.guard
        with guard.lock:
            if self._survey is not guard.lookout.survey:
                self._survey = guard.lookout.survey
                self._survey.watch()
            if self._sockets and guard.covers and (found := self._sockets.new()):
                guard.covers.also_hidden += found
                guard.use(guard.covers)
            self._upkeep.settle()
            return [self._survey.inotify.fd] if self._survey.inotify else []

    def _wait(self, fds: list[int], milliseconds: int) -> bool:
        poll = select.poll()
        for fd in (self._stop, *fds):
            poll.register(fd, select.POLLIN)
        return bool(poll.poll(milliseconds))
