"""Limits on the processes and memory of one sandbox.

A watchdog thread looks ten times a second, which is best effort. A delegated cgroup, where there
is one, adds hard bounds. Rlimits would not do: those on address space break the JVM, Node and
sanitizers, and root ignores the one on processes.
"""

from __future__ import annotations

import _thread
import os
import time
from collections.abc import Callable
from contextlib import suppress

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.inside.processes import family
from mantlet.sandbox.supervise.cgroup import Cgroup, delegated
from mantlet.sandbox.supervise.loop import Task

if TYPE_CHECKING:
    from mantlet.policy.config.schema import Limits as Settings

INTERVAL = 0.1  # seconds
THREADS = 4  # for each process, in a cgroup, which counts them alike


def describe() -> str:
    if delegated():
        return "enforced by a delegated cgroup"
    return (
        "best effort, by a watchdog; for hard limits, start mantlet with "
        "`systemd-run --user --scope -p Delegate=yes`"
    )


class Limits:
    """Watches the process `first`, which has not forked yet, and all that will descend from it.

    `on_breach` gets a message and the offender's pid, or 0 if the kernel has ended it.
    """

    def __init__(
        self, settings: Settings, first: int, on_breach: Callable[[str, int], None]
    ) -> None:
        self._processes, self._memory = settings["processes"], settings["memory_mb"] << 20
        if not self._memory:
            self._memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") * 4 // 5
        self._first, self._on_breach = first, on_breach
        self._cgroup = Cgroup.around(first, self._processes * THREADS, self._memory)
        self._checking = _thread.allocate_lock()
        self._stop = _thread.allocate_lock()  # held until it is time to stop
        self._stop.acquire()
        self._task = Task(self._watch)

    def check(self) -> None:
        """Report what the kernel has refused or killed since the last look."""
        with self._checking:
            for event in self._cgroup.new_events() if self._cgroup else []:
                self._on_breach(self._too_large() if event == "memory" else self._too_many(), 0)

    def close(self) -> None:
        """Call this once, when the sandbox's processes have ended."""
        self._stop.release()
        self._task.join()
        with self._checking:
            if self._cgroup:
                self._cgroup.remove()
                self._cgroup = None

    def _watch(self) -> None:
        pause = INTERVAL
        while not self._stop.acquire(timeout=pause):
            start = time.thread_time()
            with suppress(OSError):  # out of descriptors, perhaps; the next look may work
                self._look()
            # On a machine with very many processes, looking must not become the load.
            pause = min(max(INTERVAL, 10 * (time.thread_time() - start)), 5 * INTERVAL)

    def _look(self) -> None:
        # While the whole machine is below a limit, so is the sandbox. That is the usual case.
        with open("/proc/loadavg") as file:
            crowded = int(file.read().split()[3].partition("/")[2]) > self._processes
        full = _kilobytes("/proc/meminfo", ("AnonPages:", "Shmem:")) << 10 > self._memory
        if crowded or full:
            children = family(self._first)
            if len(children) > self._processes:
                self._on_breach(self._too_many(), _most_fertile(self._first, children))
            elif full and (largest := _largest_if_over(list(children), self._memory)):
                self._on_breach(self._too_large(), largest)
        self.check()

    def _too_many(self) -> str:
        return (
            f"The sandbox went over its limit of {self._processes:,} processes, so the command "
            "was ended. To allow more, raise processes under [limits]."
        )

    def _too_large(self) -> str:
        return (
            f"The sandbox went over its memory limit of {self._memory >> 20:,} MB, so the command "
            "was ended. To allow more, raise memory_mb under [limits]."
        )


def _kilobytes(path: str, fields: tuple[str, ...]) -> int:
    with open(path) as file:
        return sum(int(line.split()[1]) for line in file if line.startswith(fields))


def _most_fertile(pid: int, children: dict[int, list[int]]) -> int:
    """The last parent along the largest branch. Unlike its children, it is likely still there."""
    size: dict[int, int] = {}
    for member in reversed(children):
        size[member] = 1 + sum(size[child] for child in children[member])
    while children[pid] and size[largest := max(children[pid], key=size.__getitem__)] > 1:
        pid = largest
    return pid


def _largest_if_over(pids: list[int], limit: int) -> int:
    import psutil

    used = {}
    for pid in pids:
        with suppress(psutil.Error):
            used[pid] = psutil.Process(pid).memory_info().rss
    if sum(used.values()) <= limit:
        return 0
    # Resident sizes count mapped files, and what forks share many times over. This takes longer.
    for pid in used:
        try:
            used[pid] = _kilobytes(f"/proc/{pid}/smaps_rollup", ("Pss_Anon:", "Pss_Shmem:")) << 10
        except PermissionError:
            continue  # A process cannot escape the count by making itself undumpable.
        except OSError:
            used[pid] = 0
    return max(used, key=used.__getitem__) if sum(used.values()) > limit else 0
