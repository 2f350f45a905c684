"""Where things live: the workspace, and mantlet's own config, state and caches outside it."""

import os
import sys

# hashlib offers this same function, after loading OpenSSL, which a cold start cannot afford.
from _blake2 import blake2b
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import cache

from mantlet.rules.errors import ConfigError
from mantlet.rules.paths import link_chain, real_path

# Some C libraries have no function for this call.
_STATX = (
    {"x86_64": 332, "aarch64": 291}.get(os.uname().machine) if sys.platform == "linux" else None
)


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=20).hexdigest()


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it. Both are absolute and normal."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_within_any(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)


def is_gits(path: str, workspace: str, known: Container[str] = ()) -> bool:
    """Whether a real path is for git alone to write: all in a git folder but its `info/exclude`.

    Refs, an index or a repository that a file tool wrote would pass for the user's. Those decide
    which commits are trusted, and whose config and hooks the host obeys. The `known` git folders
    count whatever they hold now.
    """
    folder = path
    while folder != workspace and is_within(folder := os.path.dirname(folder), workspace):
        head, *stores = (f"{folder}/{name}" for name in ("HEAD", "objects", "commondir"))
        is_named = folder.endswith("/.git") or folder in known
        if is_named or (os.path.lexists(head) and any(map(os.path.lexists, stores))):
            among_refs = "/refs/" in path.removeprefix(workspace)  # Branches can have any name.
            return among_refs or not (path == f"{folder}/info/exclude" and os.path.isdir(folder))
    return False


def home() -> str:
    return _real_home(os.path.expanduser("~"))


@cache
def _real_home(named: str) -> str:
    return os.path.realpath(named)


def _xdg(variable: str, default: str) -> str:
    base = os.environ.get(variable, "")
    # The XDG specification says to ignore a relative path.
    return os.path.normpath(
        f"{base if os.path.isabs(base) else os.path.join(home(), default)}/mantlet"
    )


def config_home() -> str:
    return _xdg("XDG_CONFIG_HOME", ".config")


def state_home() -> str:
    return _xdg("XDG_STATE_HOME", ".local/state")


def cache_home() -> str:
    return _xdg("XDG_CACHE_HOME", ".cache")


@cache
def install_paths() -> tuple[str, ...]:
    """The real folders of mantlet's code and of the interpreter that runs it."""
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    # In a checkout the layers are symlinks to folders beside the package.
    layers = [os.path.join(package, name) for name in ("rules", "policy", "sandbox", "agent")]
    return tuple(sorted(set(map(real_path, (package, *layers, sys.prefix, sys.base_prefix)))))


def find_workspace(start: str | os.PathLike[str]) -> str:
    """The git top level that holds `start`, else `start` itself."""
    folder = start = os.path.realpath(start)
    user = home()
    # A repository of dotfiles in home does not make all of home the workspace.
    while not is_within(user, folder):
        if os.path.lexists(os.path.join(folder, ".git")):
            return check_workspace(folder)
        folder = os.path.dirname(folder)
    return check_workspace(start)


def choose_workspace(path: str | os.PathLike[str] | None) -> str:
    """The folder that was named, else the workspace that holds the current folder."""
    try:
        return find_workspace(".") if path is None else check_workspace(path)
    except FileNotFoundError as error:
        raise ConfigError("The current folder no longer exists.") from error


def check_workspace(path: str | os.PathLike[str]) -> str:
    """The real path of a folder that is fit to be a workspace."""
    workspace = os.path.realpath(path)
    if not os.path.isdir(workspace):
        raise ConfigError(f"The workspace {os.fspath(path)} is not a folder.")
    if is_within(home(), workspace):
        raise ConfigError(
            f"The workspace cannot be {workspace}, which holds your whole home folder. "
            "Change to a project's folder, or name one with --workspace."
        )
    for kind, own in ("CONFIG", config_home()), ("STATE", state_home()), ("CACHE", cache_home()):
        if any(is_within(step, workspace) for step in link_chain(own)):
            raise ConfigError(
                f"mantlet's own folder {own} lies inside the workspace {workspace}, where the "
                f"repository could change it. Point XDG_{kind}_HOME outside the workspace."
            )
    return workspace


def workspace_state(workspace: str) -> str:
    """The private folder for what mantlet remembers of this workspace."""
    return _private(os.path.join(state_home(), "workspaces", identity(workspace)))


def workspace_cache(workspace: str) -> str:
    """The private folder for this workspace's caches."""
    return _private(os.path.join(cache_home(), "workspaces", identity(workspace)))


def write_atomic(path: str, data: bytes) -> None:
    """Replace `path` with a private file, so that a reader sees all of the old or the new."""
    _private(os.path.dirname(path))
    temporary = f"{path}.{os.urandom(6).hex()}.tmp"
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    finally:
        if os.path.lexists(temporary):
            os.unlink(temporary)


def _private(folder: str) -> str:
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
    except OSError as error:
        raise ConfigError(
            f"Cannot make mantlet's folder {folder}: {error.strerror}. "
            "Point XDG_STATE_HOME and XDG_CACHE_HOME at folders that you can write."
        ) from error
    return folder


def identity(workspace: str) -> str:
    """A name for this folder, and for the repository in it, that no later clone shares.

    It rests on birth times, which no process can set. Removing `.git`, or making the first one,
    keeps the name; putting another in its place starts a new one.
    """
    workspace = real_path(os.path.abspath(workspace))
    git = os.path.join(workspace, ".git")
    name, record = _record(workspace)
    if not os.path.exists(record):
        # In a container, a folder from the image is born again at its first change. Make that now.
        for path in workspace, git:
            with suppress(OSError):
                os.lchown(path, -1, -1)
        name, record = _record(workspace)
        _private(os.path.dirname(record))
        open(record, "a").close()
    born = _mark(git) if os.path.lexists(git) else None
    with open(record) as file:
        seen = file.read().split()
    if born and born not in seen:
        seen.append(born)
        write_atomic(record, " ".join(seen).encode())
    turn = seen.index(born) if born else len(seen) - 1
    return name if turn <= 0 else f"{name}-{turn}"


def _record(workspace: str) -> tuple[str, str]:
    """The folder's name, and the file that lists each `.git` that it has held."""
    stamp = digest(os.fsencode(f"{workspace}\0{_mark(workspace)}"))[:20]
    name = f"{os.path.basename(workspace)[:40]}-{stamp}"
    return name, os.path.join(state_home(), "repositories", name)


def _mark(path: str) -> str:
    """An inode number is the last resort: a new folder often reuses it, and a new mount may not."""
    inode, born = birth(path)
    return born.hex() or str(inode)


def birth(path: str, follow: bool = False) -> tuple[int, bytes]:
    """The inode number of `path`, and when it was made, if its file system keeps that."""
    if _STATX:
        from mantlet.policy.libc import address_of, syscall

        at_fdcwd, no_follow, statx_btime = -100, 0x100, 0x800
        statx = bytearray(256)
        flags = 0 if follow else no_follow
        failed = syscall(_STATX, at_fdcwd, path, flags, statx_btime, address_of(statx))
        if not failed and int.from_bytes(statx[:4], sys.byteorder) & statx_btime:
            return int.from_bytes(statx[32:40], sys.byteorder), bytes(statx[80:92])
    status = os.stat(path, follow_symlinks=follow)
    return status.st_ino, str(getattr(status, "st_birthtime", "")).encode()
