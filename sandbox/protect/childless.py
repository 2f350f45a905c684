"""Starts a program that can itself start no other, whatever a repository's config tells it."""

import _thread
from collections.abc import Callable
from contextlib import suppress

from mantlet.sandbox.inside import linux, seccomp
from mantlet.sandbox.supervise.loop import Task


def start_childless(spawn: Callable[[], int]) -> int:
    """Call `spawn` in a thread of its own, whose filter the new process inherits.

    This is a second wall. Where there is no thread or no filter to be had, the first one stands.
    """
    caller = _thread.get_native_id()
    outcome: list[int | Exception] = []

    def work() -> None:
        if _thread.get_native_id() != caller:  # gevent's threads share the program's own.
            with suppress(OSError):
                linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
                seccomp.install(["childless"])
        try:
            outcome.append(spawn())
        except Exception as error:
            outcome.append(error)

    try:
        task = Task(work)
    except RuntimeError:  # Python 3.12 starts none while it exits.
        return spawn()
    try:
        task.join()
    finally:  # Even after Ctrl-C, the caller must not close what `spawn` is about to pass on.
        task.join()
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]
