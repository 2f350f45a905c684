"""Undoes, after a command, what it did to guarded paths that no mount covered.

Nothing is deleted: what a command planted goes to a quarantine outside the workspace.
"""

from __future__ import annotations

import os
import stat
import time
from typing import TYPE_CHECKING

from mantlet.policy.places import is_within
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect import gitconfig, nofollow
from mantlet.sandbox.protect.git import pointed_to
from mantlet.sandbox.protect.masks import work_tree_of
from mantlet.sandbox.protect.nofollow import Content

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mantlet.sandbox.protect.gitview import GitView
    from mantlet.sandbox.protect.targets import Targets

_NAMED = 5
_MOST_SAVED_BYTES = 256 << 20

_Files = dict[str, tuple[int, bytes | None]]
Journal = tuple[set[str], bool, _Files, _Files]


def contents(top: str) -> dict[str, Content]:
    """All at and below `top`, but for the sample hooks that git makes and never runs."""
    samples = top.endswith("/hooks")
    return {
        path: content
        for path, mode in nofollow.walk(top)
        if not stat.S_ISDIR(mode) and not (samples and path.endswith(".sample"))
        if (content := nofollow.read(path))
    }


class Sweep:
    def __init__(self, view: GitView, state: str, scratch: str) -> None:
        self.held: set[str] = set()  # the user's guarded paths
        self.mounted = True  # whether mounts hold them
        self.saved: dict[str, Content] = {}  # the files in them, if not
        self.cleared: dict[str, Content] = {}  # what a command checked out from a commit
        self._view = view
        self._quarantine = f"{state}/quarantine"
        self._scratch = scratch

    def save(self) -> None:
        """Keep the held files, to restore them from."""
        self.saved, size = {}, 0
        for top in self.held:
            for path, content in contents(top).items():
                size += len(content.data or b"")
                if content.data is None or size > _MOST_SAVED_BYTES:
                    raise SandboxError(
                        f"The guarantee `protected` cannot be given: {path} is protected, and is "
                        "too large or not a plain file, so it could not be restored after a "
                        "command. Move it out of the workspace, or see `mantlet doctor`."
                    )
                self.saved[path] = content

    def journal(self) -> Journal:
        saved, cleared = (
            {path: (mode, data) for path, (mode, data) in files.items()}
            for files in (self.saved, self.cleared)
        )
        return self.held, self.mounted, saved, cleared

    def load(self, journal: Journal) -> None:
        self.held, self.mounted = journal[:2]
        self.saved, self.cleared = (
            {path: Content(*content) for path, content in files.items()} for files in journal[2:]
        )

    def is_harmless(self, path: str, content: Content, targets: Targets) -> bool:
        """Whether `path` is as it was, or is something that git makes and that runs nothing."""
        if content.data is not None and content in (self.cleared.get(path), self.saved.get(path)):
            return True
        folder, name = os.path.split(path)
        if path not in targets.git_controls or path in self.saved or not stat.S_ISREG(content.mode):
            return False
        if name == "commondir":
            common = os.path.dirname(os.path.dirname(folder))
            is_worktree = folder.startswith(f"{common}/worktrees/") and pointed_to(path) == common
            return is_worktree and common in targets.git_folders
        if name == ".git":
            target = pointed_to(path, b"gitdir: ") or ""
            # A repository's own files may include a git folder with a config that runs code.
            foreign = [os.path.dirname(h) for h in self.held if h in targets.git_controls]
            return target in targets.git_folders and (
                self.is_own(target) or not any(is_within(target, other) for other in foreign)
            )
        entries = gitconfig.parse(self._view.git, content.data)
        return entries is not None and entries == self._inert(entries, folder)

    def is_own(self, path: str) -> bool:
        """Whether `path` lies in the git folder of the workspace's own repository."""
        repository = self._view.repository
        return repository is not None and is_within(path, repository.common)

    def run(self, tops: Iterable[str], targets: Targets, until: int | None = None) -> list[str]:
        """Check `tops`, sparing what changed after `until`. Returns a note for each thing done."""
        found = {path: (top, content) for top in tops for path, content in contents(top).items()}
        suspects = {
            path: content
            for path, (_, content) in found.items()
            if not self.is_harmless(path, content, targets) and not _changed_after(path, until)
        }
        self.cleared.update(
            (path, suspects.pop(path)) for path in self._committed(suspects, targets.work_trees)
        )
        notes, moved = [], {}
        batch = f"{self._quarantine}/{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        for path, content in suspects.items():
            try:
                replacement, undone = self._replacement(path, content, targets)
                if undone:
                    _move(path, batch + "/" + self._short(path).lstrip("/"))
                    moved[self._short(path) + undone.rstrip()] = found[path][0]
                if replacement:
                    nofollow.put(path, replacement)
            except OSError as error:
                notes.append(f"Could not undo the change to {path}: {error.strerror}. Check it.")
        for top in set(moved.values()):
            _remove_empty_folders(top)
        if moved:
            notes.append(_report(moved, targets, batch))
        return notes + self._restore(until)

    def _replacement(
        self, path: str, content: Content, targets: Targets
    ) -> tuple[Content | None, str]:
        """What should stand at `path` now, and a remark if a part of `content` is undone."""
        git, old = self._view.git, self.saved.get(path)
        is_config = path in targets.git_controls and os.path.basename(path).startswith("config")
        new = gitconfig.parse(git, content.data) if is_config else None
        if new is None or not stat.S_ISREG(content.mode):
            return old, " "
        if old is None:
            kept = self._inert(new, os.path.dirname(path))
            left = [key for key, value in new if (key, value) not in kept]
            return Content(content.mode, gitconfig.render(kept)), f" ({', '.join(left)})"
        before = gitconfig.parse(git, old.data) or []
        taken, left = gitconfig.carried_back(before, new, before)
        merged = gitconfig.edited(git, old.data or b"", taken, self._scratch)
        self.saved[path] = Content(old.mode, merged)
        return self.saved[path], f" ({', '.join(left)})" if left else ""

    def _restore(self, until: int | None) -> list[str]:
        restored = []
        for path, content in self.saved.items():
            if not os.path.lexists(path) and not _changed_after(os.path.dirname(path), until):
                try:
                    nofollow.put(path, content)
                    restored.append(self._short(path))
                except OSError as error:
                    return [f"Could not restore {path}: {error.strerror}. Check it."]
        return [f"Restored {_some(restored)}: protected, and removed by a command."] * bool(
            restored
        )

    def _inert(self, entries: list[gitconfig.Entry], folder: str) -> list[gitconfig.Entry]:
        return [e for e in entries if gitconfig.is_inert(e, folder, self._view.workspace)]

    def _committed(self, files: dict[str, Content], trees: list[str]) -> list[str]:
        view = self._view
        by_tree: dict[str, dict[str, Content]] = {}
        for path, content in files.items():
            if (tree := work_tree_of(path, trees)) and "/.git/" not in f"{path}/":
                by_tree.setdefault(tree, {})[path[len(tree) + 1 :]] = content
        return [
            f"{tree}/{name}"
            for tree, named in by_tree.items()
            if view.commits()
            for name in view.git.committed(view.workspace, view.commits(), named)
        ]

    def _short(self, path: str) -> str:
        return path.removeprefix(self._view.workspace + "/")


