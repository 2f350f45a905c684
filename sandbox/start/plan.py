"""The plan of a sandbox: its mounts, rights, filter and environment, as plain data.

`inside.runner` applies it, and `mantlet doctor --json` prints it.
"""

from __future__ import annotations

import os

from mantlet.policy.places import is_within, is_within_any, workspace_cache
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox import shipped
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.inside.linux import own_status
from mantlet.sandbox.network.trust import CA_VARIABLES
from mantlet.sandbox.protect.git import host_program
from mantlet.sandbox.protect.gitconfig import without_login
from mantlet.sandbox.start.rundir import INSIDE, RunDir
from mantlet.sandbox.start.settings import NAMES, USERS, stored_as, write_users

if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import TypedDict

    from mantlet.policy.policy import Policy
    from mantlet.sandbox.inside.landlock import Grant
    from mantlet.sandbox.inside.mounts import Mount
    from mantlet.sandbox.start.layout import Layout
    from mantlet.sandbox.start.machine import Machine

    class Plan(TypedDict):
        mounts: list[Mount]  # in order; none without namespaces
        overlay: tuple[str, str, str] | None  # for a draft: the workspace, and its two folders
        own_pids: bool
        read_only_in_twin: list[str]  # the mounts that a read-only command cannot write
        empty: str  # a file to show in place of a hidden one
        landlock: int  # the version to use; 0 for none
        grants: list[Grant]
        read_only_grants: list[Grant]  # without mounts, a read-only command's second layer
        filter: list[str]  # names of `inside.seccomp.GROUPS`
        supervised: bool  # if not, what would wait for an answer is allowed
        shell: str
        environment: dict[str, str]
        umask: int
        temp: str  # without mounts, the folder that TMPDIR names


def make_plan(
    policy: Policy,
    layout: Layout,
    machine: Machine,
    run: RunDir,
    kept: list[str],
    overlay: tuple[str, str, str] | None,
    hidden: list[str],
) -> Plan:
    """`kept` names more folders of the private home that last; `hidden`, more paths to hide."""
    shell = host_program("bash", layout.workspace)
    if shell is None:
        raise SandboxError("mantlet runs commands with bash, and there is none. Install it.")
    caches = _caches(layout, kept)
    # Without SHELL, as in most containers, each bash would look its user up, over two sockets.
    environment = {"SHELL": shell} | _environment(policy)
    temp = ""
    if machine.namespaces:
        mounts = _mounts(layout, run, caches, policy.settings["limits"]["temp_mb"])
        # The private copy of git's config is part of the workspace: some changes are carried back.
        work = [*layout.writable, f"{INSIDE}/git"]
        private = [*shipped.TEMP_FOLDERS, "/dev", layout.home]
        if machine.own_pids:
            private.append("/proc")  # for a debugger
        grants = [("write", path) for path in private]
        read_only = []
        environment |= {"HOME": layout.home}
    else:
        mounts = []
        work = [*layout.writable, f"{run.path}/git"]
        private = [*_furnish(layout, run, caches), *caches.values(), *shipped.DEVICES, "/dev/ptmx"]
        grants = list(_readable(layout, run, hidden))
        grants += [("write", os.path.realpath(path)) for path in private]
        # Not resolved, since another sandbox that may write to /tmp could make it a symlink.
        grants.append(("write", temp := run.make_temp()))
        read_only = grants + [("read", path) for path in work]
        home = f"{run.path}/home"
        java = f'-Duser.home="{home}" -Djava.io.tmpdir="{temp}"'  # It reads neither variable.
        environment |= {"HOME": home, "TMPDIR": temp, "JAVA_TOOL_OPTIONS": java}
    return {
        "mounts": mounts,
        "overlay": overlay,
        "own_pids": machine.own_pids,
        "read_only_in_twin": work if mounts else [],
        "empty": f"{INSIDE}/shown/empty",
        # Version 1 would forbid moving a file to another folder.
        "landlock": machine.landlock if machine.landlock > 1 else 0,
        "grants": grants + [("write", path) for path in work],
        "read_only_grants": read_only,
        "filter": _filter(machine),
        "supervised": machine.supervised,
        "shell": shell,
        "environment": environment,
        # os.umask would change it for a moment, under the feet of other threads.
        "umask": int(own_status("Umask"), 8),
        "temp": temp,
    }


def _home_links(layout: Layout, git_folder: str, caches: dict[str, str]) -> dict[str, str]:
    """Settings in the private home, which lead to what `write_settings` makes."""
    links = {f"{layout.home}/{name}": f"{git_folder}/{stored_as(name)}" for name in NAMES}
    return {p: to for p, to in links.items() if layout.is_free(p) and not is_within_any(p, caches)}


