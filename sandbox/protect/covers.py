"""Turns targets into mounts, and keeps the files that those mounts show."""

from __future__ import annotations

import os

from mantlet.policy.places import is_within
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect.gitview import ConfigCopy, GitView
from mantlet.sandbox.protect.masks import Masks
from mantlet.sandbox.start.rundir import INSIDE, RunDir

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from mantlet.sandbox.inside.mounts import Mount
    from mantlet.sandbox.protect.indexes import Tracked
    from mantlet.sandbox.protect.masks import ConfinedGit
    from mantlet.sandbox.protect.targets import Targets
    from mantlet.sandbox.start.layout import Layout

MOST_COVERS = 20_000


class Covers:
    def __init__(
        self, layout: Layout, view: GitView, run: RunDir, mount: Callable[[list[Mount]], list[str]]
    ) -> None:
        self._layout, self._view, self._run, self._mount = layout, view, run, mount
        self._masks = Masks(f"{run.path}/shown")
        self._copies: dict[str, ConfigCopy] = {}
        self._applied: list[Mount] = []
        self._hidden: set[str] = set()
        self._filled_for: Tracked | None = None
        self._reported: set[str] = set()
        self.ended = False
        self.also_hidden: list[str] = []

    def apply(self, targets: Targets, hidden: Collection[str], held: set[str], lift: bool) -> bool:
        """Have these covered, and with `lift` no others. False if a path moved meanwhile."""
        hidden = _outermost([*hidden, *filter(os.path.lexists, self.also_hidden)])
        self._hidden, self._filled_for = set(hidden), None
        frozen = [path for path in _outermost([*held, *hidden]) if path not in self._hidden]
        if len(hidden) + len(frozen) > MOST_COVERS:
            raise SandboxError(
                f"The Read and Edit deny rules match more than {MOST_COVERS:,} paths, such as "
                f"{(hidden + frozen)[0]}. Deny their folders instead of each file."
            )
        covers = self._mounts_for(frozen, hidden, targets)
        self._masks.exclude(hidden, targets, self._view.user_ignores([*hidden, *targets.configs]))
        if lift:
            self._lift(set(self._applied).difference(covers))
        self._applied = covers
        # Outside the writable folders, a path that is missed is one that the sandbox lacks.
        missed = [path for path in self._mount(covers) if targets.is_writable(path)]
        return not missed or self._layout.draft

    def fill_masks(self, tracked: Tracked, targets: Targets, git: ConfinedGit) -> bool:
        """True if that took a command that could write to the workspace."""
        filled_for, self._filled_for = self._filled_for, tracked
        return filled_for is not tracked and self._masks.fill(self._hidden, tracked, targets, git)

    def unsurveyed(self, targets: Targets) -> set[str]:
        """The folders in which the host could replace a hidden file that no survey sees."""
        return {os.path.dirname(p) for p in self.also_hidden if not targets.is_writable(p)}

    def has_edits(self) -> bool:
        return any(copy.is_edited() for copy in self._copies.values())

    def refresh_configs(self) -> bool:
        return any([copy.refresh() for copy in self._copies.values()])  # noqa: C419 (each must run)

    def carry_back(self) -> list[str]:
        scratch = f"{self._run.path}/scratch"
        left = {key for copy in self._copies.values() for key in copy.carry_back(scratch)}
        self.refresh_configs()
        left -= self._reported
        if not left:
            return []
        self._reported |= left
        return [
            f"Only this sandbox keeps the change to git's {', '.join(sorted(left)[:5])}: your own "
            "config takes just branch tracking, sparse checkout and new network remotes. Make it "
            "outside to keep it."
        ]

    def _mounts_for(self, frozen: list[str], hidden: list[str], targets: Targets) -> list[Mount]:
        elsewhere = self._records_of_outside_trees(targets)
        fixed = [*elsewhere, *frozen, *hidden]
        mounts = sorted({pin for path in fixed for pin in _pins(path, targets.root_of(path))})
        mounts += [("freeze", path, "") for path in elsewhere]
        for path in frozen:
            # A bare repository among the project's files must still look unchanged to git.
            in_git = "/.git/" in path or not is_within(path, self._layout.workspace)
            if in_git and path in targets.configs and path in targets.git_controls:
                mounts.append(("replace", path, f"{INSIDE}/shown/{self._link_to_copy(path)}"))
            else:
                mounts.append(("freeze", path, ""))
        for path in hidden:
            mounts.append(("replace", path, f"{INSIDE}/shown/{self._masks.name_for(path)}"))
        return mounts

    def _lift(self, mounts: set[Mount]) -> None:
        if mounts:
            # Masks first, as they may lie within the others. Only a pin is found by its source.
            ordered = sorted(mounts, reverse=True)
            self._mount([("lift", p, root if kind == "pin" else "") for kind, p, root in ordered])
            self._masks.refill(path for _, path, _ in mounts)

    def _link_to_copy(self, config: str) -> str:
        if config not in self._copies:
            name = f"config-{len(self._copies)}"
            copy = ConfigCopy(self._view.git, config, f"{self._run.path}/git/{name}")
            copy.refresh()
            os.symlink(f"{INSIDE}/git/{name}", f"{self._run.path}/shown/{name}")
            self._copies[config] = copy
        return os.path.basename(self._copies[config].copy)

    def _records_of_outside_trees(self, targets: Targets) -> list[str]:
        """Git cannot see those work trees from the sandbox, and would prune them."""
        own = self._view.repository and self._view.repository.folder
        return [
            folder
            for folder, tree in targets.linked_trees.items()
            if folder != own and not targets.is_writable(tree) and os.path.lexists(tree)
        ]


def _pins(path: str, root: str) -> list[Mount]:
    pins = []
    while len(path := os.path.dirname(path)) > len(root):
        pins.append(("pin", path, root))
    return pins


def _outermost(paths: list[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(paths, key=lambda path: path + "/"):
        if not (kept and is_within(path, kept[-1])):
            kept.append(path)
    return kept
