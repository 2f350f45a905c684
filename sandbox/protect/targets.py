"""From the survey's marks, the paths to hide and the paths to guard."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from mantlet.policy.places import is_within
from mantlet.sandbox.protect import nofollow
from mantlet.sandbox.protect.survey import CLOSED, GIT, LINK, PROTECTED, SECRET, SOCKET, Survey

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mantlet.rules.paths import PathFilter
    from mantlet.rules.rule import Rule

# What git obeys in a git folder.
GIT_CONTROLS = ("config", "config.worktree", "commondir", "hooks")


class Targets:
    """A value is the rule that applies, or None where mantlet guards the path of its own accord."""

    def __init__(
        self, survey: Survey, writable: list[str], read: PathFilter, edit: PathFilter
    ) -> None:
        self.hidden: dict[str, Rule | None] = {}
        self.guarded: dict[str, Rule | None] = {}
        self.git_folders: set[str] = set()
        self.git_controls: set[str] = set()  # those files, and `.git` files that lead to them
        self.work_trees: list[str] = []
        self.closed: list[str] = []
        self.sockets: list[str] = []
        self.awaited: set[str] = set()  # named by no mark, so their changes must be polled for
        self._writable = writable
        self._read, self._edit = read, edit
        for folder, marks in survey.marked.items():
            self._take_folder(folder, marks)
        for path in read.fixed:
            if survey.holds(path) and (rule := _matching(read, path)):
                self._hide(path, rule)
        for path in edit.fixed:
            if self.is_writable(path) and (rule := _matching(edit, path)):
                self._guard_by_rule(path, rule)

    def is_writable(self, path: str) -> bool:
        return any(is_within(path, root) for root in self._writable)

    def guard(self, path: str, rule: Rule | None = None) -> None:
        """Guard what `path` leads to, and each symlink on the way."""
        for step in nofollow.chain(path):
            if self.is_writable(step) and (rule or step not in self._writable):
                self.awaited.add(step)
                if os.path.lexists(step):
                    self.guarded.setdefault(step, rule)

    def guard_links_in(self, tops: Iterable[str]) -> None:
        """A hook is often a symlink to a script elsewhere in the workspace."""
        for top in tops:
            try:
                links = [entry.path for entry in os.scandir(top) if entry.is_symlink()]
            except OSError:
                continue
            for link in links:
                for step in nofollow.chain(link)[1:]:
                    if step not in self._writable and not is_within(step, top):
                        self.guard(step, self.guarded.get(top))

    def _take_folder(self, folder: str, marks: dict[str, str]) -> None:
        writable = self.is_writable(folder)
        if writable and is_git_folder(folder, marks.keys()):
            self.git_folders.add(folder)
        if writable and ".git" in marks:
            self.work_trees.append(folder)
        for name, mark in marks.items():
            path = f"{folder}/{name}"
            if CLOSED in mark:
                self.closed.append(folder)
            if SOCKET in mark:
                self.sockets.append(path)
            if SECRET in mark:
                self._hide(path, _matching(self._read, path))
            if not writable:
                continue
            is_pointer = name == ".git" and (LINK in mark or not os.path.isdir(path))
            if is_pointer or (GIT in mark and name in GIT_CONTROLS and folder in self.git_folders):
                self.git_controls.add(path)
                self.guarded[path] = None
                if LINK in mark and not is_pointer:
                    self.guard(path)
            elif PROTECTED in mark and (rule := _matching(self._edit, path)):
                self._guard_by_rule(path, rule)
            elif LINK in mark:
                self._guard_through(path)

    def _guard_by_rule(self, path: str, rule: Rule) -> None:
        # The shipped rules about git's folders serve the file tools; here they are known by shape.
        if not (rule.shipped and "/.git/" in f"{path}/"):
            self.guard(path, rule)

    def _guard_through(self, link: str) -> None:
        for tail in self._edit.tails.get(os.path.basename(link), ()):
            if rule := _matching(self._edit, path := os.path.join(link, tail or "x")):
                self.guard(path if tail else link, rule)

    def _hide(self, path: str, rule: Rule | None) -> None:
        *links, real = nofollow.chain(path)
        if links and any(is_within(root, real) for root in self._writable):
            return
        if real.startswith(("/dev/", "/proc/")) and not self.is_writable(real):
            return  # Such as `.env -> /dev/null`. The sandbox has its own.
        self.awaited.add(real)
        if os.path.lexists(real):
            self.hidden[real] = rule
            # The target is a secret only while the links to it stay.
            self.guarded.update((link, rule) for link in links if self.is_writable(link))


def is_git_folder(folder: str, names: Iterable[str]) -> bool:
    """Whether git could take `folder`, which holds these names, for a repository."""
    present = set(names)
    if "/.git/" in f"{folder}/":
        return folder.endswith("/.git") or not present.isdisjoint(GIT_CONTROLS)
    return "HEAD" in present and not present.isdisjoint(("objects", "commondir"))


def _matching(rules: PathFilter, path: str) -> Rule | None:
    if os.path.islink(path) or not os.path.lexists(path):
        return rules.rule_for(path, False) or rules.rule_for(path, True)
    return rules.rule_for(path, os.path.isdir(path))
