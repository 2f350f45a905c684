"""The executor's handle on the helper processes of one sandbox."""

from __future__ import annotations

import _signal
import _socket
import _thread
import fcntl
import os
import select
import sys

from mantlet.sandbox.inside.wire import Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from mantlet.sandbox.start.plan import Plan

# The package's folder is on the path only for the first import, since it may be a workspace.
_START = (
    "import sys; sys.path.append(sys.argv[1]); import mantlet; sys.path.pop();"
    "from {} import main; main(*sys.argv[2:])"
)
# Without a PID namespace a command can stop the runner. The keeper then ends the whole sandbox.
_PATIENCE_S = 5
_WIRE = 3  # where the keeper looks for it
_early: list[Helper] = []


def launch_early() -> None:
    """Let the helper's interpreter start while this one is still importing."""
    if sys.platform == "linux":
        _early.append(Helper(namespaces=True, early=True))


def launch(namespaces: bool) -> Helper:
    return _early.pop() if namespaces and _early else Helper(namespaces)


def fresh_python(module: str, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command and the variables that call `main` of one of our modules, in isolation."""
    package = os.path.dirname(os.path.dirname(sys.modules["mantlet"].__file__ or ""))
    # Both sides must turn paths into the same bytes.
    options = ["-I", "-S", "-X", "utf8=1" if sys.getfilesystemencoding() == "utf-8" else "utf8=0"]
    code = ["-c", _START.format(module), os.path.abspath(package), *arguments]
    variables = {n: os.environ[n] for n in ("LANG", "LC_ALL", "LC_CTYPE") if n in os.environ}
    # A relocated interpreter needs its own libraries. The host's value could name the workspace.
    if "LD_LIBRARY_PATH" in os.environ:
        variables["LD_LIBRARY_PATH"] = f"{sys.base_prefix}/lib"
    return [os.path.realpath(sys.executable), *options, *code], variables


class Helper:
    """A lost helper raises ConnectionError, and a failed step OSError."""

    def __init__(self, namespaces: bool, early: bool = False) -> None:
        self._lock = _thread.allocate_lock()
        self._keeper, theirs = Wire.pair()
        self._stopped = self._closed = False
        self._runner: Wire | None = None
        self._forked: list[Wire] = []
        self.runner_pid = 0
        self.root_only: list[str] = []
        wishes = ["namespaces"] if namespaces else []
        # The search takes milliseconds, so it falls to the side that would otherwise be waiting.
        self._searches_here = os.geteuid() == 0 and not early
        if os.geteuid() == 0 and early:
            wishes.append("root-only")
        command, variables = fresh_python("mantlet.sandbox.inside.keeper", *wishes)
        # Duplicating a descriptor onto itself would leave it to be closed at exec.
        moved = fcntl.fcntl(theirs, fcntl.F_DUPFD_CLOEXEC, _WIRE + 1)
        try:
            self.pid = os.posix_spawn(
                command[0],
                command,
                variables,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, moved, _WIRE),
                    *((os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1, 2)),
                ],
            )
        finally:
            os.close(moved)
            os.close(theirs)

    def greet(self, namespaces: bool) -> tuple[str, int]:
        """Why there are no namespaces, if there are none; and Landlock's version."""
        if self._searches_here:
            from mantlet.sandbox.inside.root_only import root_only_files

            self.root_only = root_only_files()
        (refusal, landlock, found), _ = self._keeper.receive()
        self.root_only += found
        if namespaces and not refusal:
            try:
                self._map_users()
            except OSError as error:
                refusal = f"mapping users: {error.strerror}"
        return refusal, landlock

    def build(self, plan: Plan, journal: int, meanwhile: Callable[[], object]) -> int | None:
        """Have the plan applied. Returns the descriptor of supervised calls, if there is one."""
        from mantlet.sandbox.inside.linux import call  # It would delay an early launch.

        self._runner, theirs = Wire.pair()
        alive = call("pidfd_open", os.getpid(), 0)
        try:
            self._keeper.send(plan, [theirs, alive, journal])
        finally:
            os.close(theirs)
            os.close(alive)
        meanwhile()
        answer, fds = self._runner.receive()
        if answer != "confined":
            raise OSError(*answer)
        self.runner_pid = self._runner.sender
        self._runner.socket.settimeout(_PATIENCE_S)
        return fds[0] if fds else None

    def ask(self, request: str, argument: object) -> tuple[Any, list[int]]:
        answer, fds = self._exchange(self._keeper, (request, argument))
        if isinstance(answer, str):
            raise OSError(answer)
        return answer, fds

    def fork_ahead(self) -> None:
        """Have the first worker forked now, while this process has other things to do."""
        self._forked.append(self._fork())

    def new_worker(self, kind: tuple[bool, bool, bool]) -> tuple[Wire, int]:
        """The way to talk to it, and its id in the sandbox. `Worker` explains `kind`."""
        with self._lock:
            wire = self._forked.pop() if self._forked else self._fork()
        try:
            wire.socket.settimeout(_PATIENCE_S)
            wire.send(kind)
            inner_pid, _ = wire.receive()
        except BaseException:
            wire.close()
            self.stop()
            raise
        wire.socket.settimeout(None)
        return wire, inner_pid

    def end_worker(self, pid: int) -> None:
        """Kill a worker, by its id in the sandbox, and all that it started."""
        assert self._runner
        self._wake_runner()
        self._exchange(self._runner, ("end", pid))

    @property
    def alive(self) -> bool:
        return not self._stopped and not self._hung_up(0)

    def stop(self) -> None:
        """Returns once every process of the sandbox has ended."""
        if not self._stopped:
            self._stopped = True
            # A forked copy of this process may hold the socket too, so closing it is not enough.
            self._keeper.socket.shutdown(_socket.SHUT_WR)
        self._hung_up(-1)

    def close(self) -> None:
        if self._closed:
            return
        self.stop()
        with self._lock:
            self._closed = True
            for wire in filter(None, (self._keeper, self._runner, *self._forked)):
                wire.close()
            self._forked.clear()
        try:
            os.waitpid(self.pid, 0)
        except ChildProcessError:  # SIGCHLD is ignored, so the wait has happened all the same.
            return

    def _fork(self) -> Wire:
        assert self._runner
        self._wake_runner()
        wire, theirs = Wire.pair()
        try:
            self._runner.send(("fork", None), [theirs])
        except BaseException:
            wire.close()
            self.stop()
            raise
        finally:
            os.close(theirs)
        return wire

    def _wake_runner(self) -> None:
        if self.alive:
            os.kill(self.runner_pid, _signal.SIGCONT)

    def _hung_up(self, milliseconds: int) -> bool:
        poll = select.poll()
        poll.register(self._keeper.fd, select.POLLRDHUP)
        return self._closed or bool(poll.poll(milliseconds))

    def _exchange(self, wire: Wire, request: object) -> tuple[Any, list[int]]:
        with self._lock:
            try:
                wire.send(request)
                return wire.receive()
            except BaseException:
                self.stop()  # The answer would be taken for that to the next request.
                raise

    def _map_users(self) -> None:
        """Everyone keeps their id. Root takes all that it has, so that it can still chown."""
        for kind, own in ("uid", os.geteuid()), ("gid", os.getegid()):
            ranges = f"{own} {own} 1"
            if os.geteuid() == 0:
                with open(f"/proc/self/{kind}_map") as file:
                    rows = [line.split() for line in file]
                ranges = "\n".join(f"{first} {first} {count}" for first, _, count in rows)
            if kind == "gid":
                self._write("setgroups", "deny")
            try:
                self._write(f"{kind}_map", ranges)
            except PermissionError:  # Root in a container may lack the right to.
                self._write(f"{kind}_map", f"{own} {own} 1")

    def _write(self, name: str, text: str) -> None:
        with open(f"/proc/{self.pid}/{name}", "wb", buffering=0) as file:
            file.write(text.encode())
