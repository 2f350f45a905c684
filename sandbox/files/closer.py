"""Closes replaced files in the background.

The last close of one frees its pages and blocks, and waits for the disk to do so. That can take
longer than all the rest of a write, and no guarantee depends on it.
"""

import os
import time
from contextlib import suppress
from queue import SimpleQueue

from mantlet.sandbox.supervise.loop import Task

MOST_WAITING = 32
_GATHER_S = 0.005  # Waking for each file would take the interpreter from the writer each time.


class Closer:
    def __init__(self) -> None:
        self._waiting: SimpleQueue[int | None] = SimpleQueue()
        self._task = Task(self._serve)

    def take(self, fd: int) -> None:
        if self._waiting.qsize() < MOST_WAITING:
            self._waiting.put(fd)
        else:  # The disk is not keeping up.
            os.close(fd)

    def close(self) -> None:
        self._waiting.put(None)
        self._task.join()

    def _serve(self) -> None:
        while True:
            batch = [self._waiting.get()]
            if batch != [None]:
                time.sleep(_GATHER_S)
            batch += [self._waiting.get() for _ in range(self._waiting.qsize())]
            for fd in batch:
                if fd is None:
                    return
                with suppress(OSError):
                    os.close(fd)
