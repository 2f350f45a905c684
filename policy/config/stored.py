"""What the user granted in one workspace, trust and saved rules, kept outside it as JSON."""

import os
from collections.abc import Callable

from mantlet.policy.cache import cached
from mantlet.policy.config.layer import checked_rule
from mantlet.policy.places import digest, identity, state_home, write_atomic
from mantlet.rules.errors import ConfigError
from mantlet.rules.lite import Any
from mantlet.rules.rule import Rule, Verdict

VERSION = 1
SAVED = "saved approvals"  # the source of the rules saved by "always" or with /permissions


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


def saved_rules(workspace: str) -> list[Rule]:
    record = load("approvals", workspace)
    return [checked_rule(v, text, SAVED) for v in Verdict for text in record.get(v, ())]


def save_rule(workspace: str, rule: Rule) -> None:
    def add(record: dict[str, list[str]]) -> dict[str, list[str]]:
        texts = dict.fromkeys([*record.get(rule.verdict, ()), rule.text])
        return {**record, rule.verdict: list(texts)}

    update("approvals", workspace, add)


def forget_rules(workspace: str, texts: list[str]) -> None:
    def remove(record: dict[str, list[str]]) -> dict[str, list[str]]:
        return {verdict: [t for t in saved if t not in texts] for verdict, saved in record.items()}

    update("approvals", workspace, remove)
