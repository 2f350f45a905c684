"""Works through a growing list of tasks, on several cores once that proves worth a helper.

A helper is a fresh interpreter: a fork of a program with threads could inherit a held lock. This
process works on while the helpers start, and itself does whatever they leave undone.
"""

import marshal
import os
import select
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import TypeVar

from mantlet.sandbox.files.patterns import remaining

Task = TypeVar("Task")
Work = Callable[[Task, deque[Task]], list[str]]  # returns results, and may append more tasks

MAX_RESULTS = 100_000
ALONE_SECONDS = 0.008  # A shorter search would be over before a helper has started.
MIN_TASKS = 48  # enough to share out evenly
MAX_WORKERS = 8
SHARES = 256  # each is claimed by reading its number, one byte, from a pipe


def spread(tasks: deque[Task], work: Work[Task], keep: int, deadline: float) -> list[str]:
    """All results, or more than MAX_RESULTS.

    `work` and the tasks are pickled, and may use the descriptor `keep` alone.
    """
    results: list[str] = []
    helpers = min(len(os.sched_getaffinity(0)), MAX_WORKERS) - 1
    alone_until = time.monotonic() + ALONE_SECONDS
    while tasks and len(results) <= MAX_RESULTS:
        if helpers and len(tasks) >= MIN_TASKS and time.monotonic() > alone_until:
            return results + _together(list(tasks), work, keep, deadline, helpers)
        results += work(tasks.popleft(), tasks)
    return results


def _together(
    tasks: list[Task], work: Work[Task], keep: int, deadline: float, helpers: int
) -> list[str]:
    with ExitStack() as stack:
        claims, offer = os.pipe()
        stack.callback(os.close, claims)
        os.write(offer, bytes(range(SHARES)))
        os.close(offer)
        # With no process to spare, or tasks too intricate to pickle, this one takes every share.
        answers: list[int] = []
        with suppress(OSError, RuntimeError):
            answers += _start(helpers, (tasks, work, claims), [keep, claims], stack)
        done = _take(tasks, work, _claimed(claims))
        for answer in answers:
            done |= _collect(answer, deadline)
    # A helper that fails returns nothing. If the cause lies in the work, it is raised here.
    if sum(map(len, done.values())) <= MAX_RESULTS:
        done |= _take(tasks, work, (share for share in range(SHARES) if share not in done))
    return [result for share in sorted(done) for result in done[share]]


def _claimed(claims: int) -> Iterator[int]:
    while claim := os.read(claims, 1):
        yield claim[0]


def _take(tasks: list[Task], work: Work[Task], shares: Iterator[int]) -> dict[int, list[str]]:
    done: dict[int, list[str]] = {}
    room = MAX_RESULTS
    for share in shares:
        pending = deque(tasks[len(tasks) * share // SHARES : len(tasks) * (share + 1) // SHARES])
        results = done.setdefault(share, [])
        while pending and len(results) <= room:
            results += work(pending.pop(), pending)
        if (room := room - len(results)) < 0:
            break
    return done


def _start(helpers: int, job: object, keep: list[int], stack: ExitStack) -> Iterator[int]:
    """Yields the pipe on which each answers."""
    import pickle
    import subprocess

    from mantlet.sandbox.inside.linux import in_memory
    from mantlet.sandbox.start.helper import fresh_python
    from mantlet.sandbox.start.own_code import safe_path

    command, variables = fresh_python(__name__, *safe_path())
    with open(in_memory(pickle.dumps((os.getpid(), job))), "rb") as file:
        for _ in range(helpers):
            helper = subprocess.Popen(
                command,
                stdin=file,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=keep,
                env=variables,
            )
            stack.enter_context(helper)
            stack.callback(helper.kill)
            assert helper.stdout
            yield helper.stdout.fileno()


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
    """A helper reads its job from standard input. It writes one byte before its first claim."""
    import pickle

    sys.path += libraries
    parent, (tasks, work, claims) = pickle.loads(os.pread(0, os.fstat(0).st_size, 0))
    os.write(1, b".")
    shares = (share for share in _claimed(claims) if os.getppid() == parent)
    with open(1, "wb") as pipe:
        pipe.write(marshal.dumps(_take(tasks, work, shares)))
