"""The keeper makes the namespaces, starts the runner, and outlasts everything in the sandbox.

It keeps the right to mount, so it stays outside the commands' PID namespace and Landlock domain.
"""

from __future__ import annotations

import _signal
import _socket
import os
import select

from mantlet.sandbox.inside import landlock, linux, mounts, processes
from mantlet.sandbox.inside.runner import Runner
from mantlet.sandbox.inside.wire import Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from mantlet.sandbox.start.plan import Plan

_WIRE = 3
_NAMESPACES = linux.CLONE_NEWUSER | linux.CLONE_NEWNS | linux.CLONE_NEWNET | linux.CLONE_NEWIPC


def main(*wishes: str) -> None:
    """The wishes are "namespaces", and "root-only" for the list of such files."""
    os.setsid()  # away from the user's terminal, and its signals
    _close_inherited()
    os.chdir("/")
    os.umask(0o022)
    for number in (_signal.SIGINT, _signal.SIGCHLD):
        _signal.signal(number, _signal.SIG_DFL)
    linux.rename_process(b"mantlet-sandbox")
    wire = Wire(_WIRE)
    try:
        root_only = []
        if "root-only" in wishes:
            from mantlet.sandbox.inside.root_only import root_only_files

            root_only = root_only_files()
        refusal = _unshare() if "namespaces" in wishes else ""
        wire.send((refusal, landlock.version(), root_only))
        plan, (runner_end, executor, journal) = wire.receive()
    except ConnectionError:
        os._exit(0)
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    if plan["own_pids"]:
        linux.call("unshare", linux.CLONE_NEWPID)
    terminal = [] if plan["mounts"] else _reserve_terminal(plan)
    from_runner, to_keeper = Wire.pair()
    if not (runner := os.fork()):
        for fd in (_WIRE, executor, journal, from_runner.fd, *terminal):
            os.close(fd)
        _run(plan, Wire(runner_end), Wire(to_keeper))
    os.close(runner_end)
    os.close(to_keeper)
    try:
        paths, fds = from_runner.receive()
        # Not the runner's socket, which its workers inherit and could hold open.
        lifelines = [executor, linux.call("pidfd_open", runner, 0)]
        _serve(wire, dict(zip(paths, fds, strict=True)), terminal, lifelines)
    finally:
        os.kill(runner, _signal.SIGKILL)
        os.waitpid(runner, 0)
        processes.end_descendants(set(), patience=60)
        try:  # noqa: SIM105
            os.rmdir(plan["temp"])
        except OSError:
            pass  # `RunDir` removes one that is not empty, in the next run if need be.
        # From now on, what changes in the workspace is the user's. `RunDir` has the format.
        os.pwrite(journal, b"e", 1)
        os.close(journal)
        wire.close()
        os._exit(0)


def _close_inherited() -> None:
    """`os.closerange` would try each number in turn, in a Python built for an older C library."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > _WIRE:
            os.closerange(fd, fd + 1)  # The listing's own is closed already.


def _unshare() -> str:
    try:
        linux.call("unshare", _NAMESPACES)
    except OSError as error:
        return str(error.strerror)
    return ""


def _reserve_terminal(plan: Plan) -> list[int]:
    """Without a /dev/pts of its own, the sandbox can be granted only a terminal that exists now."""
    try:
        master, slave = os.openpty()
    except OSError:
        return []
    for grants in plan["grants"], plan["read_only_grants"]:
        grants.append(("write", os.ttyname(slave)))
    return [master, slave]


def _run(plan: Plan, wire: Wire, keeper: Wire) -> None:
    try:
        # The end of a PID namespace's first process is the end of all. Elsewhere it must end them.
        if not plan["own_pids"]:
            _signal.signal(_signal.SIGTERM, _signal.default_int_handler)
        linux.prctl(
            linux.PR_SET_PDEATHSIG, _signal.SIGKILL if plan["own_pids"] else _signal.SIGTERM
        )
        runner = Runner(plan, wire)
        try:
            lower = runner.build()
            keeper.send(list(lower), list(lower.values()))
            for fd in lower.values():
                os.close(fd)
            runner.confine()
        except OSError as error:
            wire.send((error.errno, f"{error.strerror} {error.filename or ''}".strip()))
        else:
            runner.serve()
    finally:
        if not plan["own_pids"]:
            _signal.signal(_signal.SIGTERM, _signal.SIG_IGN)
            processes.end_descendants(set(), patience=60)
        os._exit(0)


def _serve(wire: Wire, lower: dict[str, int], terminal: list[int], lifelines: list[int]) -> None:
    """Answer the executor. It, or the runner, ending makes one of `lifelines` readable."""
    poll = select.poll()
    for fd in (wire.fd, *lifelines):
        poll.register(fd, select.POLLIN)
    while all(fd == wire.fd for fd, _ in poll.poll()):
        (request, argument), _ = wire.receive()
        try:
            answer, fds = _answer(request, argument, lower, terminal)
        except OSError as error:
            answer, fds = str(error), []
        wire.send(answer, fds)
        for fd in fds:
            os.close(fd)


def _answer(
    request: str, argument: Any, lower: dict[str, int], terminal: list[int]
) -> tuple[object, list[int]]:
    if request == "cover":
        return mounts.cover(argument, lower), []
    if request == "terminal":
        return None, [*(map(os.dup, terminal) if terminal else os.openpty())]
    if request == "open":
        return None, [os.open(path, os.O_RDONLY) for path in argument]
    # A socket on the sandbox's loopback: listening at a port, or else not yet connected.
    family, port = argument
    made = _socket.socket(family)
    if port is not None:
        made.bind(("127.0.0.1", port))
        made.listen(128)
    return None, [made.detach()]
