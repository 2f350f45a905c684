"""Works through a growing list of tasks, on several cores once that proves worth a helper.

This process works on while the helpers start, and itself does whatever they leave undone.
"""

from __future__ import annotations

import marshal
import os
import select
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Protocol, TypeVar

from mantlet.sandbox.files.patterns import remaining
from mantlet.sandbox.inside.wire import Wire

if TYPE_CHECKING:
    from mantlet.sandbox.files.searchers import Searchers

Task = TypeVar("Task")

MAX_RESULTS = 100_000
ALONE_SECONDS = 0.008  # A shorter search would be over before a helper has started.
IDLE_SECONDS = 120  # After that a helper ends, and gives its memory back.
MIN_TASKS = 48  # enough to share out evenly
MAX_WORKERS = 8
SHARES = 256  # each is claimed by reading its number, one byte, from a pipe


class Job(Protocol[Task]):
    """It is pickled, as are its tasks."""

    root: int  # the one descriptor that it may use
    deadline: float

    def work(self, task: Task, tasks: deque[Task]) -> list[str]:
        """Returns results, and may append more tasks."""


def spread(job: Job[Task], tasks: deque[Task], searchers: Callable[[], Searchers]) -> list[str]:
    """All results, or more than MAX_RESULTS."""
    results: list[str] = []
    helpers = min(len(os.sched_getaffinity(0)), MAX_WORKERS) - 1
    alone_until = time.monotonic() + ALONE_SECONDS
    while tasks and len(results) <= MAX_RESULTS:
        if helpers and len(tasks) >= MIN_TASKS and time.monotonic() > alone_until:
            with searchers().lent(helpers) as wires:
                return results + _together(job, list(tasks), wires)
        results += job.work(tasks.popleft(), tasks)
    return results


def _together(job: Job[Task], tasks: list[Task], wires: list[Wire]) -> list[str]:
    with ExitStack() as stack:
        claims, offer = os.pipe()
        stack.callback(os.close, claims)
        os.write(offer, bytes(range(SHARES)))
        os.close(offer)
        # With no helper, or tasks too intricate to pickle, this process takes every share.
        answers: list[int] = []
        with suppress(OSError, RuntimeError):
            answers += _hand_out(job, tasks, claims, wires, stack)
        done = _take(job, tasks, _claimed(claims))
        for answer in answers:
            done |= _collect(answer, job.deadline)
    # A helper that fails returns nothing. If the cause lies in the work, it is raised here.
    if sum(map(len, done.values())) <= MAX_RESULTS:
        done |= _take(job, tasks, (share for share in range(SHARES) if share not in done))
    return [result for share in sorted(done) for result in done[share]]


def _claimed(claims: int) -> Iterator[int]:
    while claim := os.read(claims, 1):
        yield claim[0]


def _take(job: Job[Task], tasks: list[Task], shares: Iterator[int]) -> dict[int, list[str]]:
    done: dict[int, list[str]] = {}
    room = MAX_RESULTS
    for share in shares:
        pending = deque(tasks[len(tasks) * share // SHARES : len(tasks) * (share + 1) // SHARES])
        results = done.setdefault(share, [])
        while pending and len(results) <= room:
            results += job.work(pending.pop(), pending)
        if (room := room - len(results)) < 0:
            break
    return done


def _hand_out(
    job: Job[Task], tasks: list[Task], claims: int, wires: list[Wire], stack: ExitStack
) -> Iterator[int]:
    """Yields the pipe on which each helper answers."""
    import pickle

    from mantlet.sandbox.inside.linux import in_memory

    # In a file, as a helper that is still starting would hold a long message up.
    stack.callback(os.close, order := in_memory(pickle.dumps((job, tasks))))
    for wire in wires:
        answer, theirs = os.pipe()
        stack.callback(os.close, answer)
        try:
            wire.send(os.getpid(), [order, job.root, claims, theirs])
        finally:
            os.close(theirs)
        yield answer


def _collect(answer: int, deadline: float) -> dict[int, list[str]]:
    poll, blocks = select.poll(), []
    poll.register(answer, select.POLLIN)
    if not poll.poll(0):
        return {}  # It is still starting, and so has claimed nothing.
    while True:
        if poll.poll(min(remaining(deadline), 60) * 1000):
            if not (block := os.read(answer, 1 << 16)):
                break
            blocks.append(block)
    try:
        done: dict[int, list[str]] = marshal.loads(b"".join(blocks)[1:])
    except EOFError:
        return {}
    return done


def main(*libraries: str) -> None:
    """A helper, whose standard input is its wire. Any other error ends it."""
    sys.path += libraries
    wire = Wire(0)
    while select.select([0], [], [], IDLE_SECONDS)[0]:
        parent, fds = wire.receive()
        with suppress(BrokenPipeError):  # That search is over.
            _help(parent, *fds)
        for fd in fds:
            os.close(fd)


def _help(parent: int, order: int, root: int, claims: int, answer: int) -> None:
    import pickle

    job, tasks = pickle.loads(os.pread(order, os.fstat(order).st_size, 0))
    job.root = root
    os.write(answer, b".")  # before the first claim
    shares = (share for share in _claimed(claims) if os.getppid() == parent)
    with open(answer, "wb", closefd=False) as pipe:
        pipe.write(marshal.dumps(_take(job, tasks, shares)))
