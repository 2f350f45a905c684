"""Changes a file in one step, or not at all."""

import errno
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from mantlet.sandbox.files.beneath import File

Pieces = Sequence[bytes | memoryview]


def write_all(fd: int, pieces: Pieces) -> None:
    written = os.writev(fd, pieces)
    # Only a disk that is filling up takes less, and the next write then names the cause.
    if written < sum(map(len, pieces)):
        write_all(fd, [b"".join(pieces)[written:]])


def append(file: File, pieces: Pieces) -> None:
    fd = os.open(f"/proc/self/fd/{file.fd}", os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
    try:
        size = os.fstat(fd).st_size
        try:
            write_all(fd, pieces)
        except OSError:
            os.ftruncate(fd, size)
            raise
    finally:
        os.close(fd)


def inherit(fd: int, old: File) -> None:
    """Give a new file the owner, mode and ACLs of the one it replaces, as far as we may."""
    new = os.fstat(fd)
    if (new.st_uid, new.st_gid) != (old.status.st_uid, old.status.st_gid):
        with suppress(OSError):  # Anyone may pick among their groups, so that comes first.
            os.fchown(fd, -1, old.status.st_gid)
            os.fchown(fd, old.status.st_uid, -1)
    with suppress(OSError):  # The folder's default one may let in users whom the old file kept out.
        os.removexattr(fd, "system.posix_acl_access")
    with suppress(OSError):
        for name in os.listxattr(old.fd):
            if name != "security.capability":
                os.setxattr(fd, name, os.getxattr(old.fd, name))
    if new.st_mode != old.status.st_mode:
        # Set-id bits, like capabilities, were granted to the old content.
        os.fchmod(fd, old.status.st_mode & 0o777)


def replace(folder: int, name: str, fill: Callable[[int], None], temp: str = "") -> None:
    """Put a new file at `name` in one step. Other hard links to the old one keep their content.

    `fill` writes it. Where the file system allows, it has no name until then, so that being
    killed leaves nothing behind.
    """
    temp, named = temp or f".mantlet-{os.urandom(6).hex()}.tmp", False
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
        # Before it renames over a file, ext4 writes the new one out, so a power loss cannot
        # leave it empty. Exchanging the two would be quicker, and would lose that.
        os.rename(temp, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(temp, dir_fd=folder)
        raise
    finally:
        os.close(fd)
