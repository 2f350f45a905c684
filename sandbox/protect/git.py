"""Asks the host's git about a repository that nobody trusts, in ways that run none of its code."""

import os
import re
import select
from collections.abc import Iterable, Iterator
from functools import cache, partial

from mantlet.policy.config.files import controlled_by
from mantlet.policy.places import home, is_within
from mantlet.rules.lite import NamedTuple
from mantlet.rules.paths import real_path
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.inside.linux import in_memory
from mantlet.sandbox.protect import nofollow

_PATIENCE_S = 20
_HARMLESS = {
    # A partial clone would fetch, and the config says by which program. Allowing no protocol does
    # not stop that: whatever name the list holds, an alias can be its helper.
    "GIT_NO_LAZY_FETCH": "1",
    # A git from before that variable then finds no second git to fetch with.
    "GIT_EXEC_PATH": "/dev/null/none",
    "PATH": "/dev/null/none",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_GRAFT_FILE": "/dev/null/none",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
}
_PASSED = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "SUDO_UID")

# What git obeys in a git folder.
GIT_CONTROLS = ("config", "config.worktree", "commondir", "hooks")
# Where git keeps the plan of an unfinished rebase or cherry-pick, and the lines that run a program
# when it goes on. A merge strategy with a slash in its name is the path of one.
PLANS = {
    "rebase-merge": {"git-rebase-todo": rb"(?m)^[^\S\n]*e?x.*", "strategy": rb"(?m)^.*/.*"},
    "sequencer": {"opts": rb"(?m)^.*/.*"},
}


class Repository(NamedTuple):
    folder: str  # this work tree's git folder
    common: str  # the one that its work trees share


@cache
def host_program(name: str, workspace: str) -> str | None:
    """Where `name` is installed, by the system or on PATH, but never in the workspace."""
    for folder in ("/usr/bin", "/bin", *os.environ.get("PATH", "").split(":")):
        path = f"{folder}/{name}"
        if (
            os.path.isabs(folder)
            and os.access(path, os.X_OK)
            and not controlled_by(workspace, path)
        ):
            return path
    return None


class Git:
    def __init__(self, workspace: str) -> None:
        self.program = host_program("git", workspace)

    def start(self, folder: str, *args: str, data: bytes = b"") -> tuple[int, int] | None:
        """Begin a command whose output `finish` collects."""
        if self.program is None:
            return None
        source = in_memory(data)
        output, sink = os.pipe()
        try:
            spawn = partial(
                os.posix_spawn,
                self.program,
                ["git", "-C", folder, "-c", "core.fsmonitor=false", *args],
                {name: os.environ[name] for name in _PASSED if name in os.environ} | _HARMLESS,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, source, 0),
                    (os.POSIX_SPAWN_DUP2, sink, 1),
                    (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                ],
            )
            if args[0] == "config":  # It only parses, and each cold start waits for it.
                return spawn(), output
            from mantlet.sandbox.protect.childless import start_childless

            return start_childless(spawn), output
        finally:
            os.close(source)
            os.close(sink)

    def finish(self, started: tuple[int, int] | None) -> bytes | None:
        """The output, or None if git is missing, fails or hangs (on a planted FIFO, say)."""
        if started is None:
            return None
        pid, output = started
        poll = select.poll()
        poll.register(output, select.POLLIN)
        chunks = []
        while (ready := poll.poll(_PATIENCE_S * 1000)) and (chunk := os.read(output, 1 << 16)):
            chunks.append(chunk)
        if not ready:
            os.kill(pid, 9)
        os.close(output)
        try:
            _, status = os.waitpid(pid, 0)
        except ChildProcessError as error:
            raise SandboxError(
                "This program ignores SIGCHLD, or reaps every child, so mantlet cannot learn how "
                "its own ended. Call signal.signal(signal.SIGCHLD, signal.SIG_DFL) first."
            ) from error
        return None if status else b"".join(chunks)

    def run(self, folder: str, *args: str, data: bytes = b"") -> bytes | None:
        return self.finish(self.start(folder, *args, data=data))


def as_lines(items: Iterable[bytes]) -> bytes:
    return b"".join(item + b"\n" for item in items)


def object_names(kind: bytes, body: bytes) -> list[bytes]:
    """An object's name in each of git's formats."""
    import hashlib

    whole = b"%s %d\0%s" % (kind, len(body), body)
    return [make(whole).hexdigest().encode() for make in (hashlib.sha1, hashlib.sha256)]


def before_crlf(data: bytes) -> bytes:
    """What git would have converted to `data`, or else `data`.

    Git leaves no LF alone and doubles no CR. To YAML, a second CR is another line.
    """
    plain = data.replace(b"\r\n", b"\n")
    return plain if b"\r" not in plain and plain.replace(b"\n", b"\r\n") == data else data


def objects_in(batch: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """The name, kind and body of each object that `cat-file --batch` has found."""
    at = 0
    while (end := batch.find(b"\n", at)) >= 0:
        header, at = batch[at:end], end + 1
        if found := re.fullmatch(rb"(\w+) (\w+) (\d+)", header):  # or else "NAME missing"
            name, kind, size = found.groups()
            yield name, kind, batch[at : at + int(size)]
            at += int(size) + 1


def pointed_to(path: str, prefix: bytes = b"") -> str | None:
    """The real path that a one-line file such as `.git` or `commondir` names."""
    data = nofollow.read_regular(path)
    if not data or not data.startswith(prefix) or b"\0" in data:
        return None
    named = os.fsdecode(data[len(prefix) :].rstrip(b"\r\n"))
    return real_path(os.path.join(os.path.dirname(path), named))


def git_folder_of(tree: str) -> str:
    return pointed_to(f"{tree}/.git", b"gitdir: ") or real_path(f"{tree}/.git")


def planned_commands(plan: str) -> list[bytes]:
    *_, folder, name = plan.split("/")
    return re.findall(PLANS[folder][name], nofollow.read_regular(plan) or b"")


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
        common = folder
        tree = git.run("/", "config", "--file", f"{folder}/config", "core.worktree")
        if not tree or real_path(os.path.join(folder, os.fsdecode(tree[:-1]))) != workspace:
            return None
    # `common` becomes writable. As it holds `folder` and not the workspace, it lies outside only
    # if `folder` does, where the workspace's files cannot have forged the pointer back.
    if is_within(workspace, common) or is_within(home(), common):
        return None
    is_whole = all(os.path.exists(f"{common}/{name}") for name in ("HEAD", "objects", "refs"))
    return Repository(folder, common) if is_whole else None
