"""Runs the agent on a worker thread, and brings its events and questions to the caller's.

Tools, subagents and the proxy all ask from threads of their own, and only one thread can own a
terminal. Ctrl-C merely sets a flag, so it never lands in the middle of a write.
"""

import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import NamedTuple

from mantlet.agent.events import Ended, Event
from mantlet.agent.waiting import POLL_SECONDS, Cancelled
from mantlet.policy.decision import Decision
from mantlet.rules.errors import MantletError

STUCK_SECONDS = 3  # If a turn has not stopped by then, another Ctrl-C ends the program.


class Answer(NamedTuple):
    permit: bool
    always: bool = False
    remark: str = ""


class Frontend:
    def show(self, event: Event, agent: str) -> None:
        """`agent` names the subagent that the event came from, or is empty."""

    def ask(self, decision: Decision, rules: list[str]) -> Answer:
        """`rules` is what "always" would save. KeyboardInterrupt refuses and ends the turn."""
        return Answer(False)

    def tick(self) -> None:
        """Called many times a second while a turn runs."""


class Clock:
    """The time that counts towards time-outs. It stands still while the user is asked."""

    def __init__(self) -> None:
        # One value, so that other threads never see half a change.
        self._state: tuple[float, float | None] = (0.0, None)

    def now(self) -> float:
        lost, stopped_at = self._state
        return time.monotonic() - lost if stopped_at is None else stopped_at

    @contextmanager
    def stopped(self) -> Iterator[None]:
        now = self.now()
        self._state = (0.0, now)
        try:
            yield
        finally:
            self._state = (time.monotonic() - now, None)


class Driver:
    def __init__(self) -> None:
        self.clock = Clock()
        self.cancel = threading.Event()
        self.cancel.set()  # Between turns nobody listens, so every question is refused.
        self._inbox: queue.SimpleQueue[Callable[[Frontend], object]] = queue.SimpleQueue()

    def show(self, event: Event, agent: str = "") -> None:
        self._inbox.put(lambda frontend: frontend.show(event, agent))

    def confirm(self, question: Callable[[Frontend], bool]) -> bool:
        """From any thread: put `question` to the user, and wait."""
        cancel = self.cancel
        answer: Future[bool] = Future()

        def put(frontend: Frontend) -> None:
            try:
                with self.clock.stopped():
                    answer.set_result(not cancel.is_set() and question(frontend))
            except KeyboardInterrupt:
                cancel.set()
            except (MantletError, OSError) as error:  # such as a diff that cannot be made
                answer.set_exception(error)

        self._inbox.put(put)
        while not wait([answer], POLL_SECONDS).done:
            if cancel.is_set():
                return False
        return answer.result()

    def run(self, work: Callable[[], Ended], frontend: Frontend, seconds: float) -> Ended:
        cancel = self.cancel = threading.Event()
        deadline, late = self.clock.now() + seconds, False
        ended: Future[Ended] = Future()

        def worker() -> None:
            try:
                ended.set_result(work())
            except BaseException as error:
                ended.set_exception(error)
            self._inbox.put(lambda frontend: None)

        with _cancelling(cancel, ended):
            threading.Thread(target=worker, name="turn", daemon=True).start()
            while not ended.done():
                if self.clock.now() > deadline and not cancel.is_set():
                    late = True
                    cancel.set()
                with suppress(queue.Empty):
                    self._inbox.get(timeout=POLL_SECONDS)(frontend)
                frontend.tick()
        while not self._inbox.empty():
            self._inbox.get()(frontend)
        try:
            return ended.result()
        except Cancelled:
            if late:
                why = f"The turn timed out after {seconds:g} s ([agent] turn_timeout_ms)."
                return Ended("timed_out", error=why)
            return Ended("interrupted", error="Interrupted.")
        except (MantletError, OSError) as error:
            return Ended("error", error=str(error))


@contextmanager
def _cancelling(cancel: threading.Event, ended: Future[Ended]) -> Iterator[None]:
    """Set `cancel` at Ctrl-C, and on the way out."""
    first = 0.0

    def interrupt(*_: object) -> None:
        nonlocal first
        cancel.set()
        first = first or time.monotonic()
        if time.monotonic() - first > STUCK_SECONDS:
            raise KeyboardInterrupt

    main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGINT, interrupt) if main else None
    try:
        yield
    finally:
        cancel.set()
        if main:
            signal.signal(signal.SIGINT, before)
        wait([ended], STUCK_SECONDS)  # so that the sandbox is not closed under a running call
