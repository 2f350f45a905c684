"""What git sees in the sandbox: settings without tokens, and a config that is its own to change."""

from __future__ import annotations

import os

from mantlet.policy.places import home, is_within, is_within_any
from mantlet.rules.paths import link_chain
from mantlet.sandbox.protect import gitconfig, nofollow
from mantlet.sandbox.protect.git import Git, find_repository
from mantlet.sandbox.protect.gitconfig import Entry
from mantlet.sandbox.protect.nofollow import PLAIN, Content

# `git gc` would fail on the records of work trees outside the sandbox, which are read-only.
_EXPIRY = ("worktreepruneexpire", "reflogexpire", "reflogexpireunreachable")


class _Setting:
    __slots__ = ("entry", "file", "scope")

    def __init__(self, scope: str, file: str, entry: Entry) -> None:
        self.scope, self.file, self.entry = scope, file, entry


class GitView:
    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        self.git = Git(workspace)
        self._listed: list[_Setting] = []
        self._listing: tuple[int, int] | None = None
        self.reread()
        self.repository = find_repository(workspace, self.git)

    def reread(self) -> None:
        """Have git list the settings, while other work goes on."""
        self.close()
        options = "-lz", "--show-scope", "--show-origin"
        self._listing = self.git.start(self.workspace, "config", *options)

    def close(self) -> None:
        """Collect the process that was started."""
        listing, self._listing = self._listing, None
        if listing is None:
            return
        fields = iter((self.git.finish(listing) or b"").split(b"\0"))
        self._listed = []
        for scope, origin, record in zip(fields, fields, fields, strict=False):
            kind, _, name = os.fsdecode(origin).partition(":")
            if kind == "file":
                file = os.path.join(self.workspace, name)
                self._listed.append(_Setting(scope.decode(), file, gitconfig.entry(record)))

    @property
    def _settings(self) -> list[_Setting]:
        """The host's settings for this workspace."""
        self.close()
        return self._listed

    def user_config(self, ignore_file: str) -> bytes:
        """The sandbox's ~/.gitconfig, with what the host's, and the repository's, include."""
        entries = gitconfig.shown(s.entry for s in self._settings if self._is_passed_on(s))
        entries.append(("core.excludesfile", ignore_file))
        if self.repository and os.path.isdir(f"{self.repository.common}/worktrees"):
            entries += [(f"gc.{name}", "never") for name in _EXPIRY]
        return gitconfig.render(entries)

    def _is_passed_on(self, setting: _Setting) -> bool:
        if setting.scope != "local":
            return setting.scope == "global"
        file, (key, _) = os.path.realpath(setting.file), setting.entry
        if self.repository:
            if file == f"{self.repository.common}/config":
                return False  # Commands get a copy of that.
            if is_within(file, self.repository.common) or is_within(file, self.workspace):
                return True
        # The repository must not get to name another's settings, and have them shown.
        return key.startswith("user.")

    def entries(self, config: str) -> list[Entry]:
        return gitconfig.parse(self.git, nofollow.read_regular(config)) or []

    def user_ignores(self, hidden: list[str]) -> bytes:
        """The patterns that git ignores in every repository of the user."""
        base = os.environ.get("XDG_CONFIG_HOME") or f"{home()}/.config"
        path, untrusted = f"{base}/git/ignore", False
        for setting in self._settings:
            key, value = setting.entry
            if key == "core.excludesfile" and value:
                path = os.path.join(self.workspace, os.path.expanduser(value))
                untrusted = setting.scope == "local" or is_within(setting.file, self.workspace)
        steps = link_chain(path)
        real = steps[-1]
        # The repository must not get to name a file of the host, or a secret, and have it shown.
        if untrusted or any(is_within(step, self.workspace) for step in steps):
            is_secret = is_within_any(real, hidden)
            if is_secret or not is_within(real, self.workspace):
                return b""
        return nofollow.read_regular(real) or b""

    def obeyed(self, work_trees: set[str]) -> set[str]:
        """The hook folders and included files that the settings name, present or not."""
        found = {setting.file for setting in self._settings if "/.git/" not in setting.file}
        for setting in self._settings:
            found.update(named_paths([setting.entry], setting.file, work_trees))
        return found


def named_paths(entries: list[Entry], file: str, work_trees: set[str]) -> list[str]:
    """What these entries of `file` include, and the hook folder of each of `work_trees`."""
    paths = []
    for key, value in entries:
        section, _, name = gitconfig.split(key)
        if value and key == "core.hookspath":
            paths += [os.path.join(tree, os.path.expanduser(value)) for tree in work_trees]
        elif value and section in ("include", "includeif") and name == "path":
            paths.append(os.path.join(os.path.dirname(file), os.path.expanduser(value)))
    return paths


class ConfigCopy:
    """A symlink is mounted over the real config. Git follows it, and locks and edits the copy."""

    def __init__(self, git: Git, real: str, copy: str) -> None:
        self.real, self.copy = real, copy
        self._git = git
        self._real_data: bytes | None = None
        self._copy_data: bytes | None = None
        self._entries: list[Entry] = []

    def refresh(self) -> bool:
        """Take up the host's own changes. True if there were any."""
        data = nofollow.read_regular(self.real)
        if data == self._real_data and self._copy_data is not None:
            return False
        self._real_data = data
        self._entries = gitconfig.shown(gitconfig.parse(self._git, data) or [])
        self._copy_data = gitconfig.render(self._entries)
        nofollow.put(self.copy, Content(PLAIN, self._copy_data))
        self._mark_seen()
        return True

    def is_edited(self) -> bool:
        try:
            return os.lstat(self.copy).st_mtime_ns != 0
        except OSError:
            return False

    def _mark_seen(self) -> None:
        """Any write, however soon, moves the time away from zero."""
        if self.is_edited():
            os.utime(self.copy, ns=(0, 0), follow_symlinks=False)

    def carry_back(self, scratch: str) -> list[str]:
        """Give the real config the safe part of a command's changes. Returns the other keys."""
        self._mark_seen()
        data = nofollow.read_regular(self.copy)
        if len(data or b"") > gitconfig.LARGEST:
            return ["(all of them, as the file is too large)"]
        if data == self._copy_data or (entries := gitconfig.parse(self._git, data)) is None:
            return []
        real = nofollow.read_regular(self.real)
        real_entries = gitconfig.parse(self._git, real) or []
        taken, left = gitconfig.carried_back(self._entries, entries, real_entries)
        self._entries, self._copy_data = entries, data
        if taken and real is not None:
            merged = gitconfig.edited(self._git, real, taken, scratch)
            nofollow.overwrite(self.real, merged)
            if real == self._real_data:
                self._real_data = merged
        return left
