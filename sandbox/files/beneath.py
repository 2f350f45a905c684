"""Reaches files beneath a descriptor, while other processes may be swapping symlinks.

Only `resolve` reads symlinks, and it opens nothing. All else opens one name at a time and never
follows a link, so what it opens is at the very path that was judged.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress

MAX_LINKS = 40  # as in the kernel
PATH_MAX = 4096
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Without O_NONBLOCK, a FIFO swapped in at the last moment would hang the caller.
FILE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def inside(workspace: str, path: str) -> str | None:
    """An absolute path as seen from the workspace: "" for itself, None for one outside."""
    return path[len(workspace) + 1 :] if f"{path}/".startswith(f"{workspace}/") else None


def resolve(root: int, workspace: str, path: str) -> str:
    """Like `os.path.realpath`, with the workspace as `root` shows it."""
    if len(path) > PATH_MAX:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    here, links = "" if path.startswith("/") else workspace, 0
    names = path.split("/")[::-1]
    while names:
        name = names.pop()
        if name == "..":
            here = here.rpartition("/")[0]
        elif name not in ("", "."):
            step = f"{here}/{name}"
            try:
                link = os.readlink(inside(workspace, step) or step, dir_fd=root)
            except OSError:  # No symlink. If it is missing, opening it will say so.
                here = step
                continue
            if (links := links + 1) > MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            here = "" if link.startswith("/") else here
            names += link.split("/")[::-1]
    return here or "/"


class Folder:
    """A context manager for the descriptor of the folder at `path`, which holds no symlink."""

    def __init__(self, root: int, path: str, create: bool = False) -> None:
        names = path.split("/") if path else ["."]
        if ".." in names:
            raise ValueError(f"{path!r} is not a resolved path")
        self.fd = root
        for name in names:
            parent = self.fd
            try:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=parent)
                self.fd = os.open(name, FOLDER, dir_fd=parent)
            finally:
                if parent != root:
                    os.close(parent)

    def __enter__(self) -> int:
        return self.fd

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)


class File:
    """A context manager for a regular file in `folder`. It never opens a device or a FIFO."""

    def __init__(self, folder: int, name: str, flags: int = os.O_RDONLY) -> None:
        handle = os.open(name or ".", os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        try:
            self.status = os.fstat(handle)
            if stat.S_ISDIR(self.status.st_mode):
                raise OSError(errno.EISDIR, "It is a folder, not a file")
            if not stat.S_ISREG(self.status.st_mode):
                raise OSError(errno.EINVAL, "It is not a regular file")
            self.fd = os.open(f"/proc/self/fd/{handle}", flags | os.O_NONBLOCK)
        finally:
            os.close(handle)

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    def read(self, size: int, start: int = 0) -> bytes:
        data = os.pread(self.fd, size, start)
        # Network and FUSE file systems may return less than there is.
        while len(data) < min(size, self.status.st_size - start):
            if not (more := os.pread(self.fd, size - len(data), start + len(data))):
                break
            data += more
        return data


def stamp(status: os.stat_result) -> tuple[int, ...]:
    """Differs once the file has been written or replaced."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def write_all(fd: int, pieces: Iterable[bytes | memoryview]) -> None:
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            rest = rest[os.write(fd, rest) :]


def inherit(fd: int, old: File) -> None:
    """Give a new file the owner, mode and ACLs of the one it replaces, as far as we may."""
    new = os.fstat(fd)
    if (new.st_uid, new.st_gid) != (old.status.st_uid, old.status.st_gid):
        with suppress(OSError):  # Anyone may pick among their groups, so that comes first.
            os.fchown(fd, -1, old.status.st_gid)
            os.fchown(fd, old.status.st_uid, -1)
    with suppress(OSError):
        for name in os.listxattr(old.fd):
            if name != "security.capability":
                os.setxattr(fd, name, os.getxattr(old.fd, name))
    # Set-id bits, like capabilities, were granted to the old content.
    os.fchmod(fd, old.status.st_mode & 0o777)


def temp_name() -> str:
    return f".mantlet-{os.urandom(6).hex()}.tmp"


def replace(folder: int, name: str, fill: Callable[[int], None], temp: str = "") -> None:
    """Put a new file at `name` in one step. Other hard links to the old one keep their content.

    `fill` writes it. Where the file system allows, it has no name until then, so that being
    killed leaves nothing behind.
    """
    temp, named = temp or temp_name(), False
    try:
        fd = os.open(".", os.O_WRONLY | os.O_TMPFILE, 0o666, dir_fd=folder)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        fd, named = os.open(temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), True
    try:
        fill(fd)
        if not named:
            os.link(f"/proc/self/fd/{fd}", temp, dst_dir_fd=folder)
        os.rename(temp, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(temp, dir_fd=folder)
        raise
    finally:
        os.close(fd)
