"""Reads an overlay's upper folder, and compares it with the workspace beneath."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

from mantlet.policy.text import visible
from mantlet.rules.errors import MantletError
from mantlet.sandbox.files.beneath import PATH_MAX, File, Folder
from mantlet.sandbox.files.content import load

BLOCK = 1 << 20
MAX_DEPTH = 256
# Passes items through, given a label and their number, or 0 where that is not known.
Progress = Callable[[Iterable[Any], str, int], Iterable[Any]]


class DraftError(MantletError):
    """A draft cannot be found, read or applied. It is kept as it was."""


class Trees(NamedTuple):
    """Descriptors of the two folders."""

    workspace: int
    upper: int


class Change(NamedTuple):
    path: str
    old: os.stat_result | None  # in the workspace
    new: os.stat_result | None  # in the draft

    @property
    def kind(self) -> str:
        return "added" if self.old is None else "deleted" if self.new is None else "modified"

    @property
    def in_git(self) -> bool:
        return "/.git/" in f"/{self.path}"


def is_folder(status: os.stat_result | None) -> bool:
    return status is not None and stat.S_ISDIR(status.st_mode)


def lineage(path: str) -> list[str]:
    """The folders above a path, and the path itself."""
    return list(accumulate(path.split("/"), "{}/{}".format))


@contextmanager
def naming(path: str, advice: str = "The draft is kept.") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DraftError(f"{visible(path[:300], keep='')}: {error.strerror}. {advice}") from error


def survey(trees: Trees) -> Iterator[tuple[Change, bool]]:
    """Each path that the draft covers, a folder before its entries, and whether it differs."""
    root = os.fstat(trees.upper)
    pending = [(Change("", root, root), False)]
    while pending:
        parent, opaque = pending.pop()
        with naming(parent.path or "."), ExitStack() as stack:
            if parent.path.count("/") >= MAX_DEPTH or len(parent.path) > PATH_MAX:
                raise OSError(errno.ENAMETOOLONG, "The folders are nested too deeply")
            lower, upper = (
                stack.enter_context(Folder(tree, parent.path)) if is_folder(status) else None
                for tree, status in zip(trees, (parent.old, parent.new), strict=True)
            )
            # An opaque folder was removed and made again: all that it does not hold is deleted.
            opaque = opaque or upper is None or _is_opaque(upper)
            names = set() if upper is None else set(os.listdir(upper))
            if opaque and lower is not None:
                names.update(os.listdir(lower))
            for name in sorted(names):
                path = f"{parent.path}/{name}" if parent.path else name
                with naming(path):
                    change = Change(path, status_of(lower, name), _kept(status_of(upper, name)))
                    differs = _differs(change, lower, upper, name)
                yield change, differs
                if is_folder(change.old) or is_folder(change.new):
                    pending.append((change, opaque))


def _is_opaque(folder: int) -> bool:
    name = "user.overlay.opaque"
    return name in os.listxattr(folder) and os.getxattr(folder, name) == b"y"


def status_of(folder: int | None, name: str) -> os.stat_result | None:
    try:
        return None if folder is None else os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def _kept(status: os.stat_result | None) -> os.stat_result | None:
    """A device in the upper folder marks a deletion. Sockets and FIFOs are not carried over."""
    kinds = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    return status if status and stat.S_IFMT(status.st_mode) in kinds else None


def _differs(change: Change, lower: int | None, upper: int | None, name: str) -> bool:
    _, old, new = change
    if old is None or new is None or lower is None or upper is None:
        return old is not new
    if (old.st_mode ^ new.st_mode) & ~0o7000:  # Set-id bits are never applied.
        return True
    if is_folder(new):
        return False
    if stat.S_ISLNK(new.st_mode):
        return os.readlink(name, dir_fd=lower) != os.readlink(name, dir_fd=upper)
    if old.st_size != new.st_size:
        return True
    with File(lower, name) as one, File(upper, name) as other:
        size = min(new.st_size, BLOCK)
        starts = range(0, new.st_size, BLOCK)
        return any(one.read(size, start) != other.read(size, start) for start in starts)


def content(tree: int, path: str) -> bytes:
    """A file's bytes, or where a symlink points."""
    parent, _, name = path.rpartition("/")
    with Folder(tree, parent) as folder:
        if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            return os.fsencode(os.readlink(name, dir_fd=folder))
        with File(folder, name) as file:
            return load(file)
