"""What this machine lets a sandbox use, and which guarantees follow from that."""

import os
import sys

from mantlet.rules.lite import NamedTuple
from mantlet.sandbox.errors import SandboxError

GUARANTEES = ("files", "secrets", "protected", "network", "processes", "exec-rules")

_FIRST_PID_NAMESPACE, _FIRST_USER_NAMESPACE = 0xEFFFFFFC, 0xEFFFFFFD
_FIRST_MOUNT_NAMESPACE = 0xEFFFFFF8  # fixed since Linux 6.18
_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io")
_CONTAINER_MOUNTS = (b"/pods/", b"/docker/containers/", b"/containerd/")
_GIVEN_FILES = (b"/etc/hosts", b"/dev/termination-log")
_PTRACE_SCOPE, _CAP_SYS_PTRACE = "/proc/sys/kernel/yama/ptrace_scope", 19
_SOURCE, _PLACE, _TYPE = 3, 4, -3  # in a line of mountinfo


class Machine(NamedTuple):
    namespaces: bool  # user, mount, network and IPC
    own_pids: bool  # a PID namespace too, with its own /proc
    landlock: int  # its version; 0 if absent
    supervised: bool  # system calls can wait for mantlet's answer
    refusal: str = ""  # why there are no namespaces


def require_linux() -> None:
    if sys.platform != "linux" or os.uname().machine not in ("x86_64", "aarch64"):
        raise SandboxError(
            "The sandbox needs Linux on x86-64 or arm64. Run mantlet in a Linux container, such as "
            "the one that its Containerfile builds. `mantlet policy` works here as it is."
        )


def in_container() -> bool:
    """By facts that no repository or variable can set: a runtime's trace, and real isolation.

    A trace alone proves nothing, since an image that boots as a machine keeps its /.dockerenv.
    """
    pid, user, mount = (os.stat(f"/proc/self/ns/{kind}").st_ino for kind in ("pid", "user", "mnt"))
    with open("/proc/self/mountinfo", "rb") as file:
        rows = [line.split() for line in file]
    layered = any(row[_PLACE] == b"/" and b"overlay" in row[_TYPE] for row in rows)
    if (pid, user) == (_FIRST_PID_NAMESPACE, _FIRST_USER_NAMESPACE) and not layered:
        return False
    # Runtimes give each container its /etc/hosts from a folder of theirs.
    given = b" ".join(row[_SOURCE] for row in rows if row[_PLACE] in _GIVEN_FILES)
    traced = any(map(os.path.exists, _CONTAINER_FILES)) or any(
        folder in given for folder in _CONTAINER_MOUNTS
    )
    return traced and mount != _FIRST_MOUNT_NAMESPACE


def can_inspect_children(namespaces: bool) -> bool:
    """Yama's scope 2 asks for a capability, which a user namespace's owner has. 3 forbids it."""
    try:
        with open(_PTRACE_SCOPE) as file:
            scope = int(file.read())
    except OSError:
        return True
    return scope < 2 or (scope == 2 and (namespaces or _may_trace_all()))


def _may_trace_all() -> bool:
    from mantlet.sandbox.inside.linux import own_status

    return bool(int(own_status("CapEff"), 16) >> _CAP_SYS_PTRACE & 1)


def gaps(machine: Machine, exposed: list[str], own_code: list[str]) -> dict[str, str]:
    """Each guarantee that cannot be given, with the reason. The lists are of writable paths."""
    missing = {}
    unsupervised = "system calls cannot be supervised: another sandbox, or Yama, prevents it"
    if not machine.supervised:
        missing["exec-rules"] = unsupervised
    if not machine.own_pids and not machine.supervised:
        missing["processes"] = f"there is no PID namespace, and {unsupervised}"
    if not machine.namespaces and not machine.supervised:
        missing["files"] = missing["network"] = f"there are no namespaces, and {unsupervised}"
    if own_code and not machine.namespaces:  # It could be loaded before the sweep restores it.
        missing["protected"] = (
            f"without namespaces a command could change {own_code[0]}, which mantlet relies on "
            "outside the sandbox; keep that out of the workspace and of `write` under [sandbox]"
        )
    if not machine.own_pids and machine.landlock < 2:
        old = "it needs namespaces or Landlock 2 (Linux 5.19), and this machine has neither"
        missing.update(dict.fromkeys(("files", "protected", "processes"), old))
        if exposed:
            missing["secrets"] = old
    if exposed and not machine.namespaces:
        more = f" and {len(exposed) - 1} more" if exposed[1:] else ""
        missing["secrets"] = f"without namespaces nothing can hide {exposed[0]}{more}"
    return {name: missing[name] for name in GUARANTEES if name in missing}
