"""An index of the notable names in the workspace: secret, protected, or part of a git folder.

A folder is listed again only when it has changed. inotify tells which have, once it is worth
setting up; until then, and wherever it fails, each folder's change time does.
"""

from __future__ import annotations

import marshal
import os
import stat
from typing import TYPE_CHECKING

from mantlet.policy.places import digest, is_within, write_atomic
from mantlet.sandbox import shipped
from mantlet.sandbox.protect import nofollow
from mantlet.sandbox.protect.stamps import Stamp, settled, stamp

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mantlet.rules.paths import PathFilter
    from mantlet.sandbox.protect.inotify import Inotify

# The marks that a name can carry. CLOSED is on "", which stands for a folder that cannot be listed.
SECRET, PROTECTED, GIT, LINK, SOCKET, CLOSED = "SPGLKC"

_FORMAT = 2
_GIT_NAMES = frozenset(
    (".git", "HEAD", "objects", "commondir", "config", "config.worktree", "hooks")
)
_GIT_STORES = frozenset(("objects", "refs", "logs", "lfs", "rr-cache"))

# inode, change time (0 = look again), subfolders to enter, those passed over, marks by name
Folder = tuple[int, int, list[str], list[str], dict[str, str]]


class Survey:
    def __init__(self, roots: list[str], read: PathFilter, edit: PathFilter, store: str) -> None:
        self.roots = roots
        self.folders: dict[str, Folder] = {}
        self.marked: dict[str, dict[str, str]] = {}
        self.arrived: set[str] = set()  # the folders found since the owner last cleared this
        self.inotify: Inotify | None = None
        self._read, self._edit, self._store = read, edit, store
        self._key = digest(repr((_FORMAT, roots, read.key, edit.key)).encode())
        self._entered: set[str] = set()  # folders to survey although they lie in dependencies
        self._beside: dict[str, Stamp] = {}  # folders that are not listed, but whose changes count
        self._unsaved = self._changed = False
        self._fresh = True
        self._load()

    def refresh(self) -> bool:
        """Catch up with the disk. True if anything notable may have changed."""
        dirty = self._reported() if self.inotify and not self._fresh else None
        self._fresh = True  # in case this fails, with the reports used up
        if dirty is None:
            self._visit([*self.roots, *self._entrances()], everything=True)
            for folder, before in self._beside.items():
                if self.inotify:
                    self._watch(self.inotify, folder)
                self._changed |= stamp(folder) != before
                self._beside[folder] = stamp(folder, trusted=True)
        elif dirty:
            self._visit(dirty, everything=False)
        changed, self._changed, self._fresh = self._changed, False, False
        return changed

    def enter(self, folders: Iterable[str]) -> bool:
        """Survey these too, for good, although they are passed over. True if any is new."""
        if new := {f for f in folders if f not in self.folders} - self._entered:
            self._entered |= new
            self._fresh = True
            self.save(force=True)
        return bool(new)

    def mind(self, folders: Iterable[str]) -> None:
        """Have `refresh` also report any change to the names in these folders."""
        new = {folder: stamp(folder, trusted=True) for folder in {*folders} - self._beside.keys()}
        self._beside.update(new)
        self._fresh |= bool(new)

    def knows(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return name in self.marked.get(folder, ())

    def subfolders(self, path: str) -> list[str]:
        return self.folders[path][2] if path in self.folders else []

    def passed_over(self) -> list[str]:
        return [f"{path}/{name}" for path, folder in self.folders.items() for name in folder[3]]

    def watch(self) -> None:
        from mantlet.sandbox.protect.inotify import Inotify

        try:
            self.inotify, self._fresh = Inotify(), True
        except OSError:
            return  # The user's instances are used up; change times still serve.

    def unwatch(self) -> None:
        if self.inotify:
            self.inotify.close()
            self.inotify = None

    def save(self, force: bool = False) -> None:
        if self._unsaved or force:
            state = (_FORMAT, self._entered, self._key, self.folders)
            write_atomic(self._store, marshal.dumps(state))
            self._unsaved = False

    def _load(self) -> None:
        self._changed = True
        try:
            with open(self._store, "rb") as file:
                version, entered, key, folders = marshal.loads(file.read())
        except (OSError, ValueError, EOFError):
            return
        if version == _FORMAT:
            self._entered = entered
        if key == self._key:
            self.folders = folders
            self.marked = {path: folder[4] for path, folder in folders.items() if folder[4]}

    def _reported(self) -> set[str] | None:
        """The folders in which inotify saw something notable happen; None if it cannot say."""
        assert self.inotify
        names: dict[str, list[str]] = {}
        dirty: set[str] = set()
        try:
            for folder, name, is_folder in self.inotify.changes():
                self._changed |= folder in self._beside
                if is_folder or name in _GIT_NAMES or self._leads_to_rule(name):
                    # A folder that was closed has no watch of its own to say that it has opened.
                    dirty.update((folder, f"{folder}/{name}"))
                else:
                    names.setdefault(folder, []).append(name)
        except OverflowError:
            return None
        for folder, changed in names.items():
            if self._read.candidates(folder, changed) or self._edit.candidates(folder, changed):
                dirty.add(folder)
        # An entered folder's parents are not watched, so its arrival would go unreported.
        return dirty & self.folders.keys() | self._entrances()

    def _leads_to_rule(self, name: str) -> bool:
        return name in self._edit.tails or name in self._read.tails

    def _entrances(self) -> set[str]:
        return {real for path in self._entered if self.holds(real := nofollow.chain(path)[-1])}

    def _visit(self, start: Iterable[str], everything: bool) -> None:
        """Bring `start` up to date, and below it either everything or only what is new."""
        pending, watching = list(start), self.inotify
        while pending:
            path = pending.pop()
            old = self.folders.get(path)
            if watching:
                watching = self._watch(watching, path)
            try:
                status = os.lstat(path)
            except (FileNotFoundError, NotADirectoryError):
                self._forget(path)
                continue
            except OSError:  # Too deep to name, or in a folder that cannot be entered.
                self._close(os.path.dirname(path))
                continue
            if old and old[1] == status.st_ctime_ns and old[0] == status.st_ino:
                pending += old[2] if everything else ()
            elif stat.S_ISDIR(status.st_mode):
                new = self._list(path, status)
                self._record(path, old, new)
                pending += [sub for sub in new[2] if everything or not self._is_known(sub)]
            else:
                self._forget(path)

    def _watch(self, inotify: Inotify, path: str) -> Inotify | None:
        try:
            inotify.watch(path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass
        except OSError:  # Out of watches.
            self.unwatch()
        return self.inotify

    def _is_known(self, path: str) -> bool:
        """Whether `path` is the folder that was listed under that name, and unchanged."""
        old = self.folders.get(path)
        try:
            status = os.lstat(path)
        except OSError:
            return False
        return old is not None and old[:2] == (status.st_ino, status.st_ctime_ns)

    def _list(self, path: str, status: os.stat_result) -> Folder:
        ctime = settled(status.st_ctime_ns)
        try:
            entries = {entry.name: entry for entry in os.scandir(path)}
            if not os.access(path, os.X_OK):
                raise PermissionError
        except OSError:
            return status.st_ino, ctime, [], [], {"": CLOSED}
        others = [e for e in entries.values() if not e.is_file(follow_symlinks=False)]
        marks = dict.fromkeys(_GIT_NAMES.intersection(entries), GIT)
        if "HEAD" not in marks and "/.git/" not in f"{path}/":
            marks = {".git": GIT} if ".git" in marks else {}
        names = list(entries)
        for mark, rules in (SECRET, self._read), (PROTECTED, self._edit):
            # Below a protected folder there is no need to mark each name.
            for name in () if rules.rule_for(path, True) else rules.candidates(path, names):
                # A symlink counts as whichever it may lead to.
                kinds = (False, True) if entries[name].is_symlink() else (entries[name].is_dir(),)
                if any(rules.rule_for(f"{path}/{name}", kind) for kind in kinds):
                    marks[name] = marks.get(name, "") + mark
        is_git = "HEAD" in marks and "objects" in marks
        enter: list[str] = []
        skip: list[str] = []
        for entry in others:
            name = entry.name
            if entry.is_symlink():
                if name in marks or self._leads_to_rule(name):
                    marks[name] = marks.get(name, "") + LINK
            elif not entry.is_dir():
                marks[name] = marks.get(name, "") + SOCKET
            elif name in shipped.DEPENDENCY_FOLDERS or (is_git and name in _GIT_STORES):
                skip.append(name)
            else:
                enter.append(entry.path)
        return status.st_ino, ctime, enter, skip, marks

    def _record(self, path: str, old: Folder | None, new: Folder) -> None:
        for gone in set(old[2]).difference(new[2]) if old else ():
            self._forget(gone)
        if not old or old[0] != new[0]:
            self.arrived.add(path)
        self.folders[path] = new
        self._unsaved |= new != old
        # Even with the same names, a marked file may have been replaced, which drops its cover.
        if self.marked.pop(path, None) or new[4] or new[3] != (old[3] if old else []):
            self._changed = True
        if new[4]:
            self.marked[path] = new[4]

    def _close(self, path: str) -> None:
        if old := self.folders.get(path):
            self._record(path, old, (old[0], 0, [], [], {"": CLOSED}))

    def _forget(self, top: str) -> None:
        pending = [top]
        while pending:
            if old := self.folders.pop(path := pending.pop(), None):
                pending += old[2]
                self._unsaved = True
                self._changed |= self.marked.pop(path, None) is not None

    def holds(self, path: str) -> bool:
        return any(is_within(path, root) for root in self.roots)
