"""The system call filter: what is refused, and what waits for the supervisor's answer."""

from __future__ import annotations

import ctypes
import errno
import struct

from mantlet.sandbox.inside.linux import CLONE_NEWUSER, call
from mantlet.sandbox.inside.syscalls import AUDIT_ARCH, FIRST_UNREVIEWED, MACHINE, NUMBERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    Test = tuple[int, int, int]  # argument number, mask, what its masked low 32 bits must equal
    Rule = tuple[int, str, *tuple[Test, ...]]  # action, system call names, tests that must all hold

ALLOW, NOTIFY, _KILL, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x80000000, 0x50000
_REFUSE, _ABSENT = _ERRNO | errno.EPERM, _ERRNO | errno.ENOSYS
_UNSUPPORTED = _ERRNO | errno.EOPNOTSUPP


def _is(argument: int, value: int, mask: int = 0xFFFFFFFF) -> Test:
    return argument, mask, value


def _has(argument: int, bits: int) -> Test:
    return argument, bits, bits


_UNIX, _INET, _INET6, _NETLINK = (_is(0, family) for family in (1, 2, 10, 16))
_STREAM, _SEQPACKET = _is(1, 1, 0xF), _is(1, 5, 0xF)
_O_RDWR, _O_EXCL, _O_TRUNC, _MSG_FASTOPEN = 2, 0x80, 0x200, 0x20000000
_SETUID, _CREATING = 0o4000, (0x40, 0x400000)  # O_CREAT and O_TMPFILE
_O_NOFOLLOW = 0x8000 if MACHINE == "aarch64" else 0x20000
_TIOCSTI, _TIOCLINUX, _TIOCSETD, _TIOCGPTPEER = 0x5412, 0x541C, 0x5423, 0x5441
# FS_IOC_SETFLAGS, _FSSETXATTR, _SETVERSION, _ENABLE_VERITY and _SET_ENCRYPTION_POLICY
_SET_ATTRIBUTES = (0x40086602, 0x401C5820, 0x40087602, 0x40806685, 0x800C6613)
_METADATA = "chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utimensat"
_METADATA += " utime utimes futimesat"

