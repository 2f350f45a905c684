"""Kernel calls that Python's standard library lacks."""

from __future__ import annotations

import ctypes
import os
import struct

from mantlet.sandbox.inside.syscalls import NUMBERS

CLONE_NEWNS = 0x20000
CLONE_NEWIPC = 0x8000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

_PR_CAP_AMBIENT, _AMBIENT_RAISE = 47, 2
_CAPABILITY_VERSION_3, _CAP_WAKE_ALARM = 0x20080522, 35
# CHOWN, DAC_OVERRIDE, FOWNER and FSETID: root needs them to unpack archives and to work in
# a checkout that another user owns. They reach only files that the sandbox shows.
_ROOT_KEEPS = 0b11011

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long

Argument = int | str | bytes | ctypes.Array[ctypes.c_char] | None


def call(name: str, *args: Argument) -> int:
    """Make a system call; raise OSError, naming the call, if it fails."""
    converted = [
        ctypes.c_long(a) if isinstance(a, int) else os.fsencode(a) if isinstance(a, str) else a
        for a in (NUMBERS[name], *args)
    ]
    result: int = _syscall(*converted)
    if result < 0:
        code = ctypes.get_errno()
        paths = " ".join(a for a in args if isinstance(a, str))
        raise OSError(code, f"{name} {paths}".strip() + f": {os.strerror(code)}")
    return result


def prctl(option: int, value: Argument) -> None:
    call("prctl", option, value, 0, 0, 0)


def drop_capabilities(marked: bool) -> None:
    """For good: with no_new_privs set, no execve gives any back.

    A `marked` process keeps one that does nothing in a user namespace. The kernel lets no process
    look into another that has a capability which it lacks.
    """
    keep = 0
    if os.geteuid() == 0:
        with open("/proc/self/status", "rb") as status:
            keep = _ROOT_KEEPS & int(status.read().split(b"\nCapPrm:")[1].split()[0], 16)
    mark = marked << _CAP_WAKE_ALARM - 32
    header = struct.pack("Ii", _CAPABILITY_VERSION_3, 0)
    call("capset", header, struct.pack("6I", keep, keep, 0, mark, mark, mark))
    if marked:
        call("prctl", _PR_CAP_AMBIENT, _AMBIENT_RAISE, _CAP_WAKE_ALARM, 0, 0)


def rename_process(name: bytes) -> None:
    """So that a command's `pkill -f python` spares this process."""
    prctl(PR_SET_NAME, name)
    with open("/proc/self/stat", "rb") as status:
        start, end = map(int, status.read().rpartition(b")")[2].split()[45:47])
    ctypes.memmove(start, name.ljust(end - start, b"\0"), end - start)
