"""Works through a growing list of tasks, on several cores once that proves worth a fork."""

import gc
import marshal
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TypeVar

from mantlet.sandbox.files.patterns import COMPILING, remaining
from mantlet.sandbox.inside import linux

Task = TypeVar("Task")
Work = Callable[[Task, deque[Task]], list[str]]  # returns results, and may append more tasks

MAX_RESULTS = 100_000
ALONE_SECONDS = 0.008  # a few times the cost of a fork
MIN_TASKS = 48  # enough to share out evenly
MAX_WORKERS = 8
SHARES = 256  # each is claimed by reading its number, one byte, from a pipe


def spread(first: Task, work: Work[Task], keep: int, deadline: float) -> list[str]:
    """All results, or more than MAX_RESULTS. `work` may use the descriptor `keep` alone."""
    tasks, results = deque([first]), list[str]()
    workers = min(len(os.sched_getaffinity(0)), MAX_WORKERS)
    alone_until = time.monotonic() + ALONE_SECONDS
    while tasks and len(results) <= MAX_RESULTS:
        if len(tasks) >= MIN_TASKS and workers > 1 and time.monotonic() > alone_until:
            return results + _together(list(tasks), work, keep, deadline, workers)
        results += work(tasks.popleft(), tasks)
    return results


def _together(
    tasks: list[Task], work: Work[Task], keep: int, deadline: float, workers: int
) -> list[str]:
    def take_shares() -> list[str]:
        results: list[str] = []
        while len(results) <= MAX_RESULTS and (claim := os.read(claims, 1)):
            share = deque(
                tasks[len(tasks) * claim[0] // SHARES : len(tasks) * (claim[0] + 1) // SHARES]
            )
            while share and len(results) <= MAX_RESULTS:
                results += work(share.pop(), share)
        return results

    with ExitStack() as stack:
        claims, offer = os.pipe()
        stack.callback(os.close, claims)
        os.write(offer, bytes(range(SHARES)))
        os.close(offer)
        answers = []
        with suppress(OSError):  # With no process to spare, this one takes every share.
            for _ in range(workers - 1):
                answers.append(_fork(take_shares, [keep, claims], stack))
        results = take_shares()
        for answer in answers:
            results += _collect(answer, deadline)
        return results


def _fork(job: Callable[[], list[str]], keep: list[int], stack: ExitStack) -> int:
    answer, reply = os.pipe()
    stack.callback(os.close, answer)
    try:
        with COMPILING:
            pid = os.fork()
        if pid:
            stack.callback(_end, pid)
            return answer
        try:
            linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
            gc.disable()  # A collected file object would close a number that is in use again.
            # A copy of another thread's pipe would keep its reader from seeing the end.
            kept = sorted([*keep, reply])
            for low, high in zip([-1, *kept], [*kept, 2**31 - 1], strict=True):
                if low + 1 < high:
                    os.closerange(low + 1, high)
            with open(reply, "wb") as pipe:
                pipe.write(marshal.dumps(job()))
        finally:
            os._exit(0)
    finally:
        os.close(reply)


def _collect(answer: int, deadline: float) -> list[str]:
    poll, blocks = select.poll(), []
    poll.register(answer, select.POLLIN)
    while True:
        if poll.poll(min(remaining(deadline), 60) * 1000):
            if not (block := os.read(answer, 1 << 16)):
                break
            blocks.append(block)
    try:
        results: list[str] = marshal.loads(b"".join(blocks))
    except EOFError as error:
        remaining(deadline)
        raise ChildProcessError("A search process ended without an answer") from error
    return results


def _end(pid: int) -> None:
    with suppress(ChildProcessError):  # The host program may reap its children by itself.
        if not os.waitpid(pid, os.WNOHANG)[0]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
