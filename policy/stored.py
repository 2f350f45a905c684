"""What the user has granted in one workspace, kept outside it as versioned JSON."""

import os
from collections.abc import Callable
from typing import Any

from mantlet.policy.cache import cached
from mantlet.policy.errors import ConfigError
from mantlet.policy.places import digest, identity, state_home, write_atomic

VERSION = 1


def stored_path(kind: str, workspace: str) -> str:
    return os.path.join(state_home(), kind, digest(os.fsencode(workspace)) + ".json")


def load(kind: str, workspace: str) -> dict[str, Any]:
    """The record, or an empty one if there is none or another repository at this path made it."""
    path = stored_path(kind, workspace)
    try:
        with open(path, "rb") as file:
            record = _parsed(file.read())
        if record["version"] > VERSION:
            raise ConfigError(f"{path} was written by a newer mantlet. Upgrade, or remove it.")
        return dict(record[kind]) if record["identity"] == identity(workspace) else {}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"Cannot read {path} ({error}). Repair or remove it.") from error


def _parsed(content: bytes) -> Any:
    def build() -> Any:
        import json  # which takes longer to import than the cache takes to read

        return json.loads(content)

    return cached("config", b"record " + content, build)


def update(kind: str, workspace: str, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Replace the record with `change` of it, losing nothing to another writer."""
    import fcntl
    import json

    path = stored_path(kind, workspace)
    try:
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with open(os.path.join(os.path.dirname(path), "lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            record = {
                "version": VERSION,
                "workspace": workspace,
                "identity": identity(workspace),
                kind: change(load(kind, workspace)),
            }
            write_atomic(path, json.dumps(record, indent=2).encode() + b"\n")
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from error
