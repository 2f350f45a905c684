"""One sandbox's folder on the host, and the journal that lets the next finish its sweep."""

from __future__ import annotations

import fcntl
import marshal
import os
import time
from contextlib import suppress

from mantlet.policy.places import is_within, state_home, workspace_state, write_atomic
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.protect import nofollow, stamps

if TYPE_CHECKING:
    from collections.abc import Iterator

    from mantlet.sandbox.protect.holdings import State

INSIDE = "/run/mantlet"  # where commands see the subfolders `git` (writable) and `shown`

_FORMAT = 4


class Unswept:
    """Another sandbox's journal. Its commands ran from `since` to `until`, if the end is known."""

    __slots__ = ("since", "state", "until", "writable")

    def __init__(self, since: int, until: int | None, state: State) -> None:
        self.since, self.until, self.state = since, until, state
        self.writable = ["/"]  # narrower for a sandbox of another workspace


class RunDir:
    """`lock` is held as long as the sandbox lives.

    Its first byte is "b" from the start of a command until a complete sweep after the last. The
    keeper makes the second "e" when all have ended, so the file's time says when that was. The
    rest is the time at which the first began.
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
        self._unmounted: list[str] = []
        self._announced = f"{state_home()}/unmounted"  # a symlink to each such sandbox's folder
        self.since = 0  # when it became busy, if it is

    def make_temp(self) -> str:
        """Its real path: in /tmp where that will do, as a socket's path must fit in 107 bytes."""
        temp = f"{self.path}/tmp"
        with suppress(OSError):
            if not os.statvfs(shared := os.path.realpath("/tmp")).f_flag & os.ST_NOEXEC:
                os.mkdir(short := f"{shared}/mantlet-{os.path.basename(self.path)}", 0o700)
                os.symlink(short, temp)
                return short
        os.mkdir(temp)
        return temp

    def mark(self, busy: bool) -> None:
        if busy != bool(self.since):
            self.since = stamps.now() if busy else 0
            os.pwrite(self.lock, b"%s-%020d" % (b"b" if busy else b"-", self.since), 0)

    def write_journal(self, state: State) -> None:
        data = marshal.dumps((_FORMAT, dict(state)), 2)
        if data != self._journal:
            self._journal = data
            write_atomic(f"{self.path}/journal", data)

    def announce(self, writable: list[str]) -> None:
        """Tell other workspaces' sandboxes that no mount protects anything in these folders."""
        self._unmounted = writable
        write_atomic(f"{self.path}/unmounted", marshal.dumps(writable))
        os.makedirs(self._announced, mode=0o700, exist_ok=True)
        os.symlink(self.path, f"{self._announced}/{os.path.basename(self.path)}")

    def busy_others(self) -> list[Unswept]:
        """The executors that have yet to sweep here: since when, and what they hold."""
        found = (_unswept(folder, lock) for folder, lock in self._others(self._parent))
        return [journal for journal in found if journal]

    def busy_neighbours(self) -> Iterator[Unswept]:
        """The same for the living ones of other workspaces, such as a linked work tree."""
        for link, lock in self._others(self._announced) if self._unmounted else ():
            if _take(lock):
                _withdraw(link)
                continue
            data = nofollow.read_regular(f"{(folder := os.path.realpath(link))}/unmounted")
            theirs: list[str] = marshal.loads(data) if data else []
            meets = any(is_within(a, b) or is_within(b, a) for a in theirs for b in self._unmounted)
            if meets and not is_within(folder, self.state) and (journal := _unswept(folder, lock)):
                journal.writable = theirs
                yield journal

    def abandoned(self) -> Iterator[Unswept]:
        """Clear away the folders of killed executors, yielding the journals that need a sweep."""
        for folder, lock in self._others(self._parent):
            if _take(lock) and os.fstat(lock).st_nlink:
                if journal := _unswept(folder, lock):
                    yield journal
                self._remove(folder)

    def remove(self) -> None:
        """After a sweep that failed, the folder stays for the next start to find."""
        try:
            if not self.since:
                self._remove(self.path)
        finally:
            os.close(self.lock)

    def _remove(self, folder: str) -> None:
        _withdraw(f"{self._announced}/{os.path.basename(folder)}")
        with suppress(OSError):
            # After a reboot, someone else may have taken the name.
            if os.lstat(short := os.readlink(f"{folder}/tmp")).st_uid == os.geteuid():
                nofollow.remove_tree(short)
        nofollow.remove_tree(folder)

    def _others(self, parent: str) -> Iterator[tuple[str, int]]:
        for name in os.listdir(parent):
            if (folder := f"{parent}/{name}") != self.path:
                try:
                    lock = os.open(f"{folder}/lock", os.O_RDWR)
                except FileNotFoundError:
                    continue
                try:
                    yield folder, lock
                finally:
                    os.close(lock)


def _withdraw(link: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(link)


def _take(lock: int) -> bool:
    """False while its sandbox lives."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _unswept(folder: str, lock: int) -> Unswept | None:
    flags = os.pread(lock, 22, 0)
    if flags[:1] != b"b":
        return None
    try:
        with open(f"{folder}/journal", "rb") as file:
            version, state = marshal.load(file)
    except (OSError, ValueError, EOFError):
        return None
    written = os.fstat(lock).st_mtime_ns
    # After a power loss there is no "e", but nothing has outlived the last boot.
    boot = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    until = written if flags[1:2] == b"e" else boot if written < boot else None
    return Unswept(int(flags[2:]), until, state) if version == _FORMAT else None
