"""Carries bytes between this process's standard streams and a command.

A command never gets a descriptor of one of the host's files or sockets, through which it could
reopen or change them: only pipes and terminals.
"""

from __future__ import annotations

import _thread
import fcntl
import os
import select
import stat
from contextlib import ExitStack, contextmanager, suppress

from mantlet.rules.lite import TYPE_CHECKING, Any
from mantlet.sandbox.calls.capture import Output, unread
from mantlet.sandbox.supervise.loop import Task

if TYPE_CHECKING:
    from collections.abc import Iterator

_CHUNK, _WIDE_PIPE = 1 << 16, 1 << 20
_F_SETPIPE_SZ = 1031
FOR_HINTS = 4096  # bytes of output, to explain a failure
_HEAD_SHARE = 8  # Under a cap, an eighth is passed on at once. `Output.shown` keeps at least that.


class Relay:
    """Copies in a thread of its own, so that a slow reader delays no time-out."""

    def __init__(self, source: int, sink: int, cap: int | None = None) -> None:
        """With a `cap`, output past the first part waits for the end, and is cut to fit."""
        self.seen = Output(cap or FOR_HINTS)
        self.pause = _thread.allocate_lock()
        self.unsent = 0
        self.failure = ""  # why output was lost, other than by its reader leaving
        self._source, self._sink, self._cap = source, sink, cap
        self._head = cap // _HEAD_SHARE if cap else 0
        self._stop = os.eventfd(0)

    def start_output(self) -> Relay:
        os.set_blocking(self._source, False)  # The command can empty the pipe after the poll.
        self.task = Task(self._copy_output)
        return self

    def start_input(self, close_sink: bool) -> Relay:
        self.task = Task(lambda: self._copy_input(close_sink))
        return self

    def finish(self) -> None:
        os.eventfd_write(self._stop, 1)
        self.task.join()
        os.close(self._stop)

    def _copy_output(self) -> None:
        """Until told to stop, then what is waiting. A closed sink is the command's SIGPIPE."""
        with suppress(OSError):  # also from a terminal whose other end has closed
            while self._ready(self._source, select.POLLIN):
                with suppress(BlockingIOError):
                    if not self._pass(_WIDE_PIPE // 4):
                        break
            left = max(unread(self._source), _CHUNK)
            while left > 0 and (size := self._pass(left)):
                left -= size
        os.close(self._source)
        if self._cap:
            with suppress(OSError):
                self._write(self.seen.shown(self._cap)[self._head :])

    def _copy_input(self, close_sink: bool) -> None:
        with suppress(OSError):
            while self._ready(self._source, select.POLLIN):
                with self.pause:
                    if not select.select([self._source], [], [], 0)[0]:
                        continue  # A question has taken the keys.
                    data = os.read(self._source, _CHUNK)
                if not data:
                    break
                self.unsent = len(data)
                while self.unsent and self._ready(self._sink, select.POLLOUT):
                    with suppress(BlockingIOError):
                        self.unsent -= os.write(self._sink, data[-self.unsent :])
        if close_sink:
            os.close(self._sink)

    def _ready(self, fd: int, events: int) -> bool:
        poll = select.poll()
        poll.register(fd, events)
        poll.register(self._stop, select.POLLIN)
        return all(ready != self._stop for ready, _ in poll.poll())

    def _pass(self, size: int) -> int:
        data = os.read(self._source, size)
        if len(data) == _CHUNK:  # A full pipe. In a wider one, the command waits for us less often.
            with suppress(OSError):
                fcntl.fcntl(self._source, _F_SETPIPE_SZ, _WIDE_PIPE)
        with self.pause:
            self._write(data[: max(self._head - self.seen.size, 0)] if self._cap else data)
        self.seen.add(data)
        return len(data)

    def _write(self, data: bytes) -> None:
        view = memoryview(data)
        while view:
            try:
                view = view[os.write(self._sink, view) :]
            except BlockingIOError:
                select.select([], [self._sink], [])
            except OSError as error:
                self.failure = "" if isinstance(error, ConnectionError) else str(error.strerror)
                raise


def in_foreground(terminal: int = 0) -> bool:
    """A job in the background must leave the keys, and the terminal's settings, to the shell."""
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:  # It is not this session's terminal, so no job control applies.
        return True


def restore_terminal(settings: list[Any]) -> None:
    import termios

    with suppress(termios.error):  # It may have hung up.
        termios.tcsetattr(0, termios.TCSADRAIN, settings)


@contextmanager
def as_input(fd: int) -> Iterator[int | None]:
    """A descriptor through which a command can read what `fd` holds; None if that is nothing.

    Of a file or a pipe, what the command does not read is left for the next reader.
    """
    status = os.fstat(fd)
    # Relaying a terminal would take keys from a pager further down the pipeline.
    if stat.S_ISFIFO(status.st_mode) or (os.isatty(fd) and in_foreground(fd)):
        try:
            yield fd
        finally:
            if os.fstat(fd).st_mode != status.st_mode:
                os.fchmod(fd, stat.S_IMODE(status.st_mode))
    elif os.isatty(fd) or os.path.samestat(status, os.stat(os.devnull)):
        yield None
    else:
        with ExitStack() as stack:
            source, sink = os.pipe()
            stack.callback(os.close, source)
            os.set_blocking(sink, False)
            relay = Relay(fd, sink).start_input(close_sink=True)
            try:
                yield source
            finally:
                relay.finish()
                if stat.S_ISREG(status.st_mode):
                    back = min(unread(source) + relay.unsent, os.lseek(fd, 0, os.SEEK_CUR))
                    os.lseek(fd, -back, os.SEEK_CUR)