def _furnish(layout: Layout, run: RunDir, caches: dict[str, str]) -> list[str]:
    """Without mounts, the private folders are real ones, and home holds symlinks."""
    folders = [f"{run.path}/{name}" for name in ("home", "shm")]
    for folder in folders:
        os.mkdir(folder)
    links = {path: path for path in (*layout.readable, *layout.writable)}
    links |= layout.links | caches | _home_links(layout, f"{run.path}/git", caches)
    made: list[str] = []
    for path, target in sorted(links.items()):
        if path.startswith(f"{layout.home}/") and not is_within_any(path, made):
            link = folders[0] + path.removeprefix(layout.home)
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(target, link)
            made.append(path)
    return folders


def _caches(layout: Layout, kept: list[str]) -> dict[str, str]:
    store = os.path.realpath(workspace_cache(layout.workspace))
    shown = (*layout.writable, *layout.readable, *layout.links)
    caches: dict[str, str] = {}
    for name in sorted({*shipped.CACHES, *map(os.path.normpath, kept)}):
        path = f"{layout.home}/{name}"
        # A command could put a symlink in a cache, in the way of a mount below it.
        nests = is_within_any(path, caches) or any(is_within(other, path) for other in shown)
        if layout.is_free(path) and not nests:
            caches[path] = f"{store}/home/{stored_as(name)}"
            if not os.path.isdir(caches[path]):
                os.makedirs(caches[path], exist_ok=True)
    return caches


def _mounts(layout: Layout, run: RunDir, caches: dict[str, str], temp_mb: int) -> list[Mount]:
    links = _home_links(layout, f"{INSIDE}/git", caches) | layout.links
    scratch = f"size={temp_mb}m,mode="
    mounts: dict[str, tuple[str, str]] = {
        **dict.fromkeys(shipped.TEMP_FOLDERS, ("tmpfs", scratch + "1777")),
        layout.home: ("tmpfs", scratch + "700"),
        **{path: ("device", path) for path in shipped.DEVICES if os.path.exists(path)},
        "/dev/pts": ("devpts", "newinstance,ptmxmode=666,mode=620"),
        "/dev/ptmx": ("symlink", "pts/ptmx"),
        "/dev/fd": ("symlink", "/proc/self/fd"),
        "/dev/stdin": ("symlink", "/proc/self/fd/0"),
        "/dev/stdout": ("symlink", "/proc/self/fd/1"),
        "/dev/stderr": ("symlink", "/proc/self/fd/2"),
        f"{INSIDE}/shown": ("read", f"{run.path}/shown"),
        f"{INSIDE}/git": ("write", f"{run.path}/git"),
        **{path: ("write", source) for path, source in caches.items()},
        **{path: ("symlink", target) for path, target in links.items()},
        **{path: ("read", path) for path in layout.readable},
        **{path: ("guarded", path) for path in layout.writable},
    }
    mounts.pop("/", None)  # as a home
    if write_users(users := f"{run.path}/shown/passwd"):
        mounts[USERS] = ("read", users)
    # A mount point cannot be renamed, so the writable folders stay where they are covered.
    for path in layout.writable:
        while (path := os.path.dirname(path)) != "/":
            mounts.setdefault(path, ("fixed", ""))
    return [(kind, path, source) for path, (kind, source) in sorted(mounts.items())]


def _readable(layout: Layout, run: RunDir, hidden: list[str]) -> Iterator[Grant]:
    """Landlock cannot carve a hole in a folder, so grant each thing around the hole."""
    holes = {*layout.hidden, *hidden}
    if layout.home not in layout.readable:
        holes.add(layout.home)
    pending = [*layout.readable, "/proc", "/sys", f"{run.path}/shown"]
    while pending:
        path = pending.pop()
        if path in holes:
            continue
        if any(is_within(hole, path) for hole in holes):
            yield "list", path
            pending += [entry.path for entry in os.scandir(path) if not entry.is_symlink()]
        else:
            yield "read", path


def _filter(machine: Machine) -> list[str]:
    no_namespaces, shared_pids = not machine.namespaces, not machine.own_pids
    needed = {  # in the order in which their rules apply
        "always": True,
        "exec": True,
        "setuid": os.geteuid() == 0,
        "scheduling": shared_pids,
        "signals": shared_pids and machine.landlock < 6,
        "families": machine.namespaces,
        "datagram pairs": no_namespaces and machine.landlock >= 9,
        "truncation": no_namespaces and machine.landlock < 3,
        "IPv4 only": no_namespaces and machine.landlock < 4,
        "sockets": no_namespaces,
        "metadata": no_namespaces,
        "devices": no_namespaces,
        "ipc": no_namespaces,
    }
    return [group for group, is_needed in needed.items() if is_needed]


def _environment(policy: Policy) -> dict[str, str]:
    listed = {
        name: without_login(value)
        for name, value in os.environ.items()
        if name in shipped.VARIABLES or name in CA_VARIABLES
    }
    named = {n: os.environ[n] for n in policy.settings["sandbox"]["env"] if n in os.environ}
    return {**shipped.SET_VARIABLES, **listed, **named}
