"""The system call filter: what is refused, and what waits for the supervisor's answer."""

from __future__ import annotations

import errno
import os
import stat
import struct

from mantlet.policy.libc import address_of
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


def _ioctls(action: int, *requests: int) -> list[Rule]:
    return [(action, "ioctl", _is(1, request)) for request in requests]


# Tests of the family, type and protocol of `socket` and `socketpair`.
_UNIX, _INET, _INET6, _NETLINK = (_is(0, family) for family in (1, 2, 10, 16))
_STREAM, _SEQPACKET = _is(1, 1, mask=0xF), _is(1, 5, mask=0xF)
_NETLINK_ROUTE = _is(2, 0)
# Tests of whom a scheduling call means.
_ITSELF, _PRIO_PROCESS, _IOPRIO_WHO_PROCESS = _is(0, 0), _is(0, 0), _is(0, 1)

_CLONE_VM = 0x100
_MSG_FASTOPEN, _IPPROTO_TCP, _TCP_FASTOPEN_CONNECT = 0x20000000, 6, 30
_F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 8, 15, 0x8901, 0x8902
_TIOCSTI, _TIOCLINUX, _TIOCSETD, _TIOCGPTPEER = 0x5412, 0x541C, 0x5423, 0x5441
_BTRFS_SNAP_CREATE, _BTRFS_SNAP_CREATE_V2 = 0x50009401, 0x50009417
# FS_IOC_SETFLAGS, _FSSETXATTR, _SETVERSION, _ENABLE_VERITY and _SET_ENCRYPTION_POLICY
_SET_ATTRIBUTES = (0x40086602, 0x401C5820, 0x40087602, 0x40806685, 0x800C6613)
_SETUID, _CREATING = stat.S_ISUID, (os.O_CREAT, os.O_TMPFILE)
_NO_ACCESS = 3  # both bits of the access mode; musl's O_ACCMODE has one more
_METADATA = "chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utimensat"
_METADATA += " utime utimes futimesat"
_SCHEDULING = "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler"

