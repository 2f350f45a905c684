"""Adds mantlet's hook to another agent's settings, and takes it out again."""

import json
import os
import re
import shlex
import sys
from typing import Any

from mantlet.cli.hook_run import DEADLINE, EVENTS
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
        settings = json.loads(text if text.strip() else "{}")
        changed = _with_hook(settings, host, group)
    except (ValueError, AttributeError, TypeError) as error:
        cause = error if isinstance(error, ValueError) else "its hooks have an unknown shape"
        by_hand = f"add {json.dumps(group)} to" if group else "remove mantlet's entry from"
        raise MantletError(
            f"{path} was left as it is, since it is not plain JSON settings ({cause}). "
            f"Mend it, or {by_hand} the list hooks.{EVENTS[host]} yourself."
        ) from error
    if changed == settings:
        return False
    indent = re.search(r"\n([ \t]+)\S", text)
    new = json.dumps(changed, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
    mode = os.stat(path).st_mode if os.path.exists(path) else 0o600
    new = new.replace("\n", "\r\n" if "\r\n" in text else "\n")
    write_atomic(path, new.encode(errors="backslashreplace"))
    os.chmod(path, mode)
    return True


def _with_hook(settings: dict[str, Any], host: str, ours: dict[str, Any] | None) -> dict[str, Any]:
    hooks = (settings.get("hooks") or {}).copy()
    before = hooks.get(EVENTS[host]) or []
    groups = []
    for group in before:
        others = [hook for hook in group.get("hooks", []) if not _is_ours(hook, host)]
        if group == ours:
            groups.append(group)
            ours = None
        elif others == group.get("hooks", []):
            groups.append(group)
        elif others:
            groups.append({**group, "hooks": others})
    groups += [ours] if ours else []
    if groups == before:
        return settings
    hooks[EVENTS[host]] = groups
    if not groups:
        del hooks[EVENTS[host]]
    return {
        key: value for key, value in {**settings, "hooks": hooks}.items() if hooks or key != "hooks"
    }


def _is_ours(hook: dict[str, Any], host: str) -> bool:
    return bool(re.search(rf"""(^|[\s/])mantlet['"]? hook {host}\b""", hook.get("command", "")))
