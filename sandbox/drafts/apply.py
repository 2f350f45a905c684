"""Carries a draft's changes into the workspace.

Each step is atomic, and the draft stays whole until the last is on disk. So after an interruption,
applying again finds just the steps that are left.
"""

import ctypes
import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from typing import NamedTuple

from mantlet.sandbox.drafts.baseline import matches, signature
from mantlet.sandbox.drafts.survey import (
    Change,
    Progress,
    Trees,
    content,
    is_folder,
    lineage,
    naming,
    status_of,
)
from mantlet.sandbox.files.atomic import inherit, replace
from mantlet.sandbox.files.beneath import File, Folder
from mantlet.sandbox.files.closer import Closer

_ADVICE = "The draft is kept, and applying it again goes on from here."


def carry_over(changes: list[Change], trees: Trees, temp: str, progress: Progress) -> None:
    """`changes` has each folder before its entries. `temp` is the same on each attempt."""
    folders = [change for change in changes if is_folder(change.new)]
    files = [change for change in changes if change.new and not is_folder(change.new)]
    retyped = {c.path for c in changes if c.old and c.new and is_folder(c.old) != is_folder(c.new)}
    gone = [change for change in reversed(changes) if not change.new or change.path in retyped]
    in_the_way = {change.path for change in gone if not retyped.isdisjoint(lineage(change.path))}
    steps = [
        *((_delete, change) for change in gone if change.path in in_the_way),
        *((_make_folder, change) for change in folders),
        *((_put, change) for change in sorted(files, key=_turn)),
        # These come late, so that what the draft moved is never missing from both places.
        *((_delete, change) for change in gone if change.path not in in_the_way),
        *((_set_mode, change) for change in reversed(folders)),
    ]
    with closing(Closer()) as closer:
        for step, change in progress(steps, "Applying", len(steps)):
            parent, _, name = change.path.rpartition("/")
            with naming(change.path, _ADVICE), _writable(trees.workspace, parent) as folder:
                step(change, _Place(trees, folder, name, temp, closer))
    if ctypes.CDLL(None, use_errno=True).syncfs(trees.workspace):
        with naming("The workspace's disk", _ADVICE):
            raise OSError(code := ctypes.get_errno(), os.strerror(code))


@contextmanager
def _writable(root: int, path: str) -> Iterator[int]:
    """Commands may have changed what a read-only folder holds, with or without opening it up."""
    with Folder(root, path) as folder, ExitStack() as stack:
        if not (mode := os.fstat(folder).st_mode) & stat.S_IWUSR:
            os.fchmod(folder, mode | stat.S_IWUSR)
            stack.callback(os.fchmod, folder, mode)
        yield folder


def _turn(change: Change) -> tuple[int, int]:
    """Git's objects go first, and what points to them last. Files keep their order, for make."""
    stage = 1 if not change.in_git else 0 if "/objects/" in change.path else 2
    return stage, change.new.st_mtime_ns if change.new else 0


class _Place(NamedTuple):
    trees: Trees
    folder: int
    name: str
    temp: str
    closer: Closer

    def expect(self, old: os.stat_result | None) -> None:
        """The user may save a file while a long apply runs."""
        if not matches(signature(old), status_of(self.folder, self.name)):
            raise OSError(errno.ESTALE, "It changed in the workspace just now")


def _delete(change: Change, place: _Place) -> None:
    place.expect(change.old)
    (os.rmdir if is_folder(change.old) else os.unlink)(place.name, dir_fd=place.folder)


def _make_folder(change: Change, place: _Place) -> None:
    if not is_folder(change.old):
        os.mkdir(place.name, 0o700, dir_fd=place.folder)


def _set_mode(change: Change, place: _Place) -> None:
    assert change.new
    with Folder(place.folder, place.name) as folder:
        os.fchmod(folder, os.fstat(folder).st_mode & 0o7000 | change.new.st_mode & 0o777)


def _put(change: Change, place: _Place) -> None:
    assert change.new
    trees, folder, name, temp, closer = place
    old = None if is_folder(change.old) else change.old
    with suppress(FileNotFoundError):
        os.unlink(temp, dir_fd=folder)  # from an attempt that was killed
    if stat.S_ISLNK(change.new.st_mode):
        place.expect(old)
        os.symlink(content(trees.upper, change.path), temp, dir_fd=folder)
        os.rename(temp, name, src_dir_fd=folder, dst_dir_fd=folder)
        return
    was_file = old and stat.S_ISREG(old.st_mode)
    with (
        File(trees.upper, change.path) as source,
        File(folder, name) if was_file else nullcontext() as previous,
    ):

        def fill(fd: int) -> None:
            if previous:
                inherit(fd, previous)
            os.fchmod(fd, source.status.st_mode & 0o777)
            _copy(source, fd)
            place.expect(old)

        replace(folder, name, fill, temp)
        if previous:
            closer.take(previous.detach())


def _copy(source: File, fd: int) -> None:
    """Holes stay holes: a huge sparse file costs a draft nothing, and would fill a disk."""
    end, size = 0, source.status.st_size
    while end < size:
        try:
            at = os.lseek(source.fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            os.ftruncate(fd, size)
            return
        end = os.lseek(source.fd, at, os.SEEK_HOLE)
        os.lseek(fd, at, os.SEEK_SET)
        while at < end and (sent := os.sendfile(fd, source.fd, at, min(end - at, 1 << 30))):
            at += sent
