"""Reaches files beneath a descriptor, while other processes may be swapping symlinks.

Only `resolve` reads symlinks, and it opens nothing. All else opens one name at a time and never
follows a link, so what it opens is at the very path that was judged.
"""

import errno
import os
import stat
from contextlib import suppress

from mantlet.rules.paths import MAX_LINKS, link_chain

PATH_MAX = 4096
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def inside(workspace: str, path: str) -> str | None:
    """An absolute path as seen from the workspace: "" for itself, None for one outside."""
    return path[len(workspace) + 1 :] if f"{path}/".startswith(f"{workspace}/") else None


def resolve(root: int, workspace: str, path: str) -> str:
    """Like `os.path.realpath`, with the workspace as `root` shows it."""
    if len(path) > PATH_MAX:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    if 0 in os.fsencode(path):  # which also refuses text that has no encoding
        raise ValueError("The path holds a NUL")
    *links, real = link_chain(
        path, workspace, lambda step: os.readlink(inside(workspace, step) or step, dir_fd=root)
    )
    if len(links) > MAX_LINKS:
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    return real


def _open(root: int, path: str, flags: int) -> int:
    *folders, name = path.split("/")
    if name == ".." or ".." in folders:
        raise ValueError(f"{path!r} is not a resolved path")
    here = root
    try:
        for folder in folders:
            above, here = here, os.open(folder, FOLDER | os.O_PATH, dir_fd=here)
            if above != root:
                os.close(above)
        return os.open(name or ".", flags | os.O_NOFOLLOW, dir_fd=here)
    finally:
        if here != root:
            os.close(here)


def make_folders(root: int, path: str) -> None:
    parent = ""
    for name in filter(None, path.split("/")):
        with Folder(root, parent) as folder, suppress(FileExistsError):
            os.mkdir(name, dir_fd=folder)
        parent = os.path.join(parent, name)


class Folder:
    """A context manager for the descriptor of the folder at `path`, which holds no symlink."""

    def __init__(self, root: int, path: str) -> None:
        self.fd = _open(root, path, FOLDER)

    def __enter__(self) -> int:
        return self.fd

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)


class File:
    """A context manager for reading the regular file at `path`. It opens no device or FIFO."""

    def __init__(self, root: int, path: str) -> None:
        handle = _open(root, path, os.O_PATH)
        try:
            self.status = os.fstat(handle)
            if stat.S_ISDIR(self.status.st_mode):
                raise OSError(errno.EISDIR, "It is a folder, not a file")
            if not stat.S_ISREG(self.status.st_mode):
                raise OSError(errno.EINVAL, "It is not a regular file")
            self.fd = os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
        finally:
            os.close(handle)

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *_: object) -> None:
        if self.fd >= 0:
            os.close(self.fd)

    def detach(self) -> int:
        """The descriptor, which the caller must now close."""
        fd, self.fd = self.fd, -1
        return fd

    def read(self, size: int, start: int = 0) -> bytes:
        data = os.pread(self.fd, size, start)
        # Network and FUSE file systems may return less than there is.
        while len(data) < min(size, self.status.st_size - start):
            if not (more := os.pread(self.fd, size - len(data), start + len(data))):
                break
            data += more
        return data
