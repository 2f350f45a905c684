"""Asks the host's git about a repository that nobody trusts, in ways that run none of its code."""

import os
import select
from functools import cache
from typing import NamedTuple

from mantlet.policy.places import home, is_within
from mantlet.sandbox.protect import nofollow

_PATIENCE_S = 20
_HARMLESS = {
    "GIT_ALLOW_PROTOCOL": "none",  # A partial clone would fetch through a configured command.
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_GRAFT_FILE": "/dev/null/none",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
}
_PASSED = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "SUDO_UID")


class Repository(NamedTuple):
    folder: str  # this work tree's git folder
    common: str  # the one that its work trees share


@cache
def host_program(name: str, workspace: str) -> str | None:
    """Where `name` is installed, by the system or on PATH, but never in the workspace."""
    for folder in ("/usr/bin", "/bin", *os.environ.get("PATH", "").split(":")):
        path = f"{folder}/{name}"
        outside = not any(is_within(step, workspace) for step in nofollow.chain(path))
        if os.path.isabs(folder) and outside and os.access(path, os.X_OK):
            return path
    return None


class Git:
    def __init__(self, workspace: str) -> None:
        self.program = host_program("git", workspace)

    def start(self, folder: str, *args: str, data: bytes = b"") -> tuple[int, int] | None:
        """Begin a command whose output `finish` collects."""
        if self.program is None:
            return None
        source = os.memfd_create("input")
        os.pwrite(source, data, 0)
        output, sink = os.pipe()
        try:
            pid = os.posix_spawn(
                self.program,
                ["git", "-C", folder, "-c", "core.fsmonitor=false", *args],
                {name: os.environ[name] for name in _PASSED if name in os.environ} | _HARMLESS,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, source, 0),
                    (os.POSIX_SPAWN_DUP2, sink, 1),
                    (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                ],
            )
        finally:
            os.close(source)
            os.close(sink)
        return pid, output

    def finish(self, started: tuple[int, int] | None) -> bytes | None:
        """The output, or None if git is missing, fails or hangs (on a planted FIFO, say)."""
        if started is None:
            return None
        pid, output = started
        poll = select.poll()
        poll.register(output, select.POLLIN)
        chunks = [b""]
        while (ready := poll.poll(_PATIENCE_S * 1000)) and (chunk := os.read(output, 1 << 16)):
            chunks.append(chunk)
        if not ready:
            os.kill(pid, 9)
        os.close(output)
        return None if os.waitpid(pid, 0)[1] else b"".join(chunks)

    def run(self, folder: str, *args: str, data: bytes = b"") -> bytes | None:
        return self.finish(self.start(folder, *args, data=data))


def pointed_to(path: str, prefix: bytes = b"") -> str | None:
    """The real path that a one-line file such as `.git` or `commondir` names."""
    data = nofollow.read_regular(path)
    if not data or not data.startswith(prefix) or b"\0" in data:
        return None
    named = os.fsdecode(data[len(prefix) :].rstrip(b"\r\n"))
    return nofollow.chain(os.path.join(os.path.dirname(path), named))[-1]


def git_folder_of(tree: str) -> str:
    return pointed_to(f"{tree}/.git", b"gitdir: ") or nofollow.chain(f"{tree}/.git")[-1]


def find_repository(workspace: str, git: Git) -> Repository | None:
    """A `.git` file is followed out of the workspace only if the other end points back."""
    dot_git = f"{workspace}/.git"
    if os.path.isdir(dot_git) and not os.path.islink(dot_git):
        return Repository(dot_git, dot_git)
    folder = pointed_to(dot_git, b"gitdir: ")
    if folder is None:
        return None
    if pointed_to(f"{folder}/gitdir") == dot_git:
        common = pointed_to(f"{folder}/commondir")
        if common is None or os.path.dirname(folder) != f"{common}/worktrees":
            return None
    else:  # A submodule's folder names its work tree in its config.
        common, tree = folder, git.run("/", "config", "--file", f"{folder}/config", "core.worktree")
        if not tree or os.path.realpath(os.path.join(folder, os.fsdecode(tree[:-1]))) != workspace:
            return None
    # `common` becomes writable. As it holds `folder` and not the workspace, it lies outside only
    # if `folder` does, where the workspace's files cannot have forged the pointer back.
    if is_within(workspace, common) or is_within(home(), common):
        return None
    is_whole = all(os.path.exists(f"{common}/{name}") for name in ("HEAD", "objects", "refs"))
    return Repository(folder, common) if is_whole else None
