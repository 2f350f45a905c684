"""A cgroup (version 2) around one sandbox, made inside the one that was delegated to mantlet."""

from __future__ import annotations

import os
from contextlib import suppress

MOUNT = "/sys/fs/cgroup"
OURSELVES = "mantlet-host"
_EVENTS = {"memory": "oom_kill", "pids": "max"}  # controller: the counter of its refusals


def delegated(child: int = 0) -> str | None:
    """The cgroup of this process, if it is marked as ours to divide and holds no stranger."""
    with suppress(OSError):
        own = _read("/proc/self", "cgroup").rpartition("0::")[2].strip()
        folder = MOUNT + own.removesuffix(f"/{OURSELVES}")
        marked = any(name.endswith(".delegate") for name in os.listxattr(folder))
        if (
            marked
            and os.access(folder, os.W_OK)
            and _EVENTS.keys() <= set(_read(folder, "cgroup.controllers").split())
            and set(map(int, _read(folder, "cgroup.procs").split())) <= {os.getpid(), child}
        ):
            return folder
    return None


class Cgroup:
    def __init__(self, folder: str) -> None:
        self._folder, self._counts = folder, dict.fromkeys(_EVENTS, 0)

    @classmethod
    def around(cls, pid: int, tasks: int, memory: int) -> Cgroup | None:
        if not (parent := delegated(pid)):
            return None
        cgroup = cls(f"{parent}/mantlet-{pid}")
        try:
            os.makedirs(cgroup._folder, exist_ok=True)
            _write(cgroup._folder, "cgroup.procs", pid)
            if not _EVENTS.keys() <= set(_read(parent, "cgroup.subtree_control").split()):
                # The kernel lets a cgroup limit its children only while it holds no process.
                os.makedirs(f"{parent}/{OURSELVES}", exist_ok=True)
                _write(f"{parent}/{OURSELVES}", "cgroup.procs", os.getpid())
                _write(parent, "cgroup.subtree_control", "+memory +pids")
            _write(cgroup._folder, "pids.max", tasks)
            _write(cgroup._folder, "memory.max", memory)
            with suppress(FileNotFoundError):  # absent where swap is not accounted
                _write(cgroup._folder, "memory.swap.max", 0)
        except OSError:  # Leave all as it was. The watchdog remains.
            for member, folder in (pid, cgroup._folder), (os.getpid(), f"{parent}/{OURSELVES}"):
                with suppress(OSError):
                    _write(parent, "cgroup.procs", member)
                with suppress(OSError):
                    os.rmdir(folder)
            return None
        return cgroup

    def new_events(self) -> list[str]:
        """The controllers that have refused or killed something since the last call."""
        before, self._counts = self._counts, {}
        for controller, counter in _EVENTS.items():
            words = _read(self._folder, f"{controller}.events").split()
            self._counts[controller] = int(words[words.index(counter) + 1])
        return [
            controller for controller in _EVENTS if self._counts[controller] > before[controller]
        ]

    def remove(self) -> None:
        with suppress(OSError):  # If a process is still dying, it goes with the delegated cgroup.
            os.rmdir(self._folder)


def _read(folder: str, name: str) -> str:
    with open(f"{folder}/{name}") as file:
        return file.read()


def _write(folder: str, name: str, value: int | str) -> None:
    with open(f"{folder}/{name}", "r+b", buffering=0) as file:
        file.write(str(value).encode())
