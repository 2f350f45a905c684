"""Exec-time rules: each program that a command starts meets the deny and ask rules."""

from __future__ import annotations

import errno
import os
import struct

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.inside.processes import parent_of
from mantlet.sandbox.supervise.loop import Task
from mantlet.sandbox.supervise.notice import AT_FDCWD, Notice

if TYPE_CHECKING:
    from mantlet.policy.policy import Policy
    from mantlet.sandbox.calls.workers import Workers

_MOST_ARGUMENTS = 1 << 18
_LONGEST_ARGUMENT = 1 << 17
_MOST_LINKS = 8
_MOST_NAMES = 10_000


class ExecRules:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._policies: dict[int, Policy] = {}
        self._watched: dict[str, bool] = {}

    def watch(self, policy: Policy) -> None:
        """Also look closer at the programs that this policy could stop."""
        if id(policy.rules) not in self._policies:
            self._policies = self._policies | {id(policy.rules): policy}
            self._watched = {}

    def _is_watched(self, name: str) -> bool:
        watched = self._watched
        if name not in watched:
            if len(watched) > _MOST_NAMES:
                watched.clear()
            watched[name] = any(policy.may_stop(name) for policy in self._policies.values())
        return watched[name]

    def handle(self, notice: Notice) -> None:
        starting = self._workers.starting
        if starting and (worker := starting.pop(parent_of(notice.pid), None)):
            worker.shell = notice.pid  # The call's own, for a script that has been judged.
            notice.proceed()
            return
        folder, arguments = AT_FDCWD, notice.args
        if notice.name == "execveat":
            folder, arguments = notice.number(0), notice.args[1:]
        program, vector, *_ = arguments
        try:
            named = notice.text(program)
        except OSError:
            self._refuse_unreadable(notice)
            return
        if names := list(filter(self._is_watched, _names(notice, notice.path(folder, named)))):
            self._judge(notice, names, vector)
        else:
            notice.proceed()

    def _judge(self, notice: Notice, names: list[str], vector: int) -> None:
        call = self._workers.call_of(notice.pid)
        if call is None:
            raise OSError(errno.EPERM, "it belongs to no call")
        arguments, folder = _arguments(notice, vector)[1:], os.readlink(f"/proc/{notice.pid}/cwd")
        objections = [d for name in names if (d := call.objection([name, *arguments], folder))]

        def settle() -> None:
            permitted = False
            try:
                permitted = all(call.overrules(found, arguments) for found in objections)
            finally:
                if permitted:
                    notice.proceed()
                else:
                    notice.answer(errno.EPERM)

        if any(found.verdict == "ask" for found in objections):
            Task(settle)  # It may wait for a person.
        else:
            settle()

    def _refuse_unreadable(self, notice: Notice) -> None:
        if call := self._workers.call_of(notice.pid):
            call.note("A process that hides its memory tried to start a program, and was refused.")
        notice.answer(errno.EPERM)


def _names(notice: Notice, path: str) -> list[str]:
    """The program's name, and those behind it if it is a symlink."""
    names = [os.path.basename(path)]
    for _ in range(_MOST_LINKS):
        try:
            target = os.readlink(path)
        except OSError:
            break
        absolute = target.startswith("/")
        path = notice.path(AT_FDCWD, target) if absolute else f"{os.path.dirname(path)}/{target}"
        names.append(os.path.basename(target))
    return list(dict.fromkeys(names))


def _arguments(notice: Notice, vector: int) -> list[str]:
    arguments: list[str] = []
    while vector:
        if len(arguments) > _MOST_ARGUMENTS:
            raise OSError(errno.E2BIG, "too many arguments")
        block = notice.read(vector + 8 * len(arguments), 512)
        if len(block) < 8:
            raise OSError(errno.EFAULT, "bad address")
        for (address,) in struct.iter_unpack("Q", block[: len(block) & ~7]):
            if not address:
                return arguments
            arguments.append(notice.text(address, _LONGEST_ARGUMENT))
    return arguments
