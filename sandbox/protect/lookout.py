"""Knows what is to be hidden and guarded, and notices when that may have changed."""

from __future__ import annotations

import os
from functools import cached_property

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect import stamps
from mantlet.sandbox.protect.holdings import Holdings, files_in
from mantlet.sandbox.protect.indexes import Indexes
from mantlet.sandbox.protect.quarantine import reopen
from mantlet.sandbox.protect.survey import Survey
from mantlet.sandbox.protect.targets import Targets

if TYPE_CHECKING:
    from mantlet.policy.policy import Policy
    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.start.layout import Layout

MOVING = "Secret or protected paths in the workspace keep moving, so they cannot be covered."

_DEEPEST = 2048  # No path has more parts.
_TO_LIST = os.R_OK | os.X_OK


class Lookout:
    def __init__(
        self, policy: Policy, layout: Layout, view: GitView, state: str, also: set[str]
    ) -> None:
        self.also = also  # to guard, although no rule names them
        self.holdings = Holdings(view)  # Only the user's configs may name more paths to guard.
        self.indexes = Indexes(view.git, state)
        self.closed: set[str] = set()  # the user's own closed folders, which are hidden
        self._is_first = True
        self.stale = False  # whether the next look must find the targets again
        self._layout, self._view, self._state = layout, view, state
        self._polled: stamps.Stamps = {}  # the paths whose changes the survey would miss
        self._survey_for(policy)

    def follow(self, policy: Policy) -> bool:
        """Take up the path rules of a policy. True if they differ."""
        keys = policy.path_filter("Read").key, policy.path_filter("Edit").key
        if differs := keys != (self.read.key, self.edit.key):
            self.survey.unwatch()
            self._survey_for(policy)
        return differs

    def look(self) -> bool:
        """True if anything notable may have changed."""
        moved = self.survey.refresh() or self.stale or bool(stamps.changed(self._polled))
        if moved:
            self.find_targets()
        return moved

    def doubt(self, since: int) -> None:
        """Have the next look take each file that was written since then for changed again.

        Only the first write through a memory map moves a file's change time. Where not even that
        does, each file that a command could open is in doubt.
        """
        self.stale |= stamps.any_since(self._polled, since)
        if not self._dates_maps:
            since = 0
            closed = self.holdings.held.keys() - self.holdings.unmounted(self.targets)
            self.stale |= any(stamp for path, stamp in self._polled.items() if path not in closed)
        self.indexes.doubt(since)

    @cached_property
    def _dates_maps(self) -> bool:
        return self._layout.draft or all(map(stamps.dates_maps, self._layout.writable))

    def find_targets(self) -> None:
        self.stale = True  # in case this fails
        targets = Targets(self.survey, self._layout.writable, self.read, self.edit)
        holdings = self.holdings
        everywhere = self.also | self._view.obeyed(set())
        for path in everywhere:
            targets.guard(path, causes={"/"})
        for tree in targets.work_trees:
            for path in self._view.obeyed({tree}) - everywhere:
                targets.guard(path, causes={tree})
        targets.follow_configs(self._view.entries, holdings.held, hide=holdings.mounted)
        targets.guard_links_in([top for top in targets.guarded if top not in self.also])
        holdings.loose.intersection_update(targets.guarded)
        # The survey reports when a name that it has marked is replaced.
        polled = {p for p in targets.awaited if not (p in holdings.held and self.survey.knows(p))}
        polled.update(targets.aliased, targets.configs, targets.plans, holdings.restorable())
        for top in holdings.unmounted(targets):
            polled.update(files_in(top, folders=True))
        self.indexes.ask(targets)
        self.targets, self._polled, self.stale = targets, stamps.take(polled), False

    def widen(self, opened: list[str] | None) -> bool:
        """Extend the survey to all that the host's git could enter. True if it has grown.

        With `opened`, folders that a command closed are opened again, and listed there.
        """
        for turn in range(_DEEPEST):
            self.indexes.refresh()
            has_grown = self.survey.enter(self.indexes.gitlinks)
            if opened is not None and (more := self._reopen()):
                opened += more
                has_grown = True
            if not has_grown:
                return turn > 0
            self.look()
        raise SandboxError(MOVING)

    def newly_closed(self) -> list[str]:
        """A folder that can be passed but not listed could hide anything from the sweep."""
        return [
            path
            for path in self.targets.closed
            if path not in self.closed and _could_open(path) and not os.access(path, _TO_LIST)
        ]

    def accept_closed(self) -> None:
        """The folders that are closed before the first command are the user's."""
        if self._is_first:
            self.closed, self._is_first = set(filter(_could_open, self.targets.closed)), False

    def close(self) -> None:
        self.survey.unwatch()
        self.survey.save()
        self.indexes.save()

    def _survey_for(self, policy: Policy) -> None:
        read, edit = policy.path_filter("Read"), policy.path_filter("Edit")
        survey = Survey(self._layout, read, edit, self._state)
        survey.refresh()
        survey.arrived.clear()
        self.read, self.edit, self.survey = read, edit, survey
        self.find_targets()

    def _reopen(self) -> list[str]:
        opened = []
        for path in self.newly_closed():
            try:
                reopen(path)
            except OSError:
                continue  # It has gone, or it is another user's, which no command can close.
            opened.append(path)
        return opened


def _could_open(folder: str) -> bool:
    """Whether a command could get into a folder that mantlet cannot list."""
    try:
        return os.lstat(folder).st_uid == os.geteuid() or os.access(folder, os.X_OK)
    except OSError:
        return False
