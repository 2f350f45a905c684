"""Walks the workspace, past what is ignored or hidden by a rule, and through no symlink."""

from __future__ import annotations

import errno
import os
import stat
from collections import deque
from collections.abc import Callable, Container
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from mantlet.rules.rule import Rule, Verdict
from mantlet.sandbox.files.beneath import Folder, inside, resolve
from mantlet.sandbox.files.ignore import NOTHING, Ignore
from mantlet.sandbox.files.patterns import Pattern, descend, endings, remaining
from mantlet.sandbox.files.spread import spread

if TYPE_CHECKING:
    from mantlet.sandbox.files.request import Request

BATCH = 128  # files in one task, so that a huge folder is shared out too
# An entry may be unreadable, or be removed or swapped during the walk. Other errors must not pass
# for an absence of matches.
PASSED_OVER = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EPERM}
PASSED_OVER |= {errno.EISDIR, errno.ENXIO, errno.EAGAIN, errno.ESPIPE}


class Entries(NamedTuple):
    """The names in one folder that match."""

    prefix: str  # the folder's path from the workspace, with a final slash unless it is empty
    files: list[str]
    folders: list[str]
    links: list[str]


class Unread(NamedTuple):
    prefix: str
    patterns: set[Pattern]
    unwanted: set[Pattern]
    ignore: Ignore | None  # None shows ignored files too


Visit = Callable[[int, Entries], list[str]]


class Walk:
    def __init__(
        self,
        request: Request,
        deadline: float,
        approved: Container[Rule] | None = None,
        ignoring: bool = True,
    ) -> None:
        """With `approved`, ask rules other than these hide files too."""
        self.root, self.start, self.deadline = request.root, request.path, deadline
        self.workspace, self._searchers = request.policy.workspace, request.session.searchers
        # A start that is reached through a symlink has two names, and a rule may use either.
        self.starts = {request.link, request.target}
        hide = (Verdict.DENY,) if approved is None else (Verdict.DENY, Verdict.ASK)
        self.hidden, self.approved = request.policy.path_filter("Read", hide), approved or ()
        self.ignore = self._above() if ignoring else None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_searchers": None}

    def run(
        self, visit: Visit, patterns: set[Pattern], unwanted: set[Pattern], ahead: int = 0
    ) -> list[str]:
        """What `visit` returns for each folder, given its descriptor and its matching entries.

        The first `ahead` folders are listed before any visit. Real trees are lopsided, and that
        breaks their large parts up before they are shared out.
        """
        tasks: deque[Unread | Entries] = deque()
        tasks.append(Unread(self.start and f"{self.start}/", patterns, unwanted, self.ignore))
        listed: list[Entries] = []

        def put_off(_: int, entries: Entries) -> list[str]:
            listed.append(entries)
            return []

        self._visit: Visit = put_off
        while tasks and len(listed) < ahead:
            self.work(tasks.popleft(), tasks)
        tasks += listed
        self._visit = visit
        return spread(self, tasks, self._searchers)

    def files(self, _: int, entries: Entries) -> list[str]:
        """This and the next two are visits."""
        prefix = entries.prefix
        links = [name for name in entries.links if self._leads_to_file(prefix + name)]
        return [prefix + name for name in entries.files + links]

    def folders(self, _: int, entries: Entries) -> list[str]:
        return [f"{entries.prefix}{name}/" for name in entries.folders]

    def everything(self, folder: int, entries: Entries) -> list[str]:
        names = entries.files + entries.links
        return [entries.prefix + name for name in names] + self.folders(folder, entries)

    def _leads_to_file(self, link: str) -> bool:
        with suppress(OSError):
            target = resolve(self.root, self.workspace, link)
            if (path := inside(self.workspace, target)) and not self.hidden.rule_for(target, False):
                return stat.S_ISREG(os.lstat(path, dir_fd=self.root).st_mode)
        return False

    def work(self, task: Unread | Entries, tasks: deque[Unread | Entries]) -> list[str]:
        remaining(self.deadline)
        path = task.prefix[:-1]
        try:
            with Folder(self.root, path) as folder:
                entries = self._read(folder, task, tasks) if isinstance(task, Unread) else task
                return self._visit(folder, entries)
        except OSError as error:
            if path == self.start or error.errno not in PASSED_OVER:
                raise
            return []

    def _above(self) -> Ignore:
        """The ignore lines that reach the start from the folders above it."""
        ignore, parent = NOTHING, ""
        for name in filter(None, self.start.split("/")):
            with suppress(PermissionError), Folder(self.root, parent) as folder:
                ignore = ignore.reading(folder, os.listdir(folder))
            # Whoever names an ignored folder wants to see what it holds.
            named = ignore.ignored([name], [name], self.deadline)
            ignore = NOTHING if named else ignore.inside(name, self.deadline)
            parent = os.path.join(parent, name)
        return ignore

    def _read(self, folder: int, task: Unread, tasks: deque[Unread | Entries]) -> Entries:
        prefix, patterns, unwanted, ignore = task
        with os.scandir(folder) as scan:
            entries = list(scan)
        names = [entry.name for entry in entries]
        others = [entry for entry in entries if not entry.is_file(follow_symlinks=False)]
        folders = [entry.name for entry in others if entry.is_dir(follow_symlinks=False)]
        links = [entry.name for entry in others if entry.is_symlink()]

        left_out = self._hidden(prefix, names, set(folders))
        left_out.update(*(end.select(names, self.deadline) for end in endings(unwanted)))
        if ignore is not None:
            ignore = ignore.reading(folder, names)
            left_out |= ignore.ignored(names, folders, self.deadline)
            if ".git" in names:
                left_out.add(".git")
        if left_out:
            names = [name for name in names if name not in left_out]
        for name in folders:
            if name not in left_out and (left := descend(patterns, name, self.deadline)):
                inner = None if ignore is None else ignore.inside(name, self.deadline)
                spurned = descend(unwanted, name, self.deadline)
                tasks.append(Unread(f"{prefix}{name}/", left, spurned, inner))

        found = [end.select(names, self.deadline) for end in endings(patterns)]
        files = found[0] if len(found) == 1 else list(set().union(*found))
        if others:
            matched = set(files)
            folders, links = [*matched.intersection(folders)], [*matched.intersection(links)]
            files = [*matched.difference(entry.name for entry in others)]
        for start in range(BATCH, len(files), BATCH):
            tasks.append(Entries(prefix, files[start : start + BATCH], [], []))
        return Entries(prefix, files[:BATCH], folders, links)

    def _hidden(self, prefix: str, names: list[str], folders: set[str]) -> set[str]:
        below = prefix.removeprefix(self.start).lstrip("/")
        return {
            name
            for here in [f"{start}/{below}" for start in self.starts]
            for name in self.hidden.candidates(here[:-1], names)
            if self.hidden.rule_for(here + name, name in folders, self.approved)
        }
