"""A worker starts one shell at a time and adopts all that it leaves behind.

Being a subreaper makes the call's whole tree its descendants, whatever setsid or double forks do.
"""

from __future__ import annotations

import _signal
import os

from mantlet.sandbox.inside import linux, processes
from mantlet.sandbox.inside.wire import Wire

# The standard ones. A shell gets their defaults back: Python ignores SIGPIPE and SIGXFSZ, and
# mantlet's own parent may have ignored others.
CATCHABLE_SIGNALS = set(range(1, 32)) - {_signal.SIGKILL, _signal.SIGSTOP}


def serve(wire: Wire, shell: str, environment: dict[str, str]) -> None:
    """Returns when the call's last background process has ended, or the executor has hung up."""
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    wire.send(os.getpid())
    while True:
        (script, folder, extra, on_terminal), fds = wire.receive()
        try:
            os.chdir(folder)
            argv = ["bash", "--norc", "-c", "--", script]
            child = _spawn(shell, argv, environment | extra, fds, on_terminal)
        except OSError as error:
            wire.send(str(error))
            return
        for fd in fds:
            os.close(fd)
        code, left_children = _await(child)
        wire.send((code, left_children))
        if left_children:
            _outlast_children()
            return


def _await(shell: int) -> tuple[int, bool]:
    """Its exit code, as a shell would report it, and whether processes are left."""
    pid = status = 0
    while pid != shell:
        pid, status = os.wait()
    while ended := processes.reap():
        pass
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code, ended is not None


def _spawn(
    shell: str, argv: list[str], environment: dict[str, str], fds: list[int], on_terminal: bool
) -> int:
    """Start the shell in a session of its own, with `fds` as its first descriptors."""
    # Forking is slower, but posix_spawn cannot give a session its controlling terminal.
    if not on_terminal:
        try:
            return os.posix_spawn(
                shell,
                argv,
                environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(fds)],
                setsid=True,
                setsigmask=(),
                setsigdef=CATCHABLE_SIGNALS,
            )
        except NotImplementedError:
            pass  # Nor a session at all, in a Python built for an old C library.
    if child := os.fork():
        return child
    try:
        if on_terminal:
            os.login_tty(os.dup(fds[0]))
        else:
            os.setsid()
        for number, fd in enumerate(fds):
            os.dup2(fd, number)
        for number in CATCHABLE_SIGNALS:
            _signal.signal(number, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        os.execve(shell, argv, environment)
    finally:
        os._exit(125)


def _outlast_children() -> None:
    try:
        while True:
            os.wait()
    except ChildProcessError:
        return
