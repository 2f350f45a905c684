"""Finding and ending trees of processes, from /proc."""

from __future__ import annotations

import _signal
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterator

_PARENT, _START_TIME = 1, 19  # in /proc/PID/stat


def _status(pid: int, field: int) -> int:
    """A number from /proc/PID/stat, counted from the state; 0 if the process is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as status:
            return int(status.read(1024).rpartition(b")")[2].split(None, field + 1)[field])
    except (OSError, IndexError):
        return 0


def parent_of(pid: int) -> int:
    return _status(pid, _PARENT)


def first_child(pid: int) -> int:
    children = [child for child in everyone() if parent_of(child) == pid]
    return min(children, key=lambda child: (_status(child, _START_TIME), child), default=0)


def ancestors(pid: int) -> Iterator[int]:
    while pid := parent_of(pid):
        yield pid


def everyone() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def family(root: int, spare: Container[int] = ()) -> dict[int, list[int]]:
    """The children of `root` and of each descendant, parents first, less the trees of `spare`."""
    children: dict[int, list[int]] = {}
    for pid in everyone():
        if pid not in spare:
            children.setdefault(parent_of(pid), []).append(pid)
    found, pids = {}, [root]
    for pid in pids:
        found[pid] = children.pop(pid, [])
        pids += found[pid]
    return found


def descendants(root: int, spare: Container[int] = ()) -> list[int]:
    return list(family(root, spare))[1:]


def send(pids: list[int], signal: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, signal)
        except ProcessLookupError:
            continue


def reap() -> dict[int, int] | None:
    """Collect the children that have ended, with their statuses. None if there were no children."""
    ended: dict[int, int] = {}
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
    except ChildProcessError:
        return ended or None
    return ended


def end_descendants(spare: set[int], patience: float) -> bool:
    """Kill everything below this subreaper but `spare`'s trees. False if time ran out first."""
    deadline = time.monotonic() + patience
    while (ended := reap()) is not None:
        spare.difference_update(ended)
        doomed = descendants(os.getpid(), spare)
        # A process that forks and exits can slip through one scan, but it leaves a zombie here.
        if not doomed and not ended and not (ended := reap()):
            break
        spare.difference_update(ended)
        if time.monotonic() > deadline:
            return False
        send(doomed, _signal.SIGKILL)
        time.sleep(0.001)
    return True


def open_files(pid: int) -> set[str]:
    """What the descriptors of a process lead to, as far as that can be seen."""
    found = set()
    try:
        for entry in os.scandir(f"/proc/{pid}/fd"):
            try:
                found.add(os.readlink(entry.path))
            except FileNotFoundError:  # It has just been closed.
                continue
    except OSError:
        pass
    return found
