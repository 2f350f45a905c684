"""Undoes, after a command, what it did to guarded paths that no mount covered.

Nothing is deleted: what a command planted goes to a quarantine outside the workspace.
"""

from __future__ import annotations

import os
import stat

from mantlet.policy.places import is_within
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.paths import link_chain
from mantlet.sandbox.protect import gitconfig, nofollow
from mantlet.sandbox.protect.git import git_folder_of, planned_commands
from mantlet.sandbox.protect.holdings import Holdings, files_in
from mantlet.sandbox.protect.loans import is_as_tracked
from mantlet.sandbox.protect.nofollow import Content
from mantlet.sandbox.protect.quarantine import Batch, remove_empty_folders
from mantlet.sandbox.protect.stamps import born, changed_at, predates
from mantlet.sandbox.protect.targets import top_of

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping

    from mantlet.sandbox.protect.gitconfig import Entry
    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.protect.history import History
    from mantlet.sandbox.protect.indexes import Tracked
    from mantlet.sandbox.protect.lookout import Lookout
    from mantlet.sandbox.protect.targets import Targets
    from mantlet.sandbox.start.rundir import RunDir

_NAMED, _LONGEST_SHOWN = 5, 300


class Sweep:
    """Commands ran from `since` to `until`, or to now.

    What changed later is spared, and so is what is older in the guarded paths `unsure`.
    """

    def __init__(
        self,
        view: GitView,
        run: RunDir,
        holdings: Holdings,
        history: History,
        targets: Targets,
        unsure: Collection[str],
        since: int,
        until: int | None,
    ) -> None:
        self._view, self._holdings, self._history, self._targets = view, holdings, history, targets
        self._unsure, self._since, self._until = unsure, since, until
        self._batch = Batch(run.state, view.workspace)
        self._scratch = f"{run.path}/scratch"
        self._failed: list[str] = []
        self.acted = False

    def run(self, masked: set[str]) -> list[str]:
        """Returns a note for each thing done. No command could reach the secrets in `masked`."""
        notes, quarantine = [], self._batch.path
        if undone := self._undo_suspects():
            notes.append(self._report(undone))
        if disarmed := [self._short(plan) for plan in self._targets.plans if self._disarm(plan)]:
            notes.append(
                f"Took the commands out of {_some(disarmed)}: your own git would run them on "
                f"`--continue`. The original is in the quarantine {quarantine}."
            )
        restored, kept = self._restore()
        if restored:
            notes.append(f"Restored {_some(restored)}: protected, and removed by a command.")
            if os.path.isdir(quarantine) and not undone:
                notes.append(f"What stood in the way is in the quarantine {quarantine}.")
        if kept:
            notes.append(
                f"A command of a killed run, or you since, removed {_some(kept)}: protected. It is "
                f"kept in the quarantine {quarantine}; copy it back if you want it."
            )
        self.acted |= self._part_hard_links(masked) or bool(notes)
        if self._failed:
            notes.append(
                f"Could not undo the change to {_some(self._failed)}. Check it before the host "
                f"obeys it; what was saved is in {quarantine}."
            )
        return notes

    def is_needed(self) -> bool:
        """Whether `run` might undo something."""
        has_plans = any(map(os.path.exists, self._targets.plans))
        return has_plans or bool(self._missing() or self._suspects())

    def _is_later(self, path: str) -> bool:
        return self._until is not None and changed_at(path) > self._until

    def _suspects(self) -> dict[str, str]:
        """The files that a command may have planted or changed, each with its guarded path."""
        holdings, targets = self._holdings, self._targets
        holdings.doubt_replaced()
        return {
            path: top
            # The last one counts, so those that are guarded in their own right come last.
            for top in sorted(holdings.unmounted(targets), key=lambda t: t not in targets.linked)
            for path in files_in(top)
            if not (top in self._unsure and predates(path, self._since, targets.root_of(top)))
            and not self._is_later(path)
            and not holdings.is_harmless(path, targets)
        }

    def _missing(self) -> list[str]:
        """The saved files that a command may have removed, and that are gone."""
        return [path for path in self._holdings.restorable() if not _is_file(path)]

    def _undo_suspects(self) -> dict[str, str]:
        """Returns a name for each change that was undone, with its guarded path."""
        suspects, undone = self._suspects(), {}
        checkouts = self._checkouts(suspects)
        behind = {path for path, top in suspects.items() if top in self._targets.linked}
        links = set(filter(os.path.islink, suspects.keys() - behind))
        if not links:  # One of the user's may have led nowhere until a command added the next.
            links = set(filter(os.path.islink, behind & self._targets.linked))
            behind -= links
        if links and behind - checkouts.keys():
            # A new symlink may lead to the user's work. It goes first, and the next sweep sees
            # what is still guarded without it.
            suspects = {path: top for path, top in suspects.items() if path not in behind}
            checkouts = {path: checkouts[path] for path in checkouts.keys() - links - behind}
            self.acted = True
        self._holdings.clear(checkouts)
        for path, top in suspects.items():
            if path in checkouts:
                continue
            try:
                if name := self._undo(path):
                    undone[name] = top
            except FileNotFoundError:
                continue  # A running command has removed it.
            except (OSError, RecursionError) as error:
                self._fail(path, error)
        for top in set(undone.values()):
            remove_empty_folders(top)
        return undone

    def _undo(self, path: str) -> str | None:
        """Returns a name for what was undone, unless all of the change could stay."""
        is_config = path in self._targets.configs and path in self._targets.git_controls
        content = nofollow.read(path) if is_config else None
        if content and (entries := self._holdings.entries(content)) is not None:
            keys = self._undo_settings(path, content, entries)
            return f"{self._short(path)} ({_some(sorted(keys))})" if keys else None
        self._batch.take(path)
        if old := self._holdings.saved.get(path):
            nofollow.put(path, old)
        return self._short(path)

    def _undo_settings(self, config: str, content: Content, new: list[Entry]) -> list[str]:
        """Keep in a git config those changes that the host may obey. Returns the other keys."""
        holdings, git = self._holdings, self._view.git
        if old := holdings.saved.get(config):
            before = gitconfig.parse(git, old.data) or []
            # Under mounts, only the host can have begun the change.
            taken, refused = gitconfig.carried_back(before, new, before, users=holdings.mounted)
            if holdings.mounted and not refused:
                holdings.saved[config] = content
                return []
            merged = gitconfig.edited(git, old.data or b"", taken, self._scratch)
            replacement = holdings.saved[config] = Content(old.mode, merged)
        else:
            kept = holdings.inert(new, os.path.dirname(config))
            refused = [key for key, _ in set(new).difference(kept)]
            replacement = Content(content.mode, gitconfig.render(kept))
        if refused:
            self._batch.take(config)
        nofollow.put(config, replacement)
        return refused

    def _disarm(self, plan: str) -> bool:
        """Keep from the plan of an unfinished rebase the commands that the user did not give."""
        *links, _ = link_chain(plan)
        content = nofollow.read(plan)
        if self._is_later(plan) or not (links or content):
            return False
        try:
            if links or content is None or content.data is None:  # It cannot be checked.
                self._batch.take(links[0] if links else plan)
                return True
            if foreign := set(planned_commands(plan)).difference(self._holdings.planned):
                kept = (line for line in content.data.split(b"\n") if line not in foreign)
                self._batch.take(plan)
                nofollow.put(plan, Content(content.mode, b"\n".join(kept)))
                return True
        except (OSError, RecursionError) as error:
            self._fail(plan, error)
        return False

    def _part_hard_links(self, masked: set[str]) -> bool:
        """A later mount covers one name of a file. Any other would remain as a way in."""
        targets, parted = self._targets, False
        secrets = [
            top
            for top in filter(targets.is_writable, targets.hidden)
            if top not in masked or born(top) >= self._since
        ]
        tops = [*self._holdings.unmounted(targets), *secrets]
        for path in (path for top in tops for path in files_in(top)):
            try:
                status = os.lstat(path)
                if status.st_nlink == 1 or status.st_ctime_ns < self._since or self._is_later(path):
                    continue
                if (content := nofollow.read(path)) and content.data is not None:
                    nofollow.put(path, content)
                    parted = True
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                self._fail(path, error)
        return parted

    def _restore(self) -> tuple[list[str], list[str]]:
        """Put back the files that are missing. Returns their names, and those only kept aside."""
        saved, lent, restored, kept = self._holdings.saved, self._holdings.lent, [], []
        missing = {path: saved[path] for path in self._missing()}
        # A checkout may remove what it can bring back.
        for path in self._in_commits({p: c for p, c in missing.items() if top_of(p, lent)}):
            del saved[path], missing[path]
        # Putting one back changes its folder, so this is settled first.
        for path in [path for path in missing if self._is_later(os.path.dirname(path))]:
            nofollow.put(self._batch.place_for(path), missing.pop(path))
            del saved[path]
            kept.append(self._short(path))
        for path, content in missing.items():
            try:
                self._batch.clear_way(path, self._targets.root_of(path))
                nofollow.put(path, content)
                restored.append(self._short(path))
            except (OSError, RecursionError) as error:
                self._fail(path, error)
                nofollow.put(self._batch.place_for(path), content)
        return restored, kept

    def _checkouts(self, suspects: Iterable[str]) -> dict[str, Content]:
        """Those that are as one of the user's commits has them, and replace nothing else."""
        holdings = self._holdings
        paths = [path for path in suspects if not self._controls_a_work_tree(path)]
        new = self._in_commits(dict.fromkeys(paths))
        old = {path: holdings.saved[path] for path in new if path in holdings.saved}
        for path in old.keys() - self._in_commits(old).keys():
            del new[path]  # The user's uncommitted edit would be lost.
        return new

    def _controls_a_work_tree(self, path: str) -> bool:
        """A commit may hold a git folder, as a fixture. That is harmless while none leads to it."""
        if not (top := top_of(path, self._targets.git_controls)):
            return False
        trees, folder = self._targets.work_trees, os.path.dirname(top)
        return any(is_within(live, folder) for live in (*trees, *map(git_folder_of, trees)))

    def _in_commits(self, files: Mapping[str, Content | None]) -> dict[str, Content]:
        """Those that one of the user's commits holds. None stands for the content on disk."""
        by_tree: dict[str, dict[str, Content | None]] = {}
        for path, content in files.items():
            # Once a work tree has been removed, only the loan knows where it was.
            lent = self._holdings.lent.get(top_of(path, self._holdings.lent))
            tree = lent or self._targets.work_tree_of(path)
            if tree and self._targets.mirrors(path, tree, self._view.workspace):
                by_tree.setdefault(tree, {})[path] = content
        found = {}
        for tree, some in by_tree.items():
            found.update(self._history.holding(tree, some))
        return found

    def _fail(self, path: str, error: Exception) -> None:
        self._failed.append(f"{self._short(path)} ({getattr(error, 'strerror', error)})")

    def _short(self, path: str) -> str:
        return path.removeprefix(self._view.workspace + "/")

    def _report(self, undone: dict[str, str]) -> str:
        rules = {rule for top in undone.values() if (rule := self._targets.guarded.get(top))}
        named = _some(sorted(f"{rule.text} from {rule.source}" for rule in rules))
        why = f"by {named}" if rules else "because the host would obey it"
        note = f"Undid a change to {_some(undone)}: protected {why}. "
        if not self._holdings.covered().isdisjoint(undone.values()):
            note += "It was replaced on the host while a command could write to it. "
        return (
            f"{note}It is kept in the quarantine {self._batch.path}; copy it back if you want it."
        )


def left_behind(lookout: Lookout, before: Tracked, workspace: str) -> list[str]:
    """A note on covered files whose entry in the index has changed to what they do not hold."""
    covered = lookout.holdings.covered()
    changed = {path for path, _ in before.items() ^ lookout.indexes.tracked.items()}
    left = [p for p in sorted(changed) if top_of(p, covered) and not is_as_tracked(p, lookout)]
    if not left:
        return []
    names = _some(path.removeprefix(f"{workspace}/") for path in left)
    return [
        f"Git could not update {names}: protected. That now shows as a change, which `commit -a` "
        "or `add -A` would commit. Leave it out, or `git restore` it outside the sandbox."
    ]


def _is_file(path: str) -> bool:
    found = nofollow.read(path)
    return bool(found and found.mode and not stat.S_ISDIR(found.mode))


def _some(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _NAMED:,} more" if len(every) > _NAMED else ""
    return ", ".join(name[:_LONGEST_SHOWN] for name in every[:_NAMED]) + more
