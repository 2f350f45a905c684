"""Undoes, after a command, what it did to guarded paths that no mount covered.

Nothing is deleted: what a command planted goes to a quarantine outside the workspace.
"""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING

from mantlet.policy.places import is_within
from mantlet.sandbox.protect import gitconfig, nofollow
from mantlet.sandbox.protect.git import git_folder_of
from mantlet.sandbox.protect.holdings import Holdings, files_in, fingerprint
from mantlet.sandbox.protect.nofollow import Content
from mantlet.sandbox.protect.quarantine import Batch, remove_empty_folders
from mantlet.sandbox.protect.stamps import changed_at, predates

if TYPE_CHECKING:
    from collections.abc import Collection

    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.protect.history import History
    from mantlet.sandbox.protect.targets import Targets
    from mantlet.sandbox.rundir import RunDir

_NAMED, _LONGEST_SHOWN = 5, 300


class Sweep:
    def __init__(
        self, view: GitView, run: RunDir, holdings: Holdings, history: History, targets: Targets
    ) -> None:
        self._view, self._holdings, self._history, self._targets = view, holdings, history, targets
        self._batch = Batch(run.state, view.workspace)
        self._scratch = f"{run.path}/scratch"
        self._failed: list[str] = []
        self.acted = False

    def run(self, unsure: Collection[str], since: int, until: int | None = None) -> list[str]:
        """Returns a note for each thing done. Commands ran from `since` to `until`.

        What changed later is spared, and so is what is older in the paths `unsure`.
        """
        holdings, targets = self._holdings, self._targets
        suspects = {
            path: top
            for top in holdings.unmounted(targets)
            for path in files_in(top)
            if not (top in unsure and predates(path, since, targets.root_of(top)))
            and not (until and changed_at(path) > until)
            and not holdings.is_harmless(path, targets)
        }
        for path in self._committed(suspects):
            if content := nofollow.read(path):
                holdings.cleared[path] = fingerprint(content)
            del suspects[path]
        moved = {}
        for path, top in suspects.items():
            try:
                if (remark := self._undo(path)) is not None:
                    moved[self._short(path) + remark] = top
            except FileNotFoundError:
                continue  # A running command has removed it.
            except (OSError, RecursionError) as error:
                self._fail(path, error)
        for top in set(moved.values()):
            remove_empty_folders(top)
        notes = [self._report(moved)] if moved else []
        if restored := [] if holdings.mounted else self._restore(until):
            notes.append(f"Restored {_some(restored)}: protected, and removed by a command.")
            if os.path.isdir(self._batch.path) and not moved:
                notes.append(f"What stood in the way is in the quarantine {self._batch.path}.")
        self.acted = bool(notes)
        if self._failed:
            notes.append(
                f"Could not undo the change to {_some(self._failed)}. Check it before the host "
                f"obeys it; what was saved is in {self._batch.path}."
            )
        return notes

    def _undo(self, path: str) -> str | None:
        """Returns a remark on the part that was undone; None if all of the change could stay."""
        holdings, git = self._holdings, self._view.git
        is_config = path in self._targets.configs and path in self._targets.git_controls
        old, content = holdings.saved.get(path), nofollow.read(path) if is_config else None
        new = holdings.entries(content) if content else None
        replacement, left = old, None
        if content and new is not None and old is None:
            kept = holdings.inert(new, os.path.dirname(path))
            left = [key for key, _ in set(new).difference(kept)]
            replacement = Content(content.mode, gitconfig.render(kept))
        elif content and new is not None and old:
            before = gitconfig.parse(git, old.data) or []
            # Under mounts, only the host can have begun the change.
            taken, left = gitconfig.carried_back(before, new, before, users=holdings.mounted)
            if holdings.mounted and not left:
                holdings.saved[path] = content
                return None
            merged = gitconfig.edited(git, old.data or b"", taken, self._scratch)
            replacement = holdings.saved[path] = Content(old.mode, merged)
        if left != []:
            self._batch.take(path)
        if replacement:
            nofollow.put(path, replacement)
        return "" if left is None else f" ({_some(sorted(left))})" if left else None

    def _restore(self, until: int | None) -> list[str]:
        restored = []
        for path, content in self._holdings.saved.items():
            found = nofollow.read(path)
            if found and found.mode and not stat.S_ISDIR(found.mode):
                continue
            if until and changed_at(os.path.dirname(path)) > until:
                continue
            try:
                self._batch.clear_way(path, self._targets.root_of(path))
                nofollow.put(path, content)
                restored.append(self._short(path))
            except (OSError, RecursionError) as error:
                self._fail(path, error)
                nofollow.put(self._batch.place_for(path), content)
        return restored

    def _committed(self, suspects: dict[str, str]) -> list[str]:
        """A commit may hold a git folder, as a fixture. That is harmless while none leads to it."""
        trees = self._targets.work_trees
        live = [*trees, *map(git_folder_of, trees)] if suspects else []
        by_tree: dict[str, set[str]] = {}
        for path, top in suspects.items():
            is_control = top in self._targets.git_controls
            if is_control and any(is_within(folder, os.path.dirname(top)) for folder in live):
                continue
            if tree := self._targets.work_tree_of(path):
                by_tree.setdefault(tree, set()).add(path[len(tree) + 1 :])
        holding = self._history.holding
        return [f"{tree}/{n}" for tree, names in by_tree.items() for n in holding(tree, names)]

    def _fail(self, path: str, error: Exception) -> None:
        self._failed.append(f"{self._short(path)} ({getattr(error, 'strerror', error)})")

    def _short(self, path: str) -> str:
        return path.removeprefix(self._view.workspace + "/")

    def _report(self, moved: dict[str, str]) -> str:
        rules = {rule for top in moved.values() if (rule := self._targets.guarded.get(top))}
        why = _some(sorted(f"{rule.text} from {rule.source}" for rule in rules))
        holdings = self._holdings
        replaced = holdings.mounted and not holdings.held.keys().isdisjoint(moved.values())
        return (
            f"Undid a change to {_some(list(moved))}: protected "
            f"{f'by {why}' if why else 'because the host would obey it'}. "
            + "It was replaced on the host while a command could write to it. " * replaced
            + f"It is kept in the quarantine {self._batch.path}; copy it back if you want it."
        )


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(name[:_LONGEST_SHOWN] for name in names[:_NAMED]) + more
