"""Takes things out of the workspace without deleting them, and puts the user's files back."""

from __future__ import annotations

import os
import stat
import time

from mantlet.sandbox.protect import nofollow

_LONGEST_NAME = 400


class Batch:
    """One sweep's folder in the quarantine. It is made when the first thing goes in."""

    def __init__(self, state: str, workspace: str) -> None:
        self.path = f"{state}/quarantine/{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        self._workspace = workspace

    def take(self, path: str) -> None:
        import shutil

        with nofollow.Parent(path) as (folder, name):
            unlock(folder)
            fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
            try:
                mode = unlock(fd)
            finally:
                os.close(fd)
            if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                os.unlink(name, dir_fd=folder)  # It holds no data.
            else:
                shutil.move(f"/proc/self/fd/{folder}/{name}", self.place_for(path))

    def place_for(self, path: str) -> str:
        """A free name: the file's own, or a flat one where that is too deep or is taken."""
        os.makedirs(self.path, mode=0o700, exist_ok=True)
        name = path.removeprefix(self._workspace + "/").lstrip("/")
        place = f"{self.path}/{name}"
        try:
            if len(name) < _LONGEST_NAME and not os.path.lexists(place):
                # A symlink that went in earlier must not lead this one out.
                os.close(nofollow.open_folder(os.path.dirname(place), create=True))
                return place
        except OSError:
            pass
        return f"{self.path}/{os.urandom(4).hex()}-{os.path.basename(name)[-50:]}"

    def clear_way(self, path: str, root: str) -> None:
        """Take whatever would keep a file from being put at `path`, which lies below `root`."""
        step = root
        for name in path[len(root) + 1 :].split("/"):
            reopen(step)
            step = f"{step}/{name}"
            if (found := nofollow.read(step)) is None:
                return
            if step == path or not stat.S_ISDIR(found.mode):
                self.take(step)
                return


def unlock(fd: int) -> int:
    """Give the owner back the rights that a command took away to keep the sweep out."""
    mode = os.fstat(fd).st_mode
    needed = 0o700 if stat.S_ISDIR(mode) else 0o400
    if mode & needed != needed:
        os.chmod(f"/proc/self/fd/{fd}", stat.S_IMODE(mode) | needed)
    return mode


def reopen(folder: str) -> None:
    fd = nofollow.open_folder(folder)
    try:
        unlock(fd)
    finally:
        os.close(fd)


def remove_empty_folders(top: str) -> None:
    for path, mode in reversed(list(nofollow.walk(top))):
        if stat.S_ISDIR(mode):
            try:
                with nofollow.Parent(path) as (folder, name):
                    os.rmdir(name, dir_fd=folder)
            except OSError:
                continue
