"""Runs a command and keeps the head and tail of its output."""

from __future__ import annotations

import fcntl
import os
import select
import struct
import time
from contextlib import ExitStack
from functools import partial

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox import shipped
from mantlet.sandbox.inside.linux import in_memory

if TYPE_CHECKING:
    from mantlet.sandbox.calls.call import Call, Flag
    from mantlet.sandbox.session import Session

_CHUNK = 1 << 16
_COMPOUND = frozenset("\n;&|(){}`#\\")
_FIONREAD = 0x541B
_STRAGGLERS_S = 0.05  # how long `> >(tee log)` and the like get to finish after the shell


def unread(fd: int) -> int:
    """How many bytes wait in a pipe or a terminal."""
    size: int = struct.unpack("i", fcntl.ioctl(fd, _FIONREAD, bytes(4)))[0]
    return size


class Output:
    """One stream. It never holds much more than `cap` bytes, however many pass."""

    def __init__(self, cap: int) -> None:
        self.size = 0
        self.open = True
        self._cap = cap
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self._cap - len(self._head)
        self._head += data[:room]
        self._tail += data[max(room, len(data) - self._cap) :]
        del self._tail[: -self._cap]  # A bytearray drops its front without copying.

    def read_from(self, fd: int, size: int = _CHUNK) -> bool:
        try:
            self.add(data := os.read(fd, size))
        except BlockingIOError:
            return True
        self.open = bool(data)
        return self.open

    def shown(self, room: int) -> bytes:
        """At most `room` bytes, with a line that says how many are left out."""
        whole, room = bytes(self._head + self._tail), min(room, self._cap)
        if self.size <= room:
            return whole
        marker = (
            b"\n[mantlet: %d bytes of output, truncated here by max_output_bytes]\n" % self.size
        )
        half = max((room - len(marker)) // 2, room // 4)
        # No character is cut in two.
        head = (
            whole[:half].decode(errors="ignore").encode()
            if whole[half] & 0xC0 == 0x80
            else whole[:half]
        )
        return head + marker + whole[len(whole) - half :].lstrip(bytes(range(0x80, 0xC0)))


def share(cap: int, stdout: Output, stderr: Output) -> tuple[bytes, bytes]:
    """Both streams within one cap. Each is sure of half, and may use what the other leaves."""
    for_errors = min(stderr.size, max(cap // 2, cap - stdout.size))
    return stdout.shown(cap - for_errors), stderr.shown(for_errors)


def capture(
    session: Session,
    call: Call,
    script: str,
    *,
    cap: int,
    timeout: float | None,
    folder: str | None = None,
    stdin: bytes | int | None = None,
    cancel: Flag | None = None,
) -> tuple[Output, Output]:
    """`stdin` is the input, or a descriptor that holds it."""
    workers, workspace, read_only = session.workers, session.layout.workspace, call.read_only
    # The clock starts now, and the space keeps the shell from dropping final newlines.
    text = os.fsencode("SECONDS=0; " + _unforked(script) + (" " if script.endswith("\n") else ""))
    # Another command can write to a spare shell, and must not get to use an approval that way.
    plain = call.decision is not None and call.decision.verdict == "allow" and not call.apart
    plain &= stdin is None and folder in (None, workspace) and len(text) <= select.PIPE_BUF
    if shell := workers.take_spare(read_only) if plain else None:
        workers.assign(call, shell.worker)
        try:
            os.write(shell.script, text)
        except (BrokenPipeError, BlockingIOError):
            pass  # Another command has meddled with it, which its exit code will show.
        finally:
            os.close(shell.script)
    else:
        with ExitStack() as given:
            given.callback(os.close, source := in_memory(text))
            if isinstance(stdin, bytes):
                stdin = in_memory(stdin)
                given.callback(os.close, stdin)
            worker = workers.assign(call)
            stdin = session.no_input if stdin is None else stdin
            shell = workers.start_shell(worker, folder or workspace, stdin, source)
    outputs = {shell.stdout: Output(cap), shell.stderr: Output(cap)}
    try:
        if plain and session.is_reused():
            workers.keep_spares(read_only, workspace, session.no_input)
        call.wait({fd: partial(out.read_from, fd) for fd, out in outputs.items()}, timeout, cancel)
        if call.left_children and not call.stopped:
            _await_stragglers(outputs)
        for fd, output in outputs.items():
            if output.open and (size := unread(fd)):
                output.read_from(fd, size)
    finally:
        for fd, output in outputs.items():
            if output.open and call.left_children:
                workers.discard_output(fd)
            else:
                os.close(fd)
    return outputs[shell.stdout], outputs[shell.stderr]


def _unforked(script: str) -> str:
    """`bash -c` becomes a lone command instead of forking it. Under `eval` it has to be told to."""
    program = script.partition(" ")[0]
    plain = program.replace("-", "").isalnum() and program not in shipped.SHELL_WORDS
    if plain and _COMPOUND.isdisjoint(script.replace(">&", "")) and "<<" not in script:
        return f"if hash -- {program} 2>&-; then exec -- {script}; else {script}; fi"
    return script


def _await_stragglers(outputs: dict[int, Output]) -> None:
    deadline = time.monotonic() + _STRAGGLERS_S
    while (left := deadline - time.monotonic()) > 0 and any(o.open for o in outputs.values()):
        poll = select.poll()
        for fd, output in outputs.items():
            if output.open:
                poll.register(fd, select.POLLIN)
        for fd, _ in poll.poll(left * 1000):
            outputs[fd].read_from(fd)
