"""A long-lived command with pipes, such as an MCP server."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

from mantlet.sandbox.calls.stream import as_argument
from mantlet.sandbox.result import KILLED
from mantlet.sandbox.supervise.loop import Task

if TYPE_CHECKING:
    from mantlet.sandbox.calls.call import Call
    from mantlet.sandbox.session import Session


class Process:
    """`stdin`, `stdout` and `stderr` are unbuffered binary files, for the caller to close."""

    def __init__(self, session: Session, call: Call, script: str, env: dict[str, str]) -> None:
        self._session, self._call = session, call
        call.asks, call.is_server = False, True
        try:
            with ExitStack() as given:
                (source, stdin), (stdout, out), (stderr, err) = os.pipe(), os.pipe(), os.pipe()
                self.stdin = open(stdin, "wb", buffering=0)  # noqa: SIM115
                self.stdout = open(stdout, "rb", buffering=0)  # noqa: SIM115
                self.stderr = open(stderr, "rb", buffering=0)  # noqa: SIM115
                for fd in (source, out, err):
                    given.callback(os.close, fd)
                script, more = as_argument(script, given)
                workers = session.workers
                worker = workers.assign(call)
                workers.start(
                    worker, script, session.layout.workspace, [source, out, err, *more], env
                )
        except BaseException:
            session.finish(call)
            raise
        self._task = Task(self._serve)

    @property
    def notes(self) -> list[str]:
        return self._call.notes

    def wait(self, timeout: float | None = None) -> int | None:
        """The exit code, or None if it still runs after `timeout` seconds."""
        if not self._task.join(-1 if timeout is None else timeout):
            return None
        return KILLED if self._call.exit_code is None else self._call.exit_code

    def kill(self) -> None:
        """End it, and all that it started."""
        self._call.stop("now")
        self.wait()

    def _serve(self) -> None:
        try:
            self._call.wait({}, None, None)
        finally:
            self._call.stopped = "now"  # What a server leaves behind goes with it.
            self._session.finish(self._call)
            self._call.gate.log.result(self._call.number, exit_code=self._call.exit_code)
