"""What the workspace was when a draft began, as far as can be known without copying it.

A file's change time tells whether it changed while the draft was open. When the draft closes, each
path that it covers is noted, so that a later deletion or replacement shows too.
"""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress

from mantlet.policy.config import stored
from mantlet.policy.config.sources import outer_files
from mantlet.policy.config.trust import CONFIG_FILES
from mantlet.policy.places import digest, write_atomic
from mantlet.rules.rule import Rule, Verdict
from mantlet.sandbox.drafts.git_index import indexes, same_staging
from mantlet.sandbox.drafts.survey import Change, DraftError, Trees, content, is_folder, survey

VERSION = 1
RECORD = "draft.json"
STALE = [-1]  # the signature of what had already changed when it was noted


def signature(status: os.stat_result | None, linked: bool = False) -> list[int]:
    if status is None:
        return []
    if is_folder(status):
        return [status.st_ino, status.st_mode]
    # Applying a change to one hard link moves the change time of the others.
    changed = 0 if linked or status.st_nlink > 1 else status.st_ctime_ns
    return [status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, changed]


def matches(noted: list[int], status: os.stat_result | None) -> bool:
    now = signature(status, linked=noted[-1:] == [0])
    return noted == now or (is_folder(status) and noted == now[:1])  # Some drafts lack the mode.


def passing_denials(rules: Iterable[Rule]) -> list[Rule]:
    """The denied paths that a later `mantlet draft apply` would not find in any config."""
    standing = (*CONFIG_FILES, *outer_files(), stored.SAVED, "mantlet/rules/")
    return [
        rule if rule.shipped else rule._replace(source=f"{rule.source}, when the draft began")
        for rule in rules
        if rule.verdict is Verdict.DENY
        and rule.tool in ("Read", "Edit")
        and not rule.source.startswith(standing)
    ]


class Baseline:
    def __init__(self, folder: str, started: int) -> None:
        self.folder, self.started = folder, started  # nanoseconds since the epoch
        # What its executors forbade, beyond the config: rules, and paths given to `protect`.
        self.denials: list[Rule] = []
        self.protected: set[str] = set()
        self.noted: dict[str, list[int]] = {}
        self.untouched: set[str] = set()  # copied into the draft, yet the same when it closed
        self.applying = False
        self._swapped: set[str] = set()  # folders that are not the ones noted

    @classmethod
    def begin(cls, folder: str, workspace: int) -> "Baseline":
        baseline = cls(folder, time.time_ns())
        for path in indexes(workspace):
            with suppress(OSError):  # Without the copy, any change to it counts as a conflict.
                write_atomic(baseline._copy_of(path), content(workspace, path))
        return baseline

    @classmethod
    def load(cls, folder: str) -> "Baseline":
        path = os.path.join(folder, RECORD)
        try:
            with open(path, "rb") as file:
                record = json.load(file)
            if record["version"] > VERSION:
                raise DraftError(f"A newer mantlet made the draft in {folder}. Upgrade to use it.")
            baseline = cls(folder, int(record["started"]))
            baseline.denials = [
                Rule(**rule | {"verdict": Verdict.DENY, "exceptions": tuple(rule["exceptions"])})
                for rule in record["denials"]
            ]
            baseline.protected = set(record["protected"])
            baseline.noted, baseline.untouched = dict(record["noted"]), set(record["untouched"])
            baseline.applying = record["applying"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DraftError(
                f"Cannot read {path}: {error}. The draft's files are in upper/ beside it."
            ) from error
        return baseline

    def save(self) -> None:
        record = {
            "version": VERSION,
            "started": self.started,
            "denials": [rule._asdict() for rule in self.denials],
            "protected": sorted(self.protected),
            "noted": self.noted,
            "untouched": sorted(self.untouched),
            "applying": self.applying,
        }
        write_atomic(os.path.join(self.folder, RECORD), json.dumps(record).encode())

    def forbid(self, denials: Iterable[Rule], protected: Iterable[str]) -> None:
        """Add to what an apply refuses, and save."""
        self.denials = list(dict.fromkeys([*self.denials, *denials]))
        self.protected.update(protected)
        self.save()

    def note(self, change: Change) -> None:
        """A folder must be noted before its entries."""
        path, old, _ = change
        if path not in self.noted:
            # What a folder brings along when it is moved into place keeps its old change time.
            brought = path.rpartition("/")[0] in self._swapped
            stale = old is not None and (brought or self._touched(old, change.new))
            self.noted[path] = STALE if stale else signature(old)
        if is_folder(old) and self.noted[path][:1] != signature(old)[:1]:
            self._swapped.add(path)

    def _touched(self, old: os.stat_result, new: os.stat_result | None) -> bool:
        if old.st_ctime_ns <= self.started:
            return False
        if new is None or not is_folder(old) or (old.st_mode ^ new.st_mode) & ~0o7000:
            return True
        # Both of a folder's times move with its entries, which are judged one by one.
        return old.st_ctime_ns != old.st_mtime_ns

    def note_applied(self, paths: set[str], trees: Trees) -> None:
        """From here on, these paths are compared with what an apply made of them."""
        self.noted = {path: noted for path, noted in self.noted.items() if path not in paths}
        for change, _ in survey(trees):
            if change.path in paths:
                self.noted[change.path] = signature(change.old)

    def begun(self) -> list[str]:
        """The new paths that an interrupted apply may have made."""
        return [path for path, noted in self.noted.items() if self.applying and not noted]

    def is_change(self, change: Change, trees: Trees) -> bool:
        """Whether a difference is the draft's doing, and worth applying."""
        if change.path in self.untouched:
            return is_folder(change.new) and not is_folder(change.old)
        if change.in_git and change.path.endswith(".lock") and change.old is None:
            return is_folder(change.new)  # A killed git's lock file would block the user's own.
        return not self._stages_as_before(change, trees.upper, change.new)

    def conflicts(self, change: Change, trees: Trees) -> bool:
        """Whether the workspace's side changed too."""
        self.note(change)
        if change.old is None and not self.applying and self._is_packed_tag(change, trees):
            return True
        if matches(noted := self.noted[change.path], change.old):
            return False
        if self.applying and is_folder(change.old):
            return False  # An interrupted apply had made it or opened it up, and not set its mode.
        was_folder = len(noted) <= 2
        if self.applying and change.old is None and was_folder != is_folder(change.new):
            return False  # It had cleared the way.
        return not self._stages_as_before(change, trees.workspace, change.old)

    def _is_packed_tag(self, change: Change, trees: Trees) -> bool:
        """A tag has no log whose change would give it away, and `git gc` removes its file."""
        folder, found, name = change.path.partition("/refs/tags/")
        with suppress(OSError):
            packed = f"{folder}/packed-refs"
            if found and os.lstat(packed, dir_fd=trees.workspace).st_ctime_ns > self.started:
                return os.fsencode(f" refs/tags/{name}\n") in content(trees.workspace, packed)
        return False

    def _stages_as_before(self, change: Change, tree: int, side: os.stat_result | None) -> bool:
        if side is None or not change.in_git or not change.path.endswith("/index"):
            return False
        try:
            with open(self._copy_of(change.path), "rb") as before:
                return same_staging(before.read(), content(tree, change.path))
        except OSError:
            return False

    def _copy_of(self, index: str) -> str:
        return os.path.join(self.folder, f"index-{digest(os.fsencode(index))}")
