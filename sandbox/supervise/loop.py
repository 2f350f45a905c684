"""One thread that serves every descriptor on which a sandbox can wait."""

import _thread
import os
import select
from collections.abc import Callable


class Task:
    """A thread that can be waited for. `threading` is slow to import."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._running = _thread.allocate_lock()
        self._running.acquire()
        _thread.start_new_thread(self._run, (work,))

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
        finally:
            self._running.release()

    @property
    def done(self) -> bool:
        return not self._running.locked()

    def join(self, timeout: float = -1) -> bool:
        if joined := self._running.acquire(timeout=timeout):
            self._running.release()
        return joined


class Loop:
    """Owns the descriptors given to it. A handler must not block; it returns False when done."""

    def __init__(self) -> None:
        self._poll = select.epoll()
        self._stop = os.eventfd(0)
        self._poll.register(self._stop, select.EPOLLIN)
        self._handlers: dict[int, Callable[[int], bool]] = {}
        self._task = Task(self._serve)

    def add(self, fd: int, handler: Callable[[int], bool]) -> None:
        self._handlers[fd] = handler
        self._poll.register(fd, select.EPOLLIN)

    def close(self) -> None:
        os.eventfd_write(self._stop, 1)
        self._task.join()
        self._poll.close()
        for fd in (self._stop, *self._handlers):
            os.close(fd)

    def _serve(self) -> None:
        while True:
            for fd, events in self._poll.poll():
                if fd == self._stop:
                    return
                try:
                    wanted = self._handlers[fd](events)
                except Exception:  # out of descriptors or threads, say; the sandbox still waits
                    select.select([], [], [], 0.01)
                    continue
                if not wanted:
                    self._poll.unregister(fd)
                    del self._handlers[fd]
                    os.close(fd)
