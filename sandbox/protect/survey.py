"""An index of the notable names in the workspace: secret, protected, or part of a git folder.

A folder is listed again only when it has changed. inotify tells which have, once it is worth
setting up; until then, and wherever it fails, each folder's change time does.
"""

from __future__ import annotations

import os
import stat

from mantlet.policy.places import is_within, is_within_any
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.paths import real_path
from mantlet.sandbox import shipped
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect import stamps
from mantlet.sandbox.protect.git import GIT_CONTROLS, PLANS

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mantlet.rules.paths import PathFilter
    from mantlet.sandbox.protect.inotify import Inotify
    from mantlet.sandbox.start.layout import Layout

# The marks that a name can carry, as bits.
SECRET = 1
PROTECTED = 2
GIT = 4  # It means something in a git folder.
LINK = 8  # a symlink that has another mark, or that could lead to a path that a rule names
SOCKET = 16
PASSED_OVER = 32  # a folder of dependencies or of git's objects, which is not entered
CLOSED = 64  # on the name "", which stands for a folder that cannot be listed

MOST_FOLDERS_OUTSIDE = 10_000
_GIT_NAMES = frozenset((".git", "HEAD", "objects", *GIT_CONTROLS, *PLANS))
_GIT_STORES = frozenset(("objects", "refs", "logs", "lfs", "rr-cache"))
# A rule such as `//**/x` searches only these of the system's folders. The rest hold packages.
_SYSTEM_SEARCHED = ("/etc", "/opt")


