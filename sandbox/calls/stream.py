"""Runs a command on this process's own input and output, as a shell would.

Where the user sits at a terminal the command gets one of its own, so that job control works and
nothing it does there reaches the user's.
"""

from __future__ import annotations

import _signal
import fcntl
import os
import struct
from contextlib import ExitStack, suppress

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.calls.relay import FOR_HINTS, Relay, as_input, in_foreground, restore_terminal
from mantlet.sandbox.calls.workers import AWAIT_SCRIPT
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.inside import processes
from mantlet.sandbox.inside.linux import in_memory
from mantlet.sandbox.result import FAILED

if TYPE_CHECKING:
    from collections.abc import Callable

    from mantlet.sandbox.calls.call import Call
    from mantlet.sandbox.session import Session

_LONGEST_ARGUMENT = 100_000
_TIOCGWINSZ, _TIOCSWINSZ = 0x5413, 0x5414
_FORWARDED = [getattr(_signal, f"SIG{n}") for n in ("INT", "QUIT", "TERM", "HUP", "WINCH", "TSTP")]
_STRAGGLERS_S = 0.025


def as_argument(script: str, stack: ExitStack) -> tuple[str, list[int]]:
    """What to give `bash -c`, and the descriptor that must follow if the script is too long."""
    if len(text := os.fsencode(script)) <= _LONGEST_ARGUMENT:
        return script, []
    stack.callback(os.close, fd := in_memory(text))
    return AWAIT_SCRIPT, [fd]


class Stream:
    def __init__(self, session: Session, call: Call, cap: int | None) -> None:
        self._session, self._call, self._cap = session, call, cap
        self._stack = ExitStack()
        self._outputs: list[Relay] = []
        self._master: int | None = None

    def run(self, script: str, folder: str, env: dict[str, str], timeout: float | None) -> bytes:
        """Returns enough of the output to explain a failure."""
        session, call = self._session, self._call
        # Where one was closed, its number has gone to a file or socket of this process's own.
        if not all(map(os.get_inheritable, (0, 1, 2))):
            raise SandboxError("Standard input, output or error is closed. Use `run` instead.")
        with self._stack as stack:
            worker = session.workers.assign(call)
            on_terminal = all(map(os.isatty, (0, 1, 2))) and in_foreground()
            self._forward_signals()
            try:
                with ExitStack() as given:
                    script, more = as_argument(script, given)
                    if on_terminal:
                        fds = [self._attach_terminal(given)] * 3
                    else:
                        stdin = stack.enter_context(as_input(0))
                        fds = [session.no_input if stdin is None else stdin, *self._pipes(given)]
                    session.workers.start(worker, script, folder, fds + more, env, on_terminal)
                call.wait({}, timeout, None)
                if call.left_children and not call.stopped:
                    for relay in self._outputs:
                        relay.task.join(_STRAGGLERS_S)
            finally:
                session.release(call)
        for why in filter(None, (relay.failure for relay in self._outputs)):
            call.note(f"The command's output could not be written: {why}.")
            if call.exit_code in (0, 128 + _signal.SIGPIPE):  # It saw a pipe, and not the error.
                call.exit_code = FAILED
        return b"\n".join(relay.seen.shown(FOR_HINTS) for relay in self._outputs)

    def _relay_output(self, source: int, sink: int) -> Relay:
        self._outputs.append(relay := Relay(source, sink, self._cap).start_output())
        self._stack.callback(relay.finish)
        return relay

    def _pipes(self, given: ExitStack) -> list[int]:
        sinks = []
        # One pipe keeps the order of the two streams, where they lead to the same place.
        for fd in (1,) if os.path.samestat(os.fstat(1), os.fstat(2)) else (1, 2):
            source, sink = os.pipe()
            given.callback(os.close, sink)
            sinks.append(sink)
            self._relay_output(source, fd)
        return [sinks[0], sinks[-1]]

    def _attach_terminal(self, given: ExitStack) -> int:
        """Returns the command's end of a new terminal, which is set up like the user's."""
        import termios
        import tty

        master, slave = self._session.open_terminal()
        given.callback(os.close, slave)
        self._stack.callback(os.close, master)
        self._master, self._cap = master, None
        self._stack.callback(setattr, self, "_master", None)
        termios.tcsetattr(slave, termios.TCSAFLUSH, saved := termios.tcgetattr(0))
        self._resize()

        def on_own_terminal(ask: Callable[[], bool]) -> bool:
            # The command can neither read the answer nor draw over the question.
            with keys.pause, screen.pause:
                restore_terminal(saved)
                try:
                    return ask()
                finally:
                    tty.setraw(0, termios.TCSANOW)
                    self._resize(narrower=1)  # A full-screen program then draws itself again.
                    self._resize()

        self._stack.callback(restore_terminal, saved)
        tty.setraw(0, termios.TCSANOW)
        screen = self._relay_output(os.dup(master), 1)
        keys = Relay(0, master).start_input(close_sink=False)
        self._stack.callback(keys.finish)
        self._call.around_question = on_own_terminal
        return slave

    def _resize(self, narrower: int = 0) -> None:
        if self._master is not None:
            rows, columns, *pixels = struct.unpack("4H", fcntl.ioctl(1, _TIOCGWINSZ, bytes(8)))
            size = struct.pack("4H", rows, max(columns - narrower, 0), *pixels)
            fcntl.ioctl(self._master, _TIOCSWINSZ, size)

    def _forward_signals(self) -> None:
        with suppress(ValueError):  # Only the main thread gets signals.
            for number in _FORWARDED:
                if _signal.getsignal(number) != _signal.SIG_IGN:
                    previous = _signal.signal(number, self._forward)
                    self._stack.callback(_signal.signal, number, previous or _signal.SIG_DFL)

    def _forward(self, number: int, _frame: object) -> None:
        """As a terminal does: to the group that the command's shell leads."""
        worker, group = self._call.worker, 0
        if number == _signal.SIGWINCH and self._master is not None:
            self._resize()
            return
        if worker and self._call.exit_code is None and not self._call.released:
            group = processes.first_child(worker.pid)
        with suppress(ProcessLookupError):
            if not group or os.getpgid(group) != group:
                if number not in (_signal.SIGWINCH, _signal.SIGTSTP):
                    raise KeyboardInterrupt  # It has not started, or its last output is stuck.
            elif number == _signal.SIGTSTP:
                os.killpg(group, _signal.SIGSTOP)
                os.kill(os.getpid(), _signal.SIGSTOP)
                os.killpg(group, _signal.SIGCONT)
            else:
                os.killpg(group, number)
