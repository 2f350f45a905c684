"""Stands in for missing namespaces, by answering the calls that Landlock cannot judge.

Letting a call proceed is safe only if the verdict rests on registers alone, or if Landlock judges
the call anyway. Everything else is carried out here, on what was checked.
"""

from __future__ import annotations

import errno
import os

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.inside.processes import ancestors, descendants, everyone, send
from mantlet.sandbox.supervise.file_broker import FileBroker
from mantlet.sandbox.supervise.socket_broker import SocketBroker

if TYPE_CHECKING:
    from collections.abc import Callable

    from mantlet.sandbox.supervise.notice import Notice

# The argument that names a process, where it is not the first.
_TARGET = {"setpriority": 1, "ioprio_set": 1, "fcntl": 2}


class Broker:
    def __init__(self, runner: int, writable: list[str], shm: str, ports: set[int]) -> None:
        self._runner = runner
        self._sockets = SocketBroker(runner, writable, ports)
        self.serves = self._sockets.serves
        self._handlers: dict[str, Callable[[Notice], None]] = {
            **FileBroker(writable, shm).handlers(),
            **self._sockets.handlers(),
        }

    def handle(self, notice: Notice) -> None:
        self._handlers.get(notice.name, self._aim_at_process)(notice)

    def close(self) -> None:
        self._sockets.close()

    def _aim_at_process(self, notice: Notice) -> None:
        """Signals and scheduling reach the sandbox's own processes, and groups of them."""
        target = notice.number(_TARGET.get(notice.name, 0))
        if target == -1 and notice.name == "kill":
            send([pid for pid in descendants(self._runner) if pid != notice.pid], notice.number(1))
            notice.answer()
            return
        pids = _aimed_at(target)
        if target and not any(os.path.exists(f"/proc/{pid}") for pid in pids):
            notice.answer(errno.ESRCH)
        elif all(self._runner in ancestors(pid) for pid in pids):
            notice.proceed()
        else:
            notice.answer(errno.EPERM)


def _aimed_at(target: int) -> list[int]:
    """A positive number is a process, and a negative one a group."""
    if target == 0:
        return []  # The caller or its group. A call's shell leads a session of its own.
    return [target] if target > 0 else [pid for pid in everyone() if _group(pid) == -target]


def _group(pid: int) -> int:
    try:
        return os.getpgid(pid)
    except ProcessLookupError:
        return 0
