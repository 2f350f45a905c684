"""Undoes, after a command, what it did to guarded paths that no mount covered.

Nothing is deleted: what a command planted goes to a quarantine outside the workspace.
"""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING

from mantlet.policy.places import is_within
from mantlet.rules.paths import link_chain
from mantlet.sandbox.protect import gitconfig, nofollow
from mantlet.sandbox.protect.git import git_folder_of, planned_commands
from mantlet.sandbox.protect.holdings import Holdings, files_in, fingerprint
from mantlet.sandbox.protect.loans import is_as_tracked
from mantlet.sandbox.protect.nofollow import Content
from mantlet.sandbox.protect.quarantine import Batch, remove_empty_folders
from mantlet.sandbox.protect.stamps import changed_at, predates
from mantlet.sandbox.protect.targets import top_of

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping

    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.protect.history import History
    from mantlet.sandbox.protect.lookout import Lookout
    from mantlet.sandbox.protect.masks import Tracked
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
        suspects = self._suspects(unsure, since, until)
        for path in self._clear_checkouts(suspects):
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
        if disarmed := [plan for plan in self._targets.plans if self._disarm(plan, until)]:
            notes.append(
                f"Took the commands out of {_some(map(self._short, disarmed))}: your own git would "
                f"run them on `--continue`. The original is in the quarantine {self._batch.path}."
            )
        if restored := self._restore(until):
            notes.append(f"Restored {_some(restored)}: protected, and removed by a command.")
            if os.path.isdir(self._batch.path) and not moved:
                notes.append(f"What stood in the way is in the quarantine {self._batch.path}.")
        self.acted = self._part_hard_links(since) or bool(notes)
        if self._failed:
            notes.append(
                f"Could not undo the change to {_some(self._failed)}. Check it before the host "
                f"obeys it; what was saved is in {self._batch.path}."
            )
        return notes

    def is_needed(self) -> bool:
        has_plans = any(map(os.path.exists, self._targets.plans))
        is_whole = all(map(_is_file, self._holdings.restorable()))
        return has_plans or not is_whole or bool(self._suspects((), 0, None))

    def _suspects(self, unsure: Collection[str], since: int, until: int | None) -> dict[str, str]:
        """The files that a command may have planted or changed, each with its guarded path."""
        holdings, targets = self._holdings, self._targets
        holdings.doubt_replaced()
        return {
            path: top
            for top in holdings.unmounted(targets)
            for path in files_in(top)
            if not (top in unsure and predates(path, since, targets.root_of(top)))
            and not (until and changed_at(path) > until)
            and not holdings.is_harmless(path, targets)
        }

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

    def _disarm(self, plan: str, until: int | None) -> bool:
        """Keep from the plan of an unfinished rebase the commands that the user did not give."""
        if until and changed_at(plan) > until:
            return False
        *links, _ = link_chain(plan)
        content = nofollow.read(plan)
        foreign = set(planned_commands(plan)).difference(self._holdings.planned)
        if not (links or foreign or (content and content.data is None)):
            return False
        try:
            self._batch.take(links[0] if links else plan)
            if content and content.data and not links:
                kept = (line for line in content.data.split(b"\n") if line not in foreign)
                nofollow.put(plan, Content(content.mode, b"\n".join(kept)))
        except (OSError, RecursionError) as error:
            self._fail(plan, error)
            return False
        return True

    def _part_hard_links(self, since: int) -> bool:
        """A later mount covers one name of a file. Any other would remain as a way in."""
        targets, parted = self._targets, False
        spared = (path for top in self._holdings.unmounted(targets) for path in files_in(top))
        for path in (*spared, *filter(targets.is_writable, targets.hidden)):
            try:
                status = os.lstat(path)
                is_linked = status.st_nlink > 1 and status.st_ctime_ns >= since
                if is_linked and (content := nofollow.read(path)) and content.data is not None:
                    nofollow.put(path, content)
                    parted = True
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                self._fail(path, error)
        return parted

    def _restore(self, until: int | None) -> list[str]:
        saved, lent, restored = self._holdings.saved, self._holdings.lent, []
        gone = [
            path
            for path in self._holdings.restorable()
            if not _is_file(path) and not (until and changed_at(os.path.dirname(path)) > until)
        ]
        # A checkout may remove what it can bring back.
        removable = self._in_commits({p: saved[p] for p in gone if top_of(p, lent)})
        for path in gone:
            if path in removable:
                del saved[path]
                continue
            content = saved[path]
            try:
                self._batch.clear_way(path, self._targets.root_of(path))
                nofollow.put(path, content)
                restored.append(self._short(path))
            except (OSError, RecursionError) as error:
                self._fail(path, error)
                nofollow.put(self._batch.place_for(path), content)
        return restored

    def _clear_checkouts(self, suspects: dict[str, str]) -> set[str]:
        """Those that are as one of the user's commits has them, and replace nothing else."""
        holdings, targets = self._holdings, self._targets
        # A commit may hold a git folder, as a fixture. That is harmless while none leads to it.
        live = [*targets.work_trees, *map(git_folder_of, targets.work_trees)] if suspects else []
        paths = [
            path
            for path, top in suspects.items()
            if top not in targets.git_controls
            or not any(is_within(folder, os.path.dirname(top)) for folder in live)
        ]
        new = self._in_commits(dict.fromkeys(paths))
        old = {path: holdings.saved[path] for path in new if path in holdings.saved}
        for path in old.keys() - self._in_commits(old).keys():
            del new[path]  # The user's uncommitted edit would be lost.
        holdings.cleared.update((path, fingerprint(content)) for path, content in new.items())
        holdings.saved.update((path, new[path]) for path in new.keys() & old.keys())
        return set(new)

    def _in_commits(self, files: Mapping[str, Content | None]) -> dict[str, Content]:
        """Those that one of the user's commits holds. None stands for the content on disk."""
        by_tree: dict[str, dict[str, Content | None]] = {}
        for path, content in files.items():
            # Once a work tree has been removed, only the loan knows where it was.
            lent = self._holdings.lent.get(top_of(path, self._holdings.lent))
            if tree := lent or self._targets.work_tree_of(path):
                by_tree.setdefault(tree, {})[path] = content
        holding = self._history.holding
        return {p: c for tree, some in by_tree.items() for p, c in holding(tree, some).items()}

    def _fail(self, path: str, error: Exception) -> None:
        self._failed.append(f"{self._short(path)} ({getattr(error, 'strerror', error)})")

    def _short(self, path: str) -> str:
        return path.removeprefix(self._view.workspace + "/")

    def _report(self, moved: dict[str, str]) -> str:
        rules = {rule for top in moved.values() if (rule := self._targets.guarded.get(top))}
        why = _some(sorted(f"{rule.text} from {rule.source}" for rule in rules))
        holdings = self._holdings
        covered = holdings.held.keys() - holdings.lent if holdings.mounted else set()
        replaced = not covered.isdisjoint(moved.values())
        return (
            f"Undid a change to {_some(list(moved))}: protected "
            f"{f'by {why}' if why else 'because the host would obey it'}. "
            + "It was replaced on the host while a command could write to it. " * replaced
            + f"It is kept in the quarantine {self._batch.path}; copy it back if you want it."
        )


def left_behind(lookout: Lookout, before: Tracked, workspace: str) -> list[str]:
    """A note on covered files whose entry in the index has changed to what they do not hold."""
    holdings = lookout.holdings
    covered = holdings.held.keys() - holdings.lent
    changed = {path for path, _ in before.items() ^ lookout.indexes.tracked.items()}
    left = [p for p in sorted(changed) if top_of(p, covered) and not is_as_tracked(p, lookout)]
    names = _some(path.removeprefix(f"{workspace}/") for path in left)
    return [
        f"Git could not update {names}: protected. That now shows as a change, which `commit -a` "
        "or `add -A` would commit. Leave it out, or `git restore` it outside the sandbox."
    ] * bool(left)


def _is_file(path: str) -> bool:
    found = nofollow.read(path)
    return bool(found and found.mode and not stat.S_ISDIR(found.mode))


def _some(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _NAMED:,} more" if len(every) > _NAMED else ""
    return ", ".join(name[:_LONGEST_SHOWN] for name in every[:_NAMED]) + more