# The first rule that matches decides. Each group closes one gap; the plan names those it needs.
GROUPS: dict[str, list[Rule]] = {
    "always": [
        # Filters cannot see clone3's flags or io_uring's requests; libraries fall back from ENOSYS.
        (_ABSENT, "clone3 io_uring_setup"),
        (_REFUSE, "clone unshare", _has(0, CLONE_NEWUSER)),
        (_REFUSE, "mount umount2 pivot_root open_tree move_mount fsopen fspick mount_setattr"),
        (_REFUSE, "add_key request_key keyctl bpf perf_event_open userfaultfd syslog"),
        (_REFUSE, "open_by_handle_at"),
        *_ioctls(_REFUSE, _TIOCSTI, _TIOCLINUX, _TIOCSETD),
        # A snapshot copies a whole subvolume, with what the mounts hide of it.
        *_ioctls(_REFUSE, _BTRFS_SNAP_CREATE, _BTRFS_SNAP_CREATE_V2),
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
    # Binding to a link-local address moves a socket off loopback, and only Landlock 4 can stop it.
    "IPv4 only": [(_ERRNO | errno.EAFNOSUPPORT, "socket", _INET6)],
    "sockets": [
        *((ALLOW, "socketpair", _UNIX, kind) for kind in (_STREAM, _SEQPACKET)),
        (ALLOW, "socket", _NETLINK, _NETLINK_ROUTE),
        (NOTIFY, "socket connect bind listen"),
        (_REFUSE, "socketpair"),
        # With Fast Open a write connects: unchecked, or long after the check.
        (_UNSUPPORTED, "setsockopt", _is(1, _IPPROTO_TCP), _is(2, _TCP_FASTOPEN_CONNECT)),
        (_UNSUPPORTED, "sendto sendmmsg", _has(3, _MSG_FASTOPEN)),
        (_UNSUPPORTED, "sendmsg", _has(2, _MSG_FASTOPEN)),
    ],
    "truncation": [
        (NOTIFY, "truncate"),
        # Open truncates a file even for reading, and so without asking for the right to write.
        (_REFUSE, "open", _is(1, os.O_TRUNC | os.O_RDONLY, os.O_TRUNC | _NO_ACCESS)),
        (_REFUSE, "openat", _is(2, os.O_TRUNC | os.O_RDONLY, os.O_TRUNC | _NO_ACCESS)),
    ],
    "metadata": [
        (NOTIFY, _METADATA),
        (_UNSUPPORTED, "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"),
        *_ioctls(_UNSUPPORTED, *_SET_ATTRIBUTES),
    ],
    "devices": [
        # Landlock lets any file be opened for neither reading nor writing. Ioctls and locks work.
        (_REFUSE, "open", _has(1, _NO_ACCESS)),
        (_REFUSE, "openat", _has(2, _NO_ACCESS)),
        (_ABSENT, "openat2"),
        # These flags are how shm_open and sem_open reach /dev/shm, and tmpfile /tmp.
        *((NOTIFY, "openat", _has(2, os.O_RDWR | flag)) for flag in (os.O_EXCL, os.O_NOFOLLOW)),
        (NOTIFY, "link unlink" if "link" in NUMBERS else "linkat unlinkat"),
        *_ioctls(NOTIFY, _TIOCGPTPEER),
    ],
    "ipc": [
        (_REFUSE, "shmget shmat shmctl semget semop semctl semtimedop"),
        (_REFUSE, "msgget msgsnd msgrcv msgctl mq_open mq_unlink"),
    ],
    "scheduling": [
        (ALLOW, _SCHEDULING, _ITSELF),
        (NOTIFY, _SCHEDULING),
        (NOTIFY, "setpriority", _PRIO_PROCESS),
        (NOTIFY, "ioprio_set", _IOPRIO_WHO_PROCESS),
        (_REFUSE, "setpriority ioprio_set"),
    ],
    "signals": [
        (NOTIFY, "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"),
        (_ABSENT, "pidfd_send_signal"),
        # These aim SIGIO at any process.
        (NOTIFY, "fcntl", _is(1, _F_SETOWN)),
        (_REFUSE, "fcntl", _is(1, _F_SETOWN_EX)),
        *_ioctls(_REFUSE, _FIOSETOWN, _SIOCSPGRP),
    ],
    "read-only": [(_ERRNO | errno.EROFS, _METADATA + " truncate")],
    # For mantlet's own git. Threads and posix_spawn share their caller's memory; git forks.
    "childless": [
        (_ABSENT, "clone3"),
        (ALLOW, "clone", _has(0, _CLONE_VM)),
        (_REFUSE, "clone fork"),
    ],
}

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16  # in `struct seccomp_data`
_SET_MODE_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32


def _assemble(rules: Iterable[Rule], notify: bool) -> list[tuple[int, int, int, int]]:
    """Classic BPF for `rules`. Without `notify`, what would wait for an answer is allowed.

    An instruction is an operation, how many to skip if it holds, how many if not, and a value.
    """
    code = [
        (_LOAD, 0, 0, _ARCHITECTURE_AT),
        (_IF_EQUAL, 1, 0, AUDIT_ARCH[MACHINE]),
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, _NUMBER_AT),
        (_IF_AT_LEAST, 0, 1, FIRST_UNREVIEWED),  # the x32 ABI's numbers too
        (_RETURN, 0, 0, _ABSENT),
    ]
    for action, names, *tests in rules:
        numbers = [NUMBERS[name] for name in names.split() if name in NUMBERS]
        if not numbers:
            continue
        # The body is built from its end. A failed test skips the rest, and reloads the number.
        body = [(_RETURN, 0, 0, ALLOW if action == NOTIFY and not notify else action)]
        for argument, mask, value in tests:
            load = (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument)
            body = [load, (_AND, 0, 0, mask), (_IF_EQUAL, 0, len(body), value), *body]
        if tests:
            body.append((_LOAD, 0, 0, _NUMBER_AT))
        # A number that matches skips to the body. If the last does not, it skips the body.
        *others, last = numbers
        code += [(_IF_EQUAL, len(others) - at, 0, number) for at, number in enumerate(others)]
        code += [(_IF_EQUAL, 0, len(body), last), *body]
    return [*code, (_RETURN, 0, 0, ALLOW)]


def install(groups: Iterable[str], flags: int = 0) -> int:
    rules = (rule for name in groups for rule in GROUPS[name])
    code = _assemble(rules, notify=bool(flags & _NEW_LISTENER))
    program = bytearray().join(struct.pack("HBBI", *instruction) for instruction in code)
    header = struct.pack("HP", len(code), address_of(program))
    # Without SPEC_ALLOW, kernels before 5.16 slow every filtered process to guard it from itself.
    return call("seccomp", _SET_MODE_FILTER, flags | _SPEC_ALLOW, header)


def install_supervised(groups: list[str], wanted: bool) -> int | None:
    """The supervisor's descriptor, if wanted and no outer sandbox holds the kernel's only one."""
    # The first needs Linux 5.19.
    for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER) if wanted else ():
        try:
            return install(groups, flags)
        except OSError:
            continue
    install(groups)
    return None