def _changed_after(path: str, moment: int | None) -> bool:
    return moment is not None and os.path.lexists(path) and os.lstat(path).st_ctime_ns > moment


def _move(path: str, destination: str) -> None:
    import shutil

    os.makedirs(os.path.dirname(destination), mode=0o700, exist_ok=True)
    with nofollow.Parent(path) as (folder, name):
        unlock(folder)
        fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        try:
            mode = unlock(fd)
        finally:
            os.close(fd)
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            os.unlink(name, dir_fd=folder)  # It holds no data.
        else:
            shutil.move(f"/proc/self/fd/{folder}/{name}", destination)


def unlock(fd: int) -> int:
    """Give the owner back the rights that a command took away to keep the sweep out."""
    mode = os.fstat(fd).st_mode
    needed = 0o700 if stat.S_ISDIR(mode) else 0o400
    if mode & needed != needed:
        os.chmod(f"/proc/self/fd/{fd}", stat.S_IMODE(mode) | needed)
    return mode


def _remove_empty_folders(top: str) -> None:
    for path, mode in reversed(list(nofollow.walk(top))):
        if stat.S_ISDIR(mode):
            try:
                with nofollow.Parent(path) as (folder, name):
                    os.rmdir(name, dir_fd=folder)
            except OSError:
                continue


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def _report(moved: dict[str, str], targets: Targets, batch: str) -> str:
    rules = {rule for top in moved.values() if (rule := targets.guarded.get(top))}
    why = _some(sorted(f"{rule.text} from {rule.source}" for rule in rules))
    return (
        f"Undid a change to {_some(list(moved))}: protected "
        f"{f'by {why}' if why else 'because the host would obey it'}. "
        f"It is kept in the quarantine {batch}; copy it back if you want it."
    )
