"""Turns targets into mounts, and keeps the files that those mounts show."""

from __future__ import annotations

import _socket
import errno
import os
from typing import TYPE_CHECKING

from mantlet.policy.places import is_within
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect import nofollow
from mantlet.sandbox.protect.gitview import ConfigCopy, GitView
from mantlet.sandbox.protect.masks import ConfinedGit, Masks
from mantlet.sandbox.rundir import INSIDE, RunDir

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from mantlet.sandbox.inside.mounts import Mount
    from mantlet.sandbox.layout import Layout
    from mantlet.sandbox.protect.targets import Targets

MOST_COVERS = 20_000


class Covers:
    def __init__(
        self, layout: Layout, view: GitView, run: RunDir, mount: Callable[[list[Mount]], list[str]]
    ) -> None:
        self._layout, self._view, self._run, self._mount = layout, view, run, mount
        self._masks = Masks(f"{run.path}/shown")
        self._copies: dict[str, ConfigCopy] = {}
        self._work_trees: list[str] = []
        self._reported: set[str] = set()
        self.ended = False
        self.also_hidden: list[str] = []

    def apply(self, targets: Targets, hidden: Collection[str], held: set[str]) -> bool:
        """Have everything covered. False if a path moved meanwhile."""
        hidden = _outermost([*hidden, *filter(os.path.lexists, self.also_hidden)])
        frozen = [path for path in _outermost([*held, *hidden]) if path not in hidden]
        if len(hidden) + len(frozen) > MOST_COVERS:
            raise SandboxError(
                f"The Read and Edit deny rules match more than {MOST_COVERS:,} paths, such as "
                f"{(hidden + frozen)[0]}. Deny their folders instead of each file."
            )
        covers = sorted({pin for path in frozen + hidden for pin in self._pins(path)})
        for path in frozen:
            # A bare repository among the project's files must still look unchanged to git.
            in_git = "/.git/" in path or not is_within(path, self._layout.workspace)
            if in_git and path.endswith("/config") and path in targets.git_controls:
                covers.append(("replace", path, f"{INSIDE}/shown/{self._link_to_copy(path)}"))
            else:
                covers.append(("freeze", path, ""))
        covers += [("replace", p, f"{INSIDE}/shown/{self._masks.name_for(p)}") for p in hidden]
        self._work_trees = targets.work_trees
        self._masks.exclude(hidden, self._work_trees, self._view.user_ignores(hidden))
        # Outside the writable folders, a path that is missed is one that the sandbox lacks.
        missed = [path for path in self._mount(covers) if targets.is_writable(path)]
        return not missed or self._layout.draft

    def fill_masks(self, git: ConfinedGit) -> None:
        self._masks.fill(self._work_trees, git)

    def has_edits(self) -> bool:
        return any(copy.is_edited() for copy in self._copies.values())

    def refresh_configs(self) -> bool:
        return any([copy.refresh() for copy in self._copies.values()])  # noqa: C419 (each must run)

    def carry_back(self) -> list[str]:
        scratch = f"{self._run.path}/scratch"
        left = {key for copy in self._copies.values() for key in copy.carry_back(scratch)}
        self.refresh_configs()
        left, self._reported = left - self._reported, left | self._reported
        if not left:
            return []
        return [
            f"The git setting {', '.join(sorted(left)[:5])} lasts only for this sandbox: your own "
            "config takes just branch tracking and new network remotes. Set it outside to keep it."
        ]

    def _link_to_copy(self, config: str) -> str:
        if config not in self._copies:
            name = f"config-{len(self._copies)}"
            copy = ConfigCopy(self._view.git, config, f"{self._run.path}/git/{name}")
            copy.refresh()
            os.symlink(f"{INSIDE}/git/{name}", f"{self._run.path}/shown/{name}")
            self._copies[config] = copy
        return os.path.basename(self._copies[config].copy)

    def _pins(self, path: str) -> list[Mount]:
        root = max((r for r in self._layout.writable if is_within(path, r)), key=len, default=path)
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


def is_listening(path: str) -> bool:
    """Whether a server holds this socket file. It is asked in a way that it never notices."""
    probe = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    try:
        with nofollow.Parent(path) as (folder, name):
            return probe.connect_ex(f"/proc/self/fd/{folder}/{name}") != errno.ECONNREFUSED
    except OSError:
        return True
    finally:
        probe.close()
