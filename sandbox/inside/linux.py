"""Kernel calls that Python's standard library lacks.

The Pythons of conda and uv are built for an old C library, and so lack more: `os.memfd_create`,
`os.pidfd_open` and the names of seals.
"""

from __future__ import annotations

import os
import struct

from mantlet.policy.libc import memory_at, syscall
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
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 47, 2

_CAPABILITY_VERSION_3 = 0x20080522
_CAP_CHOWN, _CAP_DAC_OVERRIDE, _CAP_FOWNER, _CAP_FSETID, _CAP_WAKE_ALARM = 0, 1, 3, 4, 35
# Root needs these to unpack archives and to work in a checkout that another user owns. They reach
# only files that the sandbox shows.
_ROOT_KEEPS = 1 << _CAP_CHOWN | 1 << _CAP_DAC_OVERRIDE | 1 << _CAP_FOWNER | 1 << _CAP_FSETID
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _SEAL_SHRINK, _SEAL_GROW, _SEAL_WRITE = 1033, 2, 4, 8
_ARGUMENTS_START_AND_END = slice(45, 47)  # in /proc/self/stat, counted from the state


def call(name: str, *args: int | str | bytes | None) -> int:
    """Make a system call; raise OSError, naming the call, if it fails."""
    if (result := syscall(NUMBERS[name], *args)) < 0:
        paths = " ".join(a for a in args if isinstance(a, str))
        raise OSError(-result, f"{name} {paths}".strip() + f": {os.strerror(-result)}")
    return result


def prctl(option: int, value: int | bytes) -> None:
    call("prctl", option, value, 0, 0, 0)


def in_memory(data: bytes) -> int:
    """A descriptor from which `data` can be read, and through which nobody can change it."""
    fd = call("memfd_create", b"mantlet", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    with open(fd, "wb", closefd=False) as file:
        file.write(data)
        file.seek(0)
    call("fcntl", fd, _F_ADD_SEALS, _SEAL_SHRINK | _SEAL_GROW | _SEAL_WRITE)
    return fd


def own_status(field: str) -> str:
    """One line of /proc/self/status."""
    with open("/proc/self/status", "rb") as status:
        return status.read().partition(f"\n{field}:".encode())[2].split()[0].decode()


def drop_capabilities(marked: bool) -> None:
    """For good: with no_new_privs set, no execve gives any back.

    A `marked` process keeps one that does nothing in a user namespace. The kernel lets no process
    look into another that has a capability which it lacks.
    """
    mark = 1 << _CAP_WAKE_ALARM if marked else 0
    keep = mark | (_ROOT_KEEPS & int(own_status("CapPrm"), 16) if os.geteuid() == 0 else 0)
    # The effective, permitted and inheritable sets: first their low halves, then their high ones.
    high, low = zip(*(divmod(bits, 1 << 32) for bits in (keep, keep, mark)), strict=True)
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), struct.pack("6I", *low, *high))
    if marked:
        call("prctl", _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, _CAP_WAKE_ALARM, 0, 0)


def rename_process(name: bytes) -> None:
    """So that a command's `pkill -f python` spares this process."""
    prctl(PR_SET_NAME, name)
    with open("/proc/self/stat", "rb") as status:
        start, end = map(int, status.read().rpartition(b")")[2].split()[_ARGUMENTS_START_AND_END])
    memory_at(start, end)[:] = name.ljust(end - start, b"\0")
