"""The executor's side of the workers: which is free, which runs whose call."""

from __future__ import annotations

import _thread
import os
from contextlib import suppress

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.inside import processes
from mantlet.sandbox.result import KILLED
from mantlet.sandbox.supervise.loop import Loop, Task

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from mantlet.sandbox.calls.call import Call
    from mantlet.sandbox.start.helper import Helper

# A shell that waits for its script on descriptor 3. That also lifts the limit on one argument.
AWAIT_SCRIPT = 'eval "$(</dev/fd/3)" 3<&-'
_SIGTERM, _SIGCONT = 15, 18
_MOST_IDLE = 4
_SPARES = 2  # With one, a call that follows at once would wait for its shell to load.


class Worker:
    def __init__(self, helper: Helper, read_only: bool, apart: bool, walled: bool) -> None:
        """No other call can look into one that is `apart`. A `walled` one can look into none."""
        self.kind, self.walled = (read_only, apart, walled), walled
        self.wire, self.inner_pid = helper.new_worker(self.kind)
        self.pid = self.wire.sender
        self.bell = os.eventfd(0)  # wakes the thread that waits for its call
        self.lost = False
        self.shell = 0  # the id of the one that it runs, where the supervisor has seen that start

    def is_usable(self) -> bool:
        """Not if a command has killed it or its waiting shell. Stopping them is undone."""
        if self.wire.has_news():
            return False
        processes.send([self.pid, self.shell or self.pid], _SIGCONT)
        return True

    def outcome(self) -> tuple[int, bool]:
        """The shell's exit code, and whether it left processes behind."""
        try:
            message, _ = self.wire.receive()
            self.shell = 0
        except ConnectionError:
            self.lost = True
            return KILLED, False
        if isinstance(message, str):
            raise SandboxError(f"The shell could not start: {message}")
        return message[0], message[1]

    def terminate(self) -> None:
        tree = processes.descendants(self.pid)
        processes.send(tree, _SIGTERM)
        processes.send(tree, _SIGCONT)

    def close(self) -> None:
        self.wire.close()
        os.close(self.bell)


class Spare:
    """A shell started ahead of its call, which hides most of a short command's cost.

    A command that could trace it could go on in it, past its time-out and its sweep. So there are
    spares only while every call is walled.
    """

    def __init__(self, worker: Worker, script: int, stdout: int, stderr: int) -> None:
        self.worker, self.script, self.stdout, self.stderr = worker, script, stdout, stderr
        self.fds = [fd for fd in (script, stdout, stderr) if fd >= 0]

    def close(self) -> None:
        for fd in self.fds:
            os.close(fd)


