"""Keeps the agent and the repository from changing what a hook runs."""

import os
import re
import shlex
from collections.abc import Iterable

from mantlet.policy.config.files import controlled_by
from mantlet.policy.places import is_within
from mantlet.rules.rule import Verdict
from mantlet.sandbox.executor import Executor
from mantlet.sandbox.protect.stamps import predates
from mantlet.sandbox.result import Result


class Shield:
    def __init__(self, executor: Executor, scripts: Iterable[str]) -> None:
        """`scripts` are the workspace's files that hooks run. They become read-only."""
        self._executor, self._workspace = executor, executor.policy.workspace
        self._scripts = set(scripts)
        paths = [os.path.join(self._workspace, name) for name in self._scripts]
        self._paths = {*paths, *map(os.path.realpath, paths)}
        executor.protect(self._paths)

    def prefix(self, command: str, guards: bool) -> str:
        """Keep `command` from loading a module or a program that the agent has planted."""
        variables = ["PYTHONNOUSERSITE=1", "PYTHONDONTWRITEBYTECODE=1"]
        exposed = any(
            name.endswith(".py") and name in command and not name.startswith(".mantlet/")
            for name in self._scripts
        )
        # A script that is out of the agent's reach may import its neighbours, and -m needs to.
        if exposed or not re.search(r"\.py\b|\bpython[\d.]* -m ", command):
            variables.append("PYTHONSAFEPATH=1")
        if guards:
            folders = sorted(os.get_exec_path(), key=self._open_to_commands)
            variables.append(f"PATH={shlex.quote(os.pathsep.join(folders))}")
        return f"export {' '.join(variables)}; "

    def doubt(self, result: Result, began: int) -> str:
        """Why this success of a hook proves nothing, if so."""
        # A repository may deny `grep`, and `if grep ...` takes the refusal for no match.
        if result.notes:
            return " ".join(result.notes)
        # Without mounts, another process can change a script. So does the sweep that undoes that.
        for path in sorted(filter(os.path.lexists, self._paths)):
            if is_within(path, self._workspace) and not predates(path, began, self._workspace):
                return f"{path} changed while it ran. End any background process that writes there."
        # A repository can have any file hidden, by a rule or by a symlink with a secret's name.
        # That file reads as empty, and an empty script succeeds.
        for path, rule in self._executor.blanked().items():
            if is_within(path, self._workspace):
                suspect = any(is_within(script, path) for script in self._paths)
            else:
                suspect = not self._users_secret(path)
            if suspect:
                return (
                    f"It may need {path}, which the sandbox hides because of {rule.text} "
                    f"({rule.source}). Remove that rule or the symlink it matches, and restart."
                )
        return ""

    def _users_secret(self, path: str) -> bool:
        """Whether the user denies `path`, under a name that the repository has no say in."""
        policy = self._executor.policy
        foreign = {rule for one in policy.merged.layers if not one.trusted for rule in one.rules}
        aliases = (
            name for name in policy.path_filter("Read").fixed if os.path.realpath(name) == path
        )
        return any(
            rule.verdict == Verdict.DENY and rule not in foreign
            for name in (path, *aliases)
            if not controlled_by(self._workspace, name)
            for rule in policy.path_rules("Read", name, path, os.path.isdir(path))
        )

    def _open_to_commands(self, folder: str) -> bool:
        solid = os.path.isabs(folder) and os.path.isdir(folder)
        return not solid or controlled_by(self._workspace, os.path.normpath(folder))
