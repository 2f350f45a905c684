"""A worker starts one shell at a time and adopts all that it leaves behind.

Being a subreaper makes the call's whole tree its descendants, whatever setsid or double forks do.
"""

from __future__ import annotations

import _signal
import os

from mantlet.sandbox.inside import linux, processes
from mantlet.sandbox.inside.wire import Wire

# Python ignores SIGPIPE and SIGXFSZ, and mantlet's own parent may have ignored others.
_STANDARD_SIGNALS = [number for number in range(1, 32) if number not in (9, 19)]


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
        while (ended := os.wait())[0] != child:
            pass
        while left := processes.reap():
            pass
        code = os.waitstatus_to_exitcode(ended[1])
        wire.send((code if code >= 0 else 128 - code, left is not None))
        if left is not None:
            _outlast_children()
            return


def _spawn(
    shell: str, argv: list[str], environment: dict[str, str], fds: list[int], on_terminal: bool
) -> int:
    if on_terminal:
        # posix_spawn cannot give a session its controlling terminal.
        if child := os.fork():
            return child
        try:
            os.login_tty(os.dup(fds[0]))
            for number, fd in enumerate(fds[3:], 3):
                os.dup2(fd, number)
            for number in _STANDARD_SIGNALS:
                _signal.signal(number, _signal.SIG_DFL)
            _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
            os.execve(shell, argv, environment)
        finally:
            os._exit(125)
    return os.posix_spawn(
        shell,
        argv,
        environment,
        file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(fds)],
        setsid=True,
        setsigmask=(),
        setsigdef=_STANDARD_SIGNALS,
    )


def _outlast_children() -> None:
    try:
        while True:
            os.wait()
    except ChildProcessError:
        return
