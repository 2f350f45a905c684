"""One command in the sandbox: what it may start and reach, and waiting for its end."""

from __future__ import annotations

import _thread
import os
import select
import time

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.rule import Verdict
from mantlet.sandbox.errors import Denied
from mantlet.sandbox.gate import Gate, overruled

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Protocol

    from mantlet.policy.decision import Decision
    from mantlet.sandbox.calls.workers import Worker

    class Flag(Protocol):
        def is_set(self) -> bool: ...


_GRACE_S = 0.25  # between TERM and KILL
_QUICKEST_PERSON_S = 0.1
_MOST_NOTES = 20
_MOST_ANSWERS = 1000


class Call:
    def __init__(self, gate: Gate, decision: Decision | None, number: int, read_only: bool) -> None:
        """With no `decision`, it is mantlet's own command, and no rule applies."""
        self.gate, self.decision, self.number = gate, decision, number
        self.read_only = read_only  # whether the workspace is, for this call
        self.asks = gate.approve is not None
        self.is_server = False  # whether it was started to live on, with nobody waiting for it
        self.apart = False  # whether other calls are kept from its memory and descriptors
        self.started = time.monotonic()
        self.worker: Worker | None = None
        self.notes: list[str] = []
        self.exit_code: int | None = None
        self.left_children = self.released = False
        self.stopped = ""  # "time-out", "cancel" or "now", if mantlet ended it
        self.around_question: Callable[[Callable[[], bool]], bool] = lambda ask: ask()
        self._answers: dict[tuple[object, ...], bool] = {}
        self._questions: list[Callable[[bool], None]] | None = []
        self._lock = _thread.allocate_lock()

    def note(self, sentence: str) -> None:
        if sentence not in self.notes and len(self.notes) < _MOST_NOTES:
            self.notes.append(sentence)

    def objection(self, argv: list[str], folder: str) -> Decision | None:
        """What the rules have against this program, unless the call was approved for that."""
        if self.decision is None or not (found := self.gate.policy.decide_exec(argv, folder)):
            return None
        approved = [c.rule for c in self.decision.commands if c.verdict is Verdict.ASK]
        return None if found.verdict is Verdict.ASK and found.rule in approved else found

    def overrules(self, objection: Decision, arguments: list[str]) -> bool:
        # A shim and the program behind it are one question.
        return self._admits(objection, (objection.rule, *arguments), "exec")

    def refusal_to_reach(self, host: str, port: int) -> str | None:
        from mantlet.sandbox.network.addresses import authority, is_unlisted_local

        decision = self.gate.policy.decide("Network", subject := authority(host, port))
        allowed = self.gate.policy.hosts(Verdict.ALLOW, "Network")
        if decision.verdict is Verdict.ALLOW and is_unlisted_local(host, port, allowed):
            reason = f"{subject} is on your own network. List it in `allow` under [network]."
            decision = overruled(decision, reason)
        return None if self._admits(decision, (subject,), "network") else decision.reason

    def _admits(self, decision: Decision, key: tuple[object, ...], origin: str) -> bool:
        """Called from the supervisor's threads. The thread that made the call does the asking."""
        done = _thread.allocate_lock()
        done.acquire()

        def settle(may_ask: bool) -> None:
            def admit() -> bool:
                try:
                    self.gate.admit(decision, may_ask=may_ask, origin=origin, parent=self.number)
                except Denied:
                    self.note(decision.reason)
                    return False
                return True

            try:
                if key not in self._answers:
                    self._answers[key] = self.around_question(admit) if may_ask else admit()
            finally:
                done.release()

        key += (decision.verdict,)
        if decision.verdict is not Verdict.ALLOW and len(self._answers) >= _MOST_ANSWERS:
            # A flood of refusals must not fill memory, or push other records out of the log.
            return self._answers.get(key, False)
        with self._lock:
            asking = decision.verdict is Verdict.ASK and self.asks and self._questions is not None
            if asking and self._questions is not None and self.worker:
                self._questions.append(settle)
                os.eventfd_write(self.worker.bell, 1)
        if not asking:
            settle(False)
        done.acquire()
        return self._answers.get(key, False)

    def stop_asking(self) -> None:
        """From now on nobody is there to ask."""
        with self._lock:
            questions, self._questions = self._questions or [], None
        for settle in questions:
            settle(False)

    def stop(self, why: str) -> None:
        """Have `wait` end the command. For other threads."""
        with self._lock:
            if self._questions is not None and self.worker:
                self.stopped = self.stopped or why
                os.eventfd_write(self.worker.bell, 1)

    def wait(
        self, readers: dict[int, Callable[[], bool]], timeout: float | None, cancel: Flag | None
    ) -> None:
        """Return when the shell exits, or when it is time to kill the tree.

        Meanwhile call the reader of each ready descriptor, until it returns False.
        """
        assert self.worker
        worker = self.worker
        poll = select.poll()
        for fd in (*readers, worker.wire.fd, worker.bell):
            poll.register(fd, select.POLLIN)
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while self.exit_code is None or (self.stopped and self.left_children):
            left = deadline - time.monotonic()
            if not self.stopped and (left <= 0 or (cancel and cancel.is_set())):
                self.stopped = "time-out" if left <= 0 else "cancel"
                worker.terminate()
                left, deadline = _GRACE_S, time.monotonic() + _GRACE_S
            elif self.stopped == "now" or left <= 0:
                return
            for fd, _ in poll.poll(min(left, 0.05 if cancel else 3600) * 1000):
                if fd == worker.bell:
                    deadline += self._answer_questions(fd)
                elif fd != worker.wire.fd:
                    if not readers[fd]():
                        poll.unregister(fd)
                elif self.exit_code is None:
                    self.exit_code, self.left_children = worker.outcome()
                else:
                    return  # The children that were left have obeyed TERM too.

    def _answer_questions(self, bell: int) -> float:
        """Returns how long that took, which does not count against the time-out."""
        start = time.monotonic()
        os.eventfd_read(bell)
        while self._questions:
            self._questions.pop(0)(not self.stopped)
        # An approver that answers at once is no person, and a flood of asks must not add up.
        return waited if (waited := time.monotonic() - start) > _QUICKEST_PERSON_S else 0
