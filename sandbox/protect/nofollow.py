"""File access that follows no symlink, for places where a command may be swapping them."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from mantlet.rules.lite import NamedTuple

LARGEST_FILE = 16 << 20
PLAIN = 0o100644  # the mode of an ordinary file


class Content(NamedTuple):
    mode: int
    data: bytes | None  # a symlink's target; None for a special, unreadable or oversized file


def open_folder(path: str, create: bool = False) -> int:
    fd = os.open("/", os.O_PATH)
    try:
        for name in filter(None, path.split("/")):
            if create and not os.access(name, os.F_OK, dir_fd=fd, follow_symlinks=False):
                os.mkdir(name, dir_fd=fd)
            parent, fd = fd, os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=fd)
            os.close(parent)
    except OSError:
        os.close(fd)
        raise
    return fd


class Parent:
    """`with Parent(path) as (fd, name)`: the folder that holds `path`, and its name there."""

    def __init__(self, path: str, create: bool = False) -> None:
        folder, self._name = os.path.split(path)
        self._fd = open_folder(folder, create)

    def __enter__(self) -> tuple[int, str]:
        return self._fd, self._name

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)


def read(path: str) -> Content | None:
    """None if `path` is not there."""
    try:
        with Parent(path) as (folder, name):
            status = os.lstat(name, dir_fd=folder)
            if stat.S_ISLNK(status.st_mode):
                return Content(status.st_mode, os.fsencode(os.readlink(name, dir_fd=folder)))
            if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_FILE:
                return Content(status.st_mode, None)
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return Content(0, None)
    try:
        return Content(status.st_mode, os.read(fd, status.st_size + 1))
    except OSError:
        return Content(0, None)
    finally:
        os.close(fd)


def read_regular(path: str) -> bytes | None:
    found = read(path)
    return found.data if found and stat.S_ISREG(found.mode) else None


def put(path: str, content: Content) -> None:
    """Make `path` hold `content`, at once."""
    data = content.data or b""
    with Parent(path, create=True) as (folder, name):
        temporary = f".mantlet-{os.urandom(6).hex()}"
        if stat.S_ISLNK(content.mode):
            os.symlink(data, temporary, dir_fd=folder)
        else:
            fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            with open(fd, "wb") as file:
                file.write(data)
                os.fchmod(fd, content.mode & 0o777)
        os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)


def overwrite(path: str, data: bytes) -> None:
    """Write into the same file. Replacing it would drop the mount that covers it."""
    with Parent(path) as (folder, name):
        fd = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    with open(fd, "wb") as file:
        file.write(data)
        file.truncate()


def walk(top: str) -> Iterator[tuple[str, int]]:
    """`top` and all below it, each with its mode. A folder that cannot be listed has mode 0."""
    pending = [top]
    while pending:
        path = pending.pop()
        try:
            mode = os.lstat(path).st_mode
            if stat.S_ISDIR(mode):
                pending += [f"{path}/{name}" for name in os.listdir(path)]
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            mode = 0
        yield path, mode


def removing(top: str) -> Iterator[None]:
    """Delete one of mantlet's own folders, whatever depth and modes a command gave its contents.

    No symlink that is swapped in meanwhile is followed. It yields about once for each entry.
    """
    with _held_open(top) as root:
        while entries := list(os.scandir(root)):
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    yield from _dissolving(entry.path, root)
                else:
                    os.unlink(entry.path)
                    yield
    os.rmdir(top)


def _dissolving(path: str, root: str) -> Iterator[None]:
    """Remove a folder. Its subfolders move to `root`, so that no depth builds up."""
    with _held_open(path) as folder:
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                with _held_open(entry.path):  # Moving a folder takes the right to write to it.
                    os.rename(entry.path, f"{root}/{os.urandom(8).hex()}")
            else:
                os.unlink(entry.path)
            yield
    os.rmdir(path)


@contextmanager
def _held_open(folder: str) -> Iterator[str]:
    """A name that stays with this folder, in which its owner may now do anything."""
    fd = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if not os.access(held := f"/proc/self/fd/{fd}", os.R_OK | os.W_OK | os.X_OK):
            os.chmod(held, 0o700)
        yield held
    finally:
        os.close(fd)


def remove_tree(top: str) -> None:
    for _ in removing(top):
        pass