class Workers:
    def __init__(self, helper: Helper, loop: Loop) -> None:
        self.starting: dict[int, Worker] = {}  # those whose next execve is a call's own shell
        self.calls: dict[int, Call] = {}  # by worker, oldest first, while any process is left
        self.variables: dict[str, str] = {}
        self.notes: list[str] = []  # for the next result
        self._helper, self._loop = helper, loop
        self._idle: list[Worker] = []
        self._spares: dict[bool, list[Spare]] = {False: [], True: []}  # by `read_only`
        self._lingering: set[Worker] = set()
        self._lock = _thread.allocate_lock()
        self._sparing = _thread.allocate_lock()  # held while spares are made or dropped

    def take(self, read_only: bool, apart: bool = False, walled: bool = True) -> Worker:
        kind = read_only, apart, walled
        while True:
            with self._lock:
                worker = next((w for w in self._idle if w.kind == kind), None)
                if worker is None:
                    break
                self._idle.remove(worker)
            if worker.is_usable():
                return worker
            self.end(worker)
        return Worker(self._helper, *kind)

    def start(
        self,
        worker: Worker,
        script: str,
        folder: str,
        fds: Sequence[int],
        variables: dict[str, str] | None = None,
        on_terminal: bool = False,
    ) -> None:
        self.starting[worker.pid] = worker
        worker.wire.send((script, folder, self.variables | (variables or {}), on_terminal), fds)

    def start_shell(self, worker: Worker, folder: str, stdin: int, script: int = -1) -> Spare:
        """Start a shell that reads `script`, or else waits to be written one."""
        source, sink = os.pipe() if script < 0 else (os.dup(script), -1)
        (stdout, out), (stderr, err) = os.pipe(), os.pipe()
        spare = Spare(worker, sink, stdout, stderr)
        try:
            for fd in spare.fds:
                os.set_blocking(fd, False)  # A command can reopen a pipe, and empty or fill it.
            self.start(worker, AWAIT_SCRIPT, folder, [stdin, out, err, source])
        except BaseException:
            spare.close()
            raise
        finally:
            for fd in (source, out, err):
                os.close(fd)
        return spare

    def keep_spares(self, read_only: bool, folder: str, stdin: int) -> None:
        with self._sparing:
            spares = self._spares[read_only]
            busy = [call.worker for call in list(self.calls.values())]
            if not self._lingering and all(worker and worker.walled for worker in busy):
                with suppress(ConnectionError):  # The running call may be killing them.
                    while len(spares) < _SPARES:
                        spares.append(self._new_spare(self.take(read_only), folder, stdin))

    def _new_spare(self, worker: Worker, folder: str, stdin: int) -> Spare:
        try:
            return self.start_shell(worker, folder, stdin)
        except BaseException:
            self.end(worker)
            raise

    def take_spare(self, read_only: bool) -> Spare | None:
        with self._lock:
            spares = self._spares[read_only]
            spare = spares.pop(0) if spares and not self._lingering else None
        if spare and not spare.worker.is_usable():
            self._drop(spare)
            return None
        return spare

    def assign(self, call: Call, worker: Worker | None = None) -> Worker:
        # `lsof`, `fuser` and debuggers must see into what earlier calls left running. A read-only
        # call would borrow their right to write that way.
        walled = call.read_only or not self._lingering
        call.worker = worker = worker or self.take(call.read_only, call.apart, walled)
        self.calls[worker.pid] = call
        if not worker.walled:
            self._drop_spares()
        return worker

    def release(self, call: Call, when_gone: Callable[[], None]) -> None:
        """Take the worker back. If processes stay behind, call `when_gone` after the last."""
        worker = call.worker
        call.stop_asking()
        if worker is None or call.released:
            return
        call.released = True
        if call.exit_code is None or worker.lost or (call.stopped and call.left_children):
            call.left_children = False
            self.end(worker)
            if worker.lost:  # After `kill -9 -1`, the others may be dying and not show it yet.
                self._drop_spares()
                with self._lock:
                    idle, self._idle = self._idle, []
                for other in idle:
                    self.end(other)
        elif call.left_children:
            self._lingering.add(worker)
            self._loop.add(os.dup(worker.wire.fd), lambda _: self._outlasted(worker, when_gone))
        else:
            self.calls.pop(worker.pid, None)
            with self._lock:
                self._idle.append(worker)
                if len(self._idle) > _MOST_IDLE:
                    self._idle.pop(0).close()

    def _outlasted(self, worker: Worker, when_gone: Callable[[], None]) -> bool:
        def finish() -> None:
            # Had the worker been killed, its processes would still be there.
            if call := self.calls.get(worker.pid):
                self.notes += call.notes
            self.end(worker)
            when_gone()

        self._lingering.discard(worker)
        Task(finish)
        return False

    def discard_output(self, fd: int) -> None:
        """A background process would die of SIGPIPE, or stall, if nobody read its pipe."""
        self._loop.add(fd, lambda _: bool(os.read(fd, 1 << 16)))

    def end(self, worker: Worker) -> None:
        """Kill `worker` and its whole tree."""
        try:
            self._helper.end_worker(worker.inner_pid)
        except OSError:
            pass  # The whole sandbox has gone instead.
        finally:
            self.calls.pop(worker.pid, None)
            self.starting.pop(worker.pid, None)
            worker.close()

    def call_of(self, pid: int) -> Call | None:
        calls = self.calls
        return next((calls[p] for p in (pid, *processes.ancestors(pid)) if p in calls), None)

    def call_on_port(self, port: int) -> Call | None:
        """The call that holds the loopback connection from `port`."""
        calls = list(self.calls.items())
        if len(calls) == 1:
            return calls[0][1]
        from mantlet.sandbox.supervise.socket_tables import tcp_sockets

        found = tcp_sockets(port, f"/proc/{self._helper.runner_pid}/net")
        sockets = {f"socket:[{inode}]" for inode in found}
        for worker, call in reversed(calls):
            if any(sockets & processes.open_files(pid) for pid in processes.descendants(worker)):
                return call
        return None

    def note_all(self, sentence: str) -> None:
        calls = list(self.calls.values())
        for call in calls:
            call.note(sentence)
        if not calls and sentence not in self.notes:
            self.notes.append(sentence)

    def take_notes(self) -> list[str]:
        """What happened outside any call that still has a caller."""
        notes, self.notes = self.notes, []
        for worker in list(self._lingering):
            if call := self.calls.get(worker.pid):
                notes, call.notes = notes + call.notes, []
        return notes

    def close(self) -> None:
        """Call this once the sandbox has ended."""
        self._drop_spares()
        for worker in (*self._idle, *self._lingering):
            worker.close()
        self._idle, self._lingering = [], set()

    def _drop_spares(self) -> None:
        with self._sparing:
            with self._lock:
                spares, self._spares = self._spares, {False: [], True: []}
            for spare in (*spares[False], *spares[True]):
                self._drop(spare)

    def _drop(self, spare: Spare) -> None:
        self.end(spare.worker)
        spare.close()
