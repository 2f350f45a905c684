"""Hands each stopped system call to whoever answers it."""

from __future__ import annotations

import errno
import select

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.supervise.notice import Notice, prefer_same_cpu

if TYPE_CHECKING:
    from mantlet.sandbox.supervise.broker import Broker
    from mantlet.sandbox.supervise.execs import ExecRules
    from mantlet.sandbox.supervise.loop import Loop


def supervise(loop: Loop, listener: int, execs: ExecRules, broker: Broker | None) -> None:
    def serve(events: int) -> bool:
        if not events & select.EPOLLIN:
            return False
        try:
            notice = Notice(listener)
        except FileNotFoundError:  # A signal has interrupted the caller.
            return True
        try:
            if broker is None or notice.name.startswith("execve"):
                execs.handle(notice)
            else:
                broker.handle(notice)
        except OSError as error:
            notice.answer(error.errno or errno.EPERM)
        except Exception:  # The caller chose the arguments; no oddity of theirs may stop this loop.
            notice.answer(errno.EINVAL)
        return True

    prefer_same_cpu(listener)
    loop.add(listener, serve)
