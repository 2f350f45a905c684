"""Which of a draft's changes the host must not receive.

No sweep runs in a draft. So apply refuses what is protected now, and is then swept like a command,
for what its own changes have made protected.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from mantlet.policy.policy import Policy
from mantlet.rules.rule import Verdict
from mantlet.sandbox import shipped
from mantlet.sandbox.drafts.baseline import Baseline
from mantlet.sandbox.drafts.survey import Change, Trees, content, is_folder, lineage, naming
from mantlet.sandbox.files.beneath import Folder
from mantlet.sandbox.protect import gitconfig
from mantlet.sandbox.protect.git import GIT_CONTROLS, PLANS, Git
from mantlet.sandbox.protect.gitview import GitView
from mantlet.sandbox.protect.guard import IDLE, Guard
from mantlet.sandbox.protect.targets import is_git_folder
from mantlet.sandbox.start import own_code
from mantlet.sandbox.start.layout import Layout
from mantlet.sandbox.start.rundir import RunDir

_OBEYED = "The host would run or obey it."


class Protection:
    def __init__(
        self, policy: Policy, guard: Guard, baseline: Baseline, changes: list[Change], trees: Trees
    ) -> None:
        self._policy, self._trees = policy.adding(baseline.denials), trees
        self._git, targets = Git(policy.workspace), guard.targets
        # Commands may change loose git settings too, and an interrupted apply's are not the user's.
        made = {f"{policy.workspace}/{path}" for path in baseline.begun()}
        self._loose = targets.git_controls & (guard.lookout.holdings.loose | made)
        self._guarded = targets.awaited | (targets.guarded.keys() - self._loose)
        # Git prunes the record of a work tree that it cannot find, with its index and HEAD.
        kept = [record for record in targets.linked_trees if f"{record}/commondir" in self._guarded]
        self._guarded.update(f"{record}/gitdir" for record in kept)
        self._above_guarded = {folder for path in self._guarded for folder in lineage(path)}
        self._added: dict[str, set[str]] = defaultdict(set)
        for change in changes:
            if change.new:
                parent, _, name = change.path.rpartition("/")
                self._added[parent].add(name)
        self._listed: dict[str, set[str]] = {}

    def reason(self, change: Change) -> str | None:
        """Why this change is refused, if it is."""
        policy, path = self._policy, f"{self._policy.workspace}/{change.path}"
        kinds = {is_folder(side) for side in (change.old, change.new) if side}
        if is_link := change.new is not None and stat.S_ISLNK(change.new.st_mode):
            kinds.add(True)  # It counts as whichever it may lead to.
        inert = change.new is None or self._is_plain_git_setup(change)
        _, in_git, below = f"/{change.path}/".rpartition("/.git/")
        # The shipped rules go by name, and so also match a branch called `config` or `hooks`.
        spared = (inert or "/refs/" in f"/{below}") if in_git else _in_dependency(change)
        for kind in kinds:
            decision = policy.decide_path("Edit", path, path, kind)
            if decision.verdict is Verdict.DENY and not self._is_excused(path, kind, spared):
                return decision.reason
        if not self._guarded.isdisjoint(lineage(path)):
            return _OBEYED
        if not inert and self._controls_git(change):
            return _OBEYED
        if is_link and (change.in_git or path in self._above_guarded or self._redirects(path)):
            return "As a symlink, it would put other files in the place of protected ones."
        return None

    def _is_excused(self, path: str, folder: bool, from_shipped: bool) -> bool:
        """A rule with exceptions does not cover a folder: its entries are judged one by one."""
        rules = [
            rule
            for access in ("Read", "Edit")
            for rule in self._policy.path_rules(access, path, path, folder)
            if rule.verdict is Verdict.DENY
        ]
        return bool(rules) and all(
            (rule.shipped and from_shipped) or (folder and rule.exceptions) for rule in rules
        )

    def _redirects(self, link: str) -> bool:
        rules = self._policy.path_filter("Edit")
        tails = rules.tails.get(os.path.basename(link), ())
        return any(rules.rule_for(f"{link}/{tail or 'x'}", True) for tail in tails)

    def _controls_git(self, change: Change) -> bool:
        """Whether git would obey it, or would come to obey files that are there already."""
        for path in lineage(change.path):
            folder, _, name = path.rpartition("/")
            # The sweep takes the commands out of a plan, but it does not enter dependencies.
            is_obeyed = name in GIT_CONTROLS or (name in PLANS and _in_dependency(change))
            if is_obeyed and self._is_repository(folder, self._added[folder]):
                return True
            if path == change.path and name in ("HEAD", "objects") and change.old is None:
                dormant = not self._names(folder).isdisjoint(GIT_CONTROLS)
                wakes = self._is_repository(folder, self._added[folder])
                return dormant and wakes and not self._is_repository(folder, set())
        return False

    def _is_repository(self, folder: str, added: set[str]) -> bool:
        names = self._names(folder) | added
        # Among git's refs, `config` and `hooks` are names of branches.
        is_refs = "/.git/" in f"/{folder}" and names.isdisjoint(("objects", "commondir"))
        return not is_refs and is_git_folder(f"{self._policy.workspace}/{folder}", names)

    def _names(self, folder: str) -> set[str]:
        if folder not in self._listed:
            self._listed[folder] = set()
            with suppress(OSError), Folder(self._trees.workspace, folder) as fd:
                self._listed[folder] = set(os.listdir(fd))
        return self._listed[folder]

    def _is_plain_git_setup(self, change: Change) -> bool:
        """Whether this is what `git init` and `git clone` make, and nothing that they would run."""
        path, old, new = change
        folder, _, name = f"/{path}".rpartition("/")
        if is_folder(new):
            return name == "hooks" and self._controls_git(change)
        if not (new and stat.S_ISREG(new.st_mode)) or not self._controls_git(change):
            return False
        if old and self._loose.isdisjoint(lineage(f"{self._policy.workspace}/{path}")):
            return False  # Where the guard has not looked, a hook may be a symlink to it.
        if folder.endswith("/hooks"):
            return name.endswith(".sample")
        with naming(path):
            data = content(self._trees.upper, path) if name == "config" else None
        entries, workspace = gitconfig.parse(self._git, data), self._policy.workspace
        return entries is not None and all(
            gitconfig.is_inert(entry, workspace + folder, workspace) for entry in entries
        )


@contextmanager
def guarding(
    policy: Policy, baseline: Baseline, notes: list[str], sweeps: bool
) -> Iterator[tuple[Guard, RunDir]]:
    """The guard that a sandbox would have in the workspace as it is now.

    Once the run is marked busy, the block counts as a command: its commits are not the user's, and
    a sweep follows, by the next run if this one is killed. What `Protection` refuses counts as
    under mounts.
    """
    policy = policy.adding(baseline.denials)
    with ExitStack() as stack:
        stack.callback((view := GitView(policy.workspace)).close)
        stack.callback((run := RunDir(policy.workspace)).remove)
        layout = Layout(policy, view.repository, draft=not sweeps)
        also = {*baseline.protected, *own_code.keep_from(layout.writable)}
        guard = Guard(policy, layout, view, run, also)
        try:
            notes += guard.settle(IDLE)
            yield guard, run
        finally:
            notes += guard.finish()


def _in_dependency(change: Change) -> bool:
    """Packages ship editor and hook settings, which nothing reads there. Sweeps spare them too."""
    return not shipped.DEPENDENCY_FOLDERS.isdisjoint(change.path.split("/")[:-1])
