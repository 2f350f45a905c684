"""Trust in a repository's files, by their content.

The config files, the hooks and the hooks' scripts stand together: a change to any of them, or a new
one, ends all trust. Other files (`.env`, agents, a `--config`) then each count while unchanged.
"""

import os
from collections.abc import Iterable

from mantlet.policy.config import stored
from mantlet.policy.config.files import read_inside, try_inside
from mantlet.policy.places import digest
from mantlet.rules.errors import ConfigError
from mantlet.rules.paths import real_path

CONFIG_FILES = (".mantlet/config.toml", ".mantlet/config.local.toml")
HOOKS_FILE = ".mantlet/hooks.yaml"

_SEPARATE = {  # folders of agents' definitions, with their suffixes
    ".mantlet/agents": (".toml", ".md"),
    ".claude/agents": (".md",),
}

Snapshot = dict[str, bytes | None]  # by path in the workspace; None for a file that is absent


class Trust:
    """Each answer comes with the very bytes that were hashed, so nothing is read twice."""

    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        record = stored.load("trust", workspace)
        together: dict[str, str | None] = record.get("together", {})
        self._hashes = {**record.get("separate", {}), **together}
        # The files that stand together, as they are now.
        self.files = {name: read_inside(workspace, name) for name in CONFIG_FILES}
        self.files |= {n: _program(workspace, n) for n in together if n not in self.files}
        self.changed = [name for name in together if _hash(self.files[name]) != together[name]]
        self.holds = bool(together) and not self.changed

    def vouches_for(self, name: str, content: bytes) -> bool:
        """Whether `content`, read from `name` (relative to the workspace), is what was trusted."""
        return self.holds and self._hashes.get(name) == digest(content)

    def read(self, name: str) -> bytes | None:
        """The content of `name` if it is trusted."""
        if not self.holds or name not in self._hashes:
            return None
        content = self.files[name] if name in self.files else try_inside(self.workspace, name)
        return content if content is not None and self.vouches_for(name, content) else None


def snapshot(workspace: str, more: Iterable[str] = ()) -> tuple[Snapshot, Snapshot]:
    """What trust would cover now: the files that stand together, and the separate ones."""
    from mantlet.policy.config.hook_code import hook_scripts

    together = {name: read_inside(workspace, name) for name in (*CONFIG_FILES, HOOKS_FILE)}
    hooks = (together[HOOKS_FILE] or b"").decode(errors="replace")
    together |= {name: _program(workspace, name) for name in hook_scripts(workspace, hooks)}
    names = [".env", *more]
    for folder, suffixes in _SEPARATE.items():
        if os.path.isdir(path := os.path.join(workspace, folder)):
            names += [f"{folder}/{n}" for n in sorted(os.listdir(path)) if n.endswith(suffixes)]
    separate = {name: try_inside(workspace, name) for name in names if name not in together}
    return together, {name: content for name, content in separate.items() if content is not None}


def grant(workspace: str, together: Snapshot, separate: Snapshot) -> None:
    record = {
        "together": {name: _hash(content) for name, content in together.items()},
        "separate": {name: _hash(content) for name, content in separate.items()},
    }
    stored.update("trust", workspace, lambda _: record)


def revoke(workspace: str) -> None:
    stored.update("trust", workspace, lambda _: {})


def _program(workspace: str, name: str) -> bytes | None:
    """A script's content, a folder's names, or when a large or outside program last changed."""
    path = os.path.join(workspace, name)
    if os.path.isdir(path) and os.access(path, os.R_OK):
        return os.fsencode("/".join(sorted(os.listdir(path))))
    try:
        return read_inside(workspace, name)
    except ConfigError:
        ends = [end for end in (path, real_path(path)) if os.path.lexists(end)]
        return repr([os.lstat(end).st_ctime_ns for end in ends]).encode()


def _hash(content: bytes | None) -> str | None:
    return None if content is None else digest(content)