class Survey:
    def __init__(self, layout: Layout, read: PathFilter, edit: PathFilter, state: str) -> None:
        self.roots = _roots(layout, read.fixed)
        self.folders: stamps.Stamps = {}  # each that has been listed
        self.subfolders: dict[str, set[str]] = {}  # the paths of those to enter
        self.marked: dict[str, dict[str, int]] = {}  # the marks of a folder's notable names
        self.arrived: set[str] = set()  # the folders found since the owner last cleared this
        self.inotify: Inotify | None = None
        self._writable, self._read, self._edit = layout.writable, read, edit
        self._store, self._key = f"{state}/survey", (self.roots, read.key, edit.key)
        self._entered: set[str] = set()  # folders to survey although they lie in dependencies
        self._beside: stamps.Stamps = {}  # folders that are not listed, but whose changes count
        self._unsaved, self._changed = False, True
        self._is_reported = False  # whether inotify has heard of all since the last refresh
        if saved := stamps.load(self._store):
            self._entered, key, tables = saved
            if key == self._key:
                self.folders, self.subfolders, self.marked = tables

    def refresh(self) -> bool:
        """Catch up with the disk. True if anything notable may have changed."""
        dirty = self._reported() if self._is_reported else None
        self._is_reported = False  # in case this fails, with the reports used up
        if dirty is None:
            if self.inotify:
                for folder in (*self.folders, *self._beside):
                    self._watch(folder)
            dirty = {*self.roots, *stamps.changed(self.folders)}
            self._changed |= bool(stamps.changed(self._beside))
            self._beside = stamps.take(self._beside)
        if dirty or self._entered:
            self._visit(dirty)
        self._is_reported = self.inotify is not None
        changed, self._changed = self._changed, False
        return changed

    def enter(self, folders: Iterable[str]) -> bool:
        """Survey these too, for good, although they are passed over. True if any is new."""
        if new := {f for f in folders if f not in self.folders} - self._entered:
            self._entered |= new
            self._unsaved = True
            self.save()
        return bool(new)

    def mind(self, folders: Iterable[str]) -> None:
        """Have `refresh` also report any change to the names in these folders."""
        if new := stamps.take({*folders} - self._beside.keys()):
            self._beside |= new
            self._is_reported = False

    def holds(self, path: str) -> bool:
        return is_within_any(path, self.roots)

    def knows(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return name in self.marked.get(folder, ())

    def watch(self) -> None:
        from mantlet.sandbox.protect.inotify import Inotify

        try:
            self.inotify = Inotify()
        except OSError:
            return  # The user's instances are used up; change times still serve.

    def unwatch(self) -> None:
        if self.inotify:
            self.inotify.close()
            self.inotify, self._is_reported = None, False

    def save(self) -> None:
        if self._unsaved:
            tables = self.folders, self.subfolders, self.marked
            stamps.save(self._store, (self._entered, self._key, tables))
            self._unsaved = False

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
        return dirty

    def _leads_to_rule(self, name: str) -> bool:
        return name in self._edit.tails or name in self._read.tails

    def _visit(self, dirty: set[str]) -> None:
        """List again those of `dirty` that have changed, and whatever is new below them."""
        # An entered folder's parents are not watched, so its arrival would go unreported.
        entrances = (real_path(path) for path in self._entered)
        tops = {*self.roots, *filter(self.holds, entrances)}
        # Parents come first, so that no path is reached through one that is now a symlink.
        pending = sorted(dirty | self._entered | tops.difference(self.roots), reverse=True)
        outside = 0
        while pending:
            path = pending.pop()
            if path not in tops and path not in self.subfolders.get(os.path.dirname(path), ()):
                self._forget(path)
                continue
            self._watch(path)
            try:
                status = os.lstat(path)
            except (FileNotFoundError, NotADirectoryError):
                self._forget(path)
                continue
            except OSError:  # Too deep to name, or in a folder that cannot be entered.
                self._close(os.path.dirname(path))
                continue
            found = status.st_ino, status.st_ctime_ns
            if not stat.S_ISDIR(status.st_mode):
                self._forget(path)
            elif found != self.folders.get(path):
                if not is_within_any(path, self._writable):
                    outside += 1
                if outside > MOST_FOLDERS_OUTSIDE:
                    raise self._too_wide(path)
                self._record(path, stamps.to_keep(found), *self._list(path))
                pending += self.subfolders.get(path, ())

    def _too_wide(self, path: str) -> SandboxError:
        root = next(root for root in self.roots if is_within(path, root))
        return SandboxError(
            f"The Read deny rules would have more than {MOST_FOLDERS_OUTSIDE:,} folders outside "
            f"the workspace searched, such as those in {root}. Make the rule that starts with // "
            "or ~/ narrower; `mantlet policy show` says where it is."
        )

    def _close(self, folder: str) -> None:
        if stamp := self.folders.get(folder):
            self._record(folder, stamps.expired(stamp), set(), {"": CLOSED})

    def _watch(self, path: str) -> None:
        try:
            if self.inotify:
                self.inotify.watch(path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass
        except OSError:  # Out of watches.
            self.unwatch()

    def _list(self, path: str) -> tuple[set[str], dict[str, int]]:
        """The subfolders to enter, and the marks."""
        try:
            entries = {entry.name: entry for entry in os.scandir(path)}
            if not os.access(path, os.X_OK):
                raise PermissionError
        except OSError:
            return set(), {"": CLOSED}
        marks = self._marks_by_name(path, entries)
        enter = set()
        for name, entry in entries.items():
            if entry.is_file(follow_symlinks=False):
                continue
            if entry.is_symlink():
                if name in marks or self._leads_to_rule(name):
                    _add(marks, name, LINK)
            elif not entry.is_dir():
                _add(marks, name, SOCKET)
            elif name in shipped.DEPENDENCY_FOLDERS or _is_store(path, name):
                _add(marks, name, PASSED_OVER)
            else:
                enter.add(entry.path)
        return enter, marks

    def _marks_by_name(self, folder: str, entries: dict[str, os.DirEntry[str]]) -> dict[str, int]:
        may_be_git = "HEAD" in entries or "/.git/" in f"{folder}/"
        git_names = _GIT_NAMES if may_be_git else (".git",)
        marks = {name: GIT for name in git_names if name in entries}
        names = list(entries)
        for mark, rules in (SECRET, self._read), (PROTECTED, self._edit):
            if rules.rule_for(folder, True):
                continue  # The folder's own mark covers them all.
            for name in rules.candidates(folder, names):
                # A symlink counts as whichever it may lead to.
                kinds = (False, True) if entries[name].is_symlink() else (entries[name].is_dir(),)
                if any(rules.rule_for(f"{folder}/{name}", is_folder) for is_folder in kinds):
                    _add(marks, name, mark)
        return marks

    def _record(
        self, path: str, stamp: stamps.Stamp, enter: set[str], marks: dict[str, int]
    ) -> None:
        old_marks = self.marked.pop(path, {})
        for gone in self.subfolders.pop(path, set()) - enter:
            self._forget(gone)
        if not stamps.is_same_inode(self.folders.get(path), stamp):
            self.arrived.add(path)
        self.folders[path], self._unsaved = stamp, True
        # Even with the same names, a marked file may have been replaced, which drops its cover.
        if marks != old_marks or any(mark != PASSED_OVER for mark in marks.values()):
            self._changed = True
        if enter:
            self.subfolders[path] = enter
        if marks:
            self.marked[path] = marks

    def _forget(self, top: str) -> None:
        pending = [top]
        while pending:
            if self.folders.pop(path := pending.pop(), None):
                pending += self.subfolders.pop(path, ())
                self._unsaved = True
                self._changed |= self.marked.pop(path, None) is not None


def _is_store(folder: str, name: str) -> bool:
    """Whether this subfolder is one of git's large ones, and can be nothing of the user's.

    What lies beside it proves nothing: any command can put a `HEAD` there.
    """
    if folder.endswith("/.git"):
        return name in _GIT_STORES
    if name != "objects" or "/.git/" not in folder:
        return False
    try:  # A submodule's, unless a submodule has that name.
        return all(len(n) == 2 or n in ("info", "pack") for n in os.listdir(f"{folder}/{name}"))
    except OSError:
        return False


def _add(marks: dict[str, int], name: str, mark: int) -> None:
    marks[name] = marks.get(name, 0) | mark


def _roots(layout: Layout, anchors: list[str]) -> list[str]:
    """The folders to search for names: the writable ones, and those where Read rules point."""
    found = list(layout.writable)
    packages = set(shipped.SYSTEM).difference(_SYSTEM_SEARCHED)
    for anchor in anchors:
        below = [p for p in layout.readable if is_within(p, anchor) and p not in packages]
        for path in [anchor] if layout.shows(anchor) else below:
            if not is_within_any(path, found):
                found.append(path)
    return found
