"""From the survey's marks, the paths to hide and the paths to guard."""

from __future__ import annotations

import os

from mantlet.policy.places import is_within, is_within_any
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.paths import link_chain, real_path
from mantlet.sandbox.protect import gitconfig
from mantlet.sandbox.protect.git import GIT_CONTROLS, PLANS, pointed_to
from mantlet.sandbox.protect.gitview import named_paths
from mantlet.sandbox.protect.survey import CLOSED, GIT, LINK, PASSED_OVER, PROTECTED, SECRET, SOCKET

if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterable

    from mantlet.rules.paths import PathFilter
    from mantlet.rules.rule import Rule
    from mantlet.sandbox.protect.survey import Survey

_CONFIGS = ("config", "config.worktree")
_LINK_DEPTH = 3


class Targets:
    """A value is the rule that applies, or None where mantlet guards the path of its own accord."""

    def __init__(
        self, survey: Survey, writable: list[str], read: PathFilter, edit: PathFilter
    ) -> None:
        self.hidden: dict[str, Rule | None] = {}
        self.guarded: dict[str, Rule | None] = {}
        self.linked: set[str] = set()  # guarded only because a symlink leads there
        self.git_folders: set[str] = set()
        self.git_controls: set[str] = set()  # those files, and `.git` files that lead to them
        self.configs: set[str] = set()  # git's config files, and those that they include
        self.plans: list[str] = []  # of unfinished rebases and cherry-picks
        self.work_trees: set[str] = set()
        self.linked_trees: dict[str, str] = {}  # by their folder in `worktrees`
        self.closed: list[str] = []
        self.sockets: list[str] = []
        self.passed_over: list[str] = []
        self.awaited: set[str] = set()  # named by no mark, so their changes must be polled for
        self.aliased: set[str] = set()  # folders that a Read rule names through a symlink
        self._causes: dict[str, set[str]] = {}  # the paths on whose account each one is guarded
        self._survey, self._writable = survey, writable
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
        return is_within_any(path, self._writable)

    def root_of(self, path: str) -> str:
        return max((r for r in self._writable if is_within(path, r)), key=len, default=path)

    def work_tree_of(self, path: str) -> str:
        """The work tree that could track `path`, or "" if none could."""
        above = top_of(os.path.dirname(path), self.work_trees)
        return "" if "/.git/" in f"{path.removeprefix(above)}/" else above

    def mirrors(self, path: str, tree: str, workspace: str) -> bool:
        """Whether the work tree `tree` guards `path` only as it would if it were the workspace.

        A command can make any folder a work tree, and so turn `tools/hooks/pre-commit` into the
        `hooks/pre-commit` of a commit.
        """
        if tree == workspace:
            return True
        causes, top = {path}, path
        while top := top_of(top, self._causes):
            causes |= self._causes[top]
            top = top.rpartition("/")[0]

        def is_inner(cause: str) -> bool:
            twin, rules = workspace + cause.removeprefix(tree), self._edit.rules_for
            return is_within(cause, tree) and {*rules(cause, True)} <= {*rules(twin, True)}

        return not top_of(tree, self.guarded) and all(map(is_inner, causes))

    def forbids(self, path: str) -> bool:
        """Whether a file tool must leave `path` alone, although no rule may name it."""
        while self.is_writable(path) and path != "/":
            if path in self.guarded or (path in self.awaited and path not in self.hidden):
                return True
            path, name = os.path.split(path)
            if self._would_control_git(path, name):
                return True
        return False

    def follow_configs(
        self, entries_of: Callable[[str], list[gitconfig.Entry]], held: Container[str], hide: bool
    ) -> None:
        """Guard what the user's configs name. `hide` hides included files that can hold tokens."""
        pending = [(path, os.path.dirname(path)) for path in self.configs if path in held]
        for path, folder in pending:
            entries = entries_of(path)
            main = real_path(os.path.join(folder, dict(entries).get("core.worktree") or ".."))
            others = (t for record, t in self.linked_trees.items() if is_within(record, folder))
            for tree in (main, *others):
                for named in named_paths(entries, path, {tree}):
                    self.guard(named, causes={tree})
            for real in (real_path(named) for named in named_paths(entries, path, set())):
                if real in self.guarded and real not in self.configs:
                    self.configs.add(real)
                    pending.append((real, folder))
            if hide and path not in self.git_controls and gitconfig.shown(entries) != entries:
                self.hidden[path] = None

    def guard(
        self, path: str, rule: Rule | None = None, causes: Iterable[str] = (), by_link: bool = False
    ) -> None:
        """Guard what `path` leads to, and each symlink on the way.

        `causes` are the work trees that obey it, or the guarded paths that lead to it.
        """
        for step in link_chain(path):
            if self.is_writable(step) and (rule or step not in self._writable):
                self.awaited.add(step)
                self._causes.setdefault(step, set()).update(causes or [path])
                if not by_link:
                    self.linked.discard(step)
                elif step not in self.guarded:
                    self.linked.add(step)
                if os.path.lexists(step):
                    self.guarded.setdefault(step, rule)
            by_link = True

    def guard_links_in(self, tops: Iterable[str]) -> None:
        """A hook is often a symlink to a script elsewhere in the workspace."""
        # Below the user's own rules lie whole source trees, where only the first level is searched.
        rules = {top: self.guarded[top] for top in tops}
        pending = [
            (top, top, 1 if rule and not rule.shipped else _LINK_DEPTH)
            for top, rule in rules.items()
        ]
        for top, folder, depth in pending:
            try:
                entries = list(os.scandir(folder))
            except OSError:
                continue
            for entry in entries:
                if entry.is_symlink():
                    _, *beyond = link_chain(entry.path)
                    for step in beyond:
                        # The sweep of a hook folder passes over its samples.
                        is_swept = is_within(step, top) and not step.endswith(".sample")
                        if step not in self._writable and not is_swept:
                            self.guard(step, rules[top], self._causes.get(top, {top}), by_link=True)
                elif depth > 1 and entry.is_dir():
                    pending.append((top, entry.path, depth - 1))

    def _would_control_git(self, folder: str, name: str) -> bool:
        """Whether git would obey `name` there, or would come to obey what is there already."""
        is_known = folder in self.git_folders
        if name in PLANS:
            return is_known
        wakes = name in ("HEAD", "objects") and not is_known
        if not (wakes or name in GIT_CONTROLS) or not os.path.isdir(folder):
            return False
        names = {name, *os.listdir(folder)}
        return is_git_folder(folder, names) and not names.isdisjoint(GIT_CONTROLS)

    def _take_folder(self, folder: str, marks: dict[str, int]) -> None:
        writable = self.is_writable(folder)
        if writable and is_git_folder(folder, marks):
            self.git_folders.add(folder)
            self.plans += [f"{folder}/{n}/{file}" for n in marks for file in PLANS.get(n, ())]
            if os.path.dirname(folder).endswith("/worktrees"):
                self.linked_trees[folder] = os.path.dirname(pointed_to(f"{folder}/gitdir") or "")
        if writable and ".git" in marks:
            self.work_trees.add(folder)
        for name, mark in marks.items():
            path = f"{folder}/{name}"
            if mark & CLOSED:
                self.closed.append(folder)
            if mark & SOCKET:
                self.sockets.append(path)
            if mark & PASSED_OVER:
                self.passed_over.append(path)
            if mark & SECRET:
                self._hide(path, _matching(self._read, path))
            elif mark & LINK and name in self._read.tails:
                self._hide_through(path)
            if writable:
                self._guard_marked(folder, name, mark)

    def _guard_marked(self, folder: str, name: str, mark: int) -> None:
        path = f"{folder}/{name}"
        is_pointer = name == ".git" and (mark & LINK or not os.path.isdir(path))
        is_control = mark & GIT and name in GIT_CONTROLS and folder in self.git_folders
        if is_pointer or is_control:
            self.git_controls.add(path)
            self.guarded[path] = None
            if name in _CONFIGS:
                self.configs.add(path)
            if is_control and mark & LINK:
                self.guard(path)
        elif mark & PROTECTED and (rule := _matching(self._edit, path)):
            self._guard_by_rule(path, rule)
        elif mark & LINK:
            self._guard_through(path)

    def _guard_by_rule(self, path: str, rule: Rule) -> None:
        # The shipped rules about git's folders serve the file tools; here they are known by shape.
        if not (rule.shipped and "/.git/" in f"{path}/".removeprefix(self._writable[0])):
            self.guard(path, rule)

    def _guard_through(self, link: str) -> None:
        """A rule about `ci/run.sh` also means the file in the folder that `ci` leads to."""
        for tail in self._edit.tails.get(os.path.basename(link), ()):
            if rule := _matching(self._edit, path := os.path.join(link, tail or "x")):
                self.guard(path if tail else link, rule)

    def _hide_through(self, link: str) -> None:
        """A rule about `config/*.key` means the files in the folder that `config` leads to."""
        real = real_path(link)
        self.aliased.add(real)
        pending = [real]
        for folder in pending:
            try:
                names = os.listdir(folder)
            except OSError:
                continue
            self.aliased.add(folder)
            pending += self._survey.subfolders.get(folder, ())
            alias = link + folder.removeprefix(real)
            for name in self._read.candidates(alias, names):
                if rule := _matching(self._read, f"{alias}/{name}"):
                    self._hide(f"{alias}/{name}", rule)

    def _hide(self, path: str, rule: Rule | None) -> None:
        *links, real = link_chain(path)
        if links and any(is_within(root, real) for root in self._writable):
            return
        if real.startswith(("/dev/", "/proc/")) and not self.is_writable(real):
            return  # Such as `.env -> /dev/null`. The sandbox has its own.
        self.awaited.add(real)
        if os.path.lexists(real):
            self.hidden[real] = rule
            # The target is a secret only while the links to it stay.
            self.guarded.update((link, rule) for link in links if self.is_writable(link))


def top_of(path: str, tops: Container[str]) -> str:
    """The innermost of `tops` that `path` is or lies below, or ""."""
    while path and path not in tops:
        path = path.rpartition("/")[0]
    return path


def is_git_folder(folder: str, names: Iterable[str]) -> bool:
    """Whether git could take `folder`, which holds these names, for a repository."""
    present = set(names)
    if folder.endswith("/.git") or ("HEAD" in present and present & {"objects", "commondir"}):
        return True
    # One that a command has robbed of its HEAD. Branches and submodules can be named `config` too.
    _, _, inside = folder.rpartition("/.git/")
    kind, *below = inside.split("/")
    if kind not in ("modules", "worktrees") or "refs" in below or "logs" in below:
        return False
    return any(os.path.isfile(f"{folder}/{name}") for name in _CONFIGS if name in present)


def _matching(rules: PathFilter, path: str) -> Rule | None:
    if os.path.islink(path) or not os.path.lexists(path):
        return rules.rule_for(path, False) or rules.rule_for(path, True)
    return rules.rule_for(path, os.path.isdir(path))