# The first rule that matches decides. Each group closes one gap; the plan names those it needs.
GROUPS: dict[str, list[Rule]] = {
    "always": [
        # Filters cannot see clone3's flags or io_uring's requests; libraries fall back from ENOSYS.
        (_ABSENT, "clone3 io_uring_setup"),
        (_REFUSE, "clone unshare", _has(0, CLONE_NEWUSER)),
        (_REFUSE, "mount umount2 pivot_root open_tree move_mount fsopen fspick mount_setattr"),
        (_REFUSE, "add_key request_key keyctl bpf perf_event_open userfaultfd syslog"),
        (_REFUSE, "open_by_handle_at"),
        *((_REFUSE, "ioctl", _is(1, request)) for request in (_TIOCSTI, _TIOCLINUX, _TIOCSETD)),
    ],
    # For root: a setuid program in the workspace would give root to whoever can reach it.
    "setuid": [
        (_REFUSE, "chmod fchmod creat mknod", _has(1, _SETUID)),
        (_REFUSE, "fchmodat fchmodat2 mknodat", _has(2, _SETUID)),
        *((_REFUSE, "open", _has(1, flag), _has(2, _SETUID)) for flag in _CREATING),
        *((_REFUSE, "openat", _has(2, flag), _has(3, _SETUID)) for flag in _CREATING),
        (_ABSENT, "openat2"),
    ],
    "exec": [(NOTIFY, "execve execveat")],
    # Other families, such as vsock, can leave a network namespace.
    "families": [
        *((ALLOW, "socket socketpair", family) for family in (_UNIX, _INET, _INET6, _NETLINK)),
        (_ERRNO | errno.EAFNOSUPPORT, "socket socketpair"),
    ],
    # The remaining groups stand in for namespaces and for newer Landlock versions.
    "datagram pairs": [(ALLOW, "socketpair", _UNIX)],
    "sockets": [
        *((ALLOW, "socketpair", _UNIX, kind) for kind in (_STREAM, _SEQPACKET)),
        (ALLOW, "socket", _NETLINK, _is(2, 0)),
        (NOTIFY, "socket connect bind listen"),
        (_REFUSE, "socketpair"),
        (_UNSUPPORTED, "sendto sendmmsg", _has(3, _MSG_FASTOPEN)),
        (_UNSUPPORTED, "sendmsg", _has(2, _MSG_FASTOPEN)),
    ],
    "truncation": [
        (NOTIFY, "truncate"),
        *((_REFUSE, "open", _is(1, _O_TRUNC | mode, _O_TRUNC | 3)) for mode in (0, 3)),
        *((_REFUSE, "openat", _is(2, _O_TRUNC | mode, _O_TRUNC | 3)) for mode in (0, 3)),
        (_ABSENT, "openat2"),
    ],
    "metadata": [
        (NOTIFY, _METADATA),
        (_UNSUPPORTED, "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"),
        *((_UNSUPPORTED, "ioctl", _is(1, request)) for request in _SET_ATTRIBUTES),
    ],
    "devices": [
        # These flags are how shm_open and sem_open reach /dev/shm.
        *((NOTIFY, "openat", _has(2, _O_RDWR | flag)) for flag in (_O_EXCL, _O_NOFOLLOW)),
        (NOTIFY, "link unlink" if "link" in NUMBERS else "linkat unlinkat"),
        (NOTIFY, "ioctl", _is(1, _TIOCGPTPEER)),
    ],
    "ipc": [
        (_REFUSE, "shmget shmat shmctl semget semop semctl semtimedop"),
        (_REFUSE, "msgget msgsnd msgrcv msgctl mq_open mq_unlink"),
    ],
    "scheduling": [
        (ALLOW, "prlimit64 sched_setaffinity sched_setattr", _is(0, 0)),
        (ALLOW, "sched_setparam sched_setscheduler", _is(0, 0)),
        (NOTIFY, "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler"),
        (NOTIFY, "setpriority", _is(0, 0)),
        (NOTIFY, "ioprio_set", _is(0, 1)),
        (_REFUSE, "setpriority ioprio_set"),
    ],
    "signals": [
        (NOTIFY, "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"),
        (_ABSENT, "pidfd_send_signal"),
        # F_SETOWN, F_SETOWN_EX, FIOSETOWN and SIOCSPGRP aim SIGIO at any process.
        (NOTIFY, "fcntl", _is(1, 8)),
        (_REFUSE, "fcntl", _is(1, 15)),
        *((_REFUSE, "ioctl", _is(1, request)) for request in (0x8901, 0x8902)),
    ],
    "read-only": [(_ERRNO | errno.EROFS, _METADATA + " truncate")],
}

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NEW_LISTENER, _WAIT_KILLABLE, _SPEC_ALLOW = 8, 32, 4


def assemble(rules: Iterable[Rule], notify: bool) -> bytes:
    """Classic BPF for `rules`. Without `notify`, what would wait for an answer is allowed."""
    code = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 1, 0, AUDIT_ARCH[MACHINE]),
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, 0),
        (_IF_AT_LEAST, 0, 1, FIRST_UNREVIEWED),  # the x32 ABI's numbers too
        (_RETURN, 0, 0, _ABSENT),
    ]
    for action, names, *tests in rules:
        body = [(_RETURN, 0, 0, ALLOW if action == NOTIFY and not notify else action)]
        for argument, mask, value in tests:
            check = (_IF_EQUAL, 0, len(body), value)
            body[:0] = [(_LOAD, 0, 0, 16 + 8 * argument), (_AND, 0, 0, mask), check]
        if tests:
            body.append((_LOAD, 0, 0, 0))
        numbers = [NUMBERS[name] for name in names.split() if name in NUMBERS]
        for index, number in enumerate(numbers, 1):
            left = len(numbers) - index
            code.append((_IF_EQUAL, left, 0 if left else len(body), number))
        code += body if numbers else []
    code.append((_RETURN, 0, 0, ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in code)


def install(groups: Iterable[str], flags: int = 0) -> int:
    program = assemble((rule for name in groups for rule in GROUPS[name]), bool(flags))
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    return call("seccomp", 1, flags | _SPEC_ALLOW, header)


def install_supervised(groups: list[str]) -> int | None:
    """The supervisor's descriptor, or None where an outer sandbox holds the kernel's only one."""
    for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER):  # the first needs Linux 5.19
        try:
            return install(groups, flags)
        except OSError:
            continue
    install(groups)
    return None
