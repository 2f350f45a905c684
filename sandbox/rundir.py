"""One sandbox's folder on the host, and the journal that lets the next finish its sweep."""

from __future__ import annotations

import fcntl
import marshal
import os
from typing import TYPE_CHECKING

from mantlet.policy.places import workspace_state, write_atomic
from mantlet.sandbox.protect import nofollow

if TYPE_CHECKING:
    from collections.abc import Iterator

    from mantlet.sandbox.protect.sweep import Journal

INSIDE = "/run/mantlet"  # where commands see the subfolders `git` (writable) and `shown`

_FORMAT = 1


class RunDir:
    """`lock` is held as long as the sandbox lives.

    Its first byte is "b" while a command may be running. The keeper makes the second "e" when all
    have ended, so the file's time says when that was.
    """

    def __init__(self, workspace: str) -> None:
        self.state = os.path.realpath(workspace_state(workspace))
        self._parent = f"{self.state}/running"
        self.path = f"{self._parent}/{os.urandom(6).hex()}"
        os.makedirs(f"{self.path}/shown")
        os.mkdir(f"{self.path}/git")
        os.close(os.open(f"{self.path}/shown/empty", os.O_CREAT, 0o444))
        # It gets its name only once it is locked, or another start would take it for abandoned.
        self.lock = os.open(f"{self.path}/new", os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        os.rename(f"{self.path}/new", f"{self.path}/lock")
        self._journal = b""

    def mark(self, busy: bool) -> None:
        os.pwrite(self.lock, b"b-" if busy else b"--", 0)

    def write_journal(self, journal: Journal) -> None:
        data = marshal.dumps((_FORMAT, sorted(journal[0]), *journal[1:]), 2)
        if data != self._journal:
            self._journal = data
            write_atomic(f"{self.path}/journal", data)

    def held_by_busy_others(self) -> set[str] | None:
        """While another executor runs a command here, only these paths are surely the user's."""
        for folder, lock in self._others():
            if os.pread(lock, 2, 0) == b"b-" and (journal := _read_journal(folder)):
                return journal[0]
        return None

    def abandoned(self) -> Iterator[tuple[Journal, int | None]]:
        """Clear away the folders of killed executors, yielding the journals that need a sweep."""
        for folder, lock in self._others():
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            if not os.fstat(lock).st_nlink:
                continue
            flags = os.pread(lock, 2, 0)
            if flags[:1] == b"b" and (journal := _read_journal(folder)):
                yield journal, os.fstat(lock).st_mtime_ns if flags[1:] == b"e" else None
            nofollow.remove_tree(folder)

    def remove(self) -> None:
        try:
            nofollow.remove_tree(self.path)
        finally:
            os.close(self.lock)

    def _others(self) -> Iterator[tuple[str, int]]:
        for name in os.listdir(self._parent):
            if (folder := f"{self._parent}/{name}") != self.path:
                try:
                    lock = os.open(f"{folder}/lock", os.O_RDWR)
                except FileNotFoundError:
                    continue
                try:
                    yield folder, lock
                finally:
                    os.close(lock)


def _read_journal(folder: str) -> Journal | None:
    try:
        with open(f"{folder}/journal", "rb") as file:
            version, held, mounted, saved, cleared = marshal.load(file)
    except (OSError, ValueError, EOFError):
        return None
    return (set(held), mounted, saved, cleared) if version == _FORMAT else None
