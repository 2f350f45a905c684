"""Proof, from the scheduler's counters, that the sandbox's processes have not run at all."""

from __future__ import annotations

import os

from mantlet.sandbox.inside import processes

_TRIES = 3
_ASLEEP = (b"S", b"T", b"Z")  # sleeping, stopped or ended


class Rest:
    """The trees under `roots`, as they are now. None of them can grow unless a member runs."""

    def __init__(self, roots: set[int]) -> None:
        self._roots = roots
        self._pids: list[int] = []
        self._counters = None
        for _ in range(_TRIES):
            everyone = processes.everyone()
            self._pids = [pid for root in roots for pid in (root, *processes.descendants(root))]
            counters = _counters(self._pids)
            # Otherwise one that keeps forking and exiting could have slipped through the search.
            if processes.everyone() == everyone:
                self._counters = counters
                break

    def lasts(self, roots: set[int]) -> bool:
        known = self._counters
        return known is not None and roots == self._roots and known == _counters(self._pids)


def _counters(pids: list[int]) -> dict[str, bytes] | None:
    """Each thread's time on a processor and number of turns. None unless all are asleep."""
    found = {}
    try:
        for thread in (entry.path for pid in pids for entry in os.scandir(f"/proc/{pid}/task")):
            found[thread] = counters = _read(f"{thread}/schedstat")
            _, _, after_name = _read(f"{thread}/stat").rpartition(b") ")
            is_counted = not counters.endswith(b" 0\n")
            if not (is_counted and after_name.startswith(_ASLEEP)):
                return None
    except OSError:
        return None
    return found


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(1024)
