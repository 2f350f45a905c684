"""Adds mantlet's hook to another agent's settings, and takes it out again."""

import json
import os
import re
import shlex
import sys
from typing import Any

from mantlet.cli.hook.json_text import added, removed, without_comments
from mantlet.cli.hook.respond import DEADLINE, EVENTS
from mantlet.policy.places import write_atomic
from mantlet.rules.errors import MantletError

# host: (the variable that moves the file, its default, the rest of the path)
_FILES = {
    "claude": ("CLAUDE_CONFIG_DIR", "~/.claude", "settings.json"),
    "codex": ("CODEX_HOME", "~/.codex", "hooks.json"),
    "gemini": ("GEMINI_CLI_HOME", "~", ".gemini/settings.json"),
}


def settings_path(host: str) -> str:
    variable, default, name = _FILES[host]
    return os.path.join(os.path.expanduser(os.environ.get(variable) or default), name)


def hook_group(host: str, arguments: list[str]) -> dict[str, Any]:
    # The hook starts in the repository, which must supply neither the program nor its modules.
    command = shlex.join([sys.executable, "-EP", "-m", "mantlet", "hook", host, *arguments])
    seconds = DEADLINE + 10
    if host == "gemini":  # it has no onFailure, and counts in milliseconds
        hook = {"command": f"{command} || exit 2", "timeout": seconds * 1000}
    else:
        hook = {"command": command, "timeout": seconds, "onFailure": "block"}
    return {"matcher": ".*", "hooks": [{"type": "command", **hook}]}


def set_hook(host: str, group: dict[str, Any] | None) -> bool:
    """Make `group` mantlet's only hook in the host's settings. Says whether that changed them."""
    path = os.path.realpath(settings_path(host))  # often a link into a repository of dotfiles
    text = ""
    try:
        if os.path.exists(path):
            with open(path, encoding="utf-8-sig", newline="") as file:
                text = file.read()
        text = text if text.strip() else "{}\n"
        if host != "gemini":  # which alone is known to read comments
            json.loads(text)
        new = _with_hook(text, host, group)
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "it has an unknown shape"
        by_hand = f"add {json.dumps(group)} to" if group else "remove mantlet's entry from"
        raise MantletError(
            f"{path} was left as it is, since it is not JSON settings in UTF-8 ({cause}). "
            f"Mend it, or {by_hand} the list hooks.{EVENTS[host]} yourself."
        ) from error
    if new == text:
        return False
    mode = os.stat(path).st_mode if os.path.exists(path) else 0o600
    write_atomic(path, new.encode())
    os.chmod(path, mode)
    return True


def _with_hook(text: str, host: str, ours: dict[str, Any] | None) -> str:
    event = EVENTS[host]
    settings = json.loads(without_comments(text))
    hooks = settings.get("hooks") or {}
    groups = hooks.get(event) or []
    for number, group in enumerate(groups):
        found = [n for n, hook in enumerate(group.get("hooks", [])) if _is_ours(hook, host)]
        if found and (group != ours or ours in groups[:number]):
            path: list[str | int] = ["hooks", event, number, "hooks", found[0]]
            # What would be left empty goes too: the group, the event's list, then all of `hooks`.
            for holder, depth in (group["hooks"], 3), (groups, 2), (hooks, 1):
                if len(holder) > 1:
                    break
                del path[depth:]
            return _with_hook(removed(text, path), host, ours)
    if ours is None or ours in groups:
        return text
    if groups:
        return added(text, ["hooks", event], ours)
    # A key that is there with nothing in it, such as null, makes way for the new one.
    if hooks:
        text = removed(text, ["hooks", event]) if event in hooks else text
        return added(text, ["hooks"], [ours], event)
    text = removed(text, ["hooks"]) if "hooks" in settings else text
    return added(text, [], {event: [ours]}, "hooks")


def _is_ours(hook: dict[str, Any], host: str) -> bool:
    return bool(re.search(rf"""(^|[\s/])mantlet['"]? hook {host}\b""", hook.get("command", "")))
