"""Hooks: the user's commands around each call. They run confined, and can only refuse."""

import json
import os
import re
import shlex
import threading
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from mantlet.agent.definitions import loader
from mantlet.agent.definitions.kinds import split_names
from mantlet.agent.definitions.library import decode
from mantlet.agent.tools.base import Context, Tool, ToolError, call
from mantlet.policy.hook_code import code_of, hook_scripts
from mantlet.policy.reading import controlled_by
from mantlet.rules.errors import MantletError, suggestion
from mantlet.rules.tools import TOOLS, canonical_tool

if TYPE_CHECKING:
    from mantlet.agent.session import Session

BLOCK = 2
Event = Literal["session_start", "pre_tool_use", "post_tool_use"]
_EVENTS = {
    "sessionstart": "session_start",
    "pretooluse": "pre_tool_use",
    "posttooluse": "post_tool_use",
}


def _pattern(name: str) -> str:
    tool = name if name == "*" else canonical_tool(name)
    if tool in (None, "Network") or "(" in name:
        hint = suggestion(name, TOOLS) if name.isidentifier() else ""
        raise ValueError(f"there is no tool {name!r}, so the hook would never run.{hint}")
    return (
        f"{tool}__*" if name.lower().startswith("mcp") and str(tool).count("__") == 1 else str(tool)
    )


def _event(value: object) -> object:
    return _EVENTS.get(loader.fold(str(value)), value)


def _script(value: object) -> object:
    argv = isinstance(value, list) and all(isinstance(word, str) for word in value)
    return shlex.join(value) if argv and isinstance(value, list) else value


def _names(value: object) -> object:
    return split_names(value.replace("|", ",") if isinstance(value, str) else value)


class Hook(BaseModel):
    name: str
    event: Annotated[Event, BeforeValidator(_event)]
    tools: Annotated[list[Annotated[str, AfterValidator(_pattern)]], BeforeValidator(_names)] = []
    command: Annotated[str, Field(min_length=1), BeforeValidator(_script)]
    timeout: float = Field(60, gt=0, le=86_400)

    def covers(self, tool: str) -> bool:
        return any(fnmatchcase(tool.lower(), pattern.lower()) for pattern in self.tools or ["*"])


class Hooks:
    def __init__(self, session: "Session", files: Mapping[str, bytes]) -> None:
        """Raises ConfigError for a bad file, since going on would drop a guard."""
        self.session = session
        self.hooks: list[Hook] = []
        self.scripts: list[str] = []
        self._path = _guarded_path(session.workspace)
        for path, content in files.items():
            text = decode(path, content)
            for fields in loader.yaml_list(path, text, "hooks"):
                self.hooks.append(fields.parse(Hook, name=f"{path}:{fields.line}"))
            self.scripts += hook_scripts(session.workspace, text)
        for hook in self.hooks:
            self.scripts += code_of(session.workspace, hook.command)
        if self.scripts:
            paths = [os.path.join(session.workspace, name) for name in self.scripts]
            session.executor.protect(sorted({*paths, *map(os.path.realpath, paths)}))

    def session_start(self, cancel: threading.Event) -> str:
        """What the hooks print, for the system prompt."""
        printed = []
        for failed, text in self._run("session_start", "", {}, cancel):
            if failed:
                self.session.notify(text)
            else:
                printed.append(text)
        return "\n".join(printed).strip()

    def around(self, tool: Tool, agent: str) -> Tool:
        limits = [
            h.timeout for h in self.hooks if h.event != "session_start" and h.covers(tool.name)
        ]

        def run(context: Context, arguments: Mapping[str, Any]) -> str:
            about = {"agent": agent, "tool_name": tool.name, "tool_input": arguments}
            for failed, text in self._run("pre_tool_use", tool.name, about, context.cancel):
                if failed:
                    raise ToolError(f"Blocked. {text}")
            if context.cancel.is_set():
                raise ToolError("Not run.")
            output = call(tool, context, arguments)
            about["tool_response"] = {
                **output._asdict(),
                "text": self.session.redact(output.text),
            }
            after = self._run("post_tool_use", tool.name, about, context.cancel)
            complaints = [f"[The call has run.] {text}" for failed, text in after if failed]
            if output.is_error or complaints:
                raise ToolError("\n".join([output.text, *complaints]))
            return output.text

        return (
            tool._replace(run=run, timeout=tool.timeout and tool.timeout + sum(limits))
            if limits
            else tool
        )

    def _run(
        self, event: Event, tool: str, about: Mapping[str, object], cancel: threading.Event
    ) -> Iterator[tuple[bool, str]]:
        """Whether each hook failed, and its message if so, or else its output."""
        session = self.session
        for hook in self.hooks:
            if hook.event != event or (tool and not hook.covers(tool)):
                continue
            payload = {
                "hook_event_name": event,
                "session_id": session.conversation.id,
                "cwd": session.workspace,
                "permission_mode": session.executor.policy.mode,
                **about,
            }
            try:
                result = session.executor.run(
                    self._prefix(hook) + hook.command,
                    hook.timeout,
                    input=json.dumps(payload) + "\n",
                    cancel=cancel,
                    judged=False,
                )
            except MantletError as error:
                yield True, f"The hook {hook.name} could not run: {error}"
                continue
            said = result.stderr.strip() or result.stdout.strip()
            if result.timed_out:
                yield True, f"The hook {hook.name} timed out after {hook.timeout:g} s."
            elif result.exit_code == BLOCK:
                yield True, f"The hook {hook.name} says: {said or 'no.'}"
            elif result.exit_code:
                yield True, f"The hook {hook.name} failed with status {result.exit_code}. {said}"
            else:
                yield False, result.stdout

    def _prefix(self, hook: Hook) -> str:
        """Keep a hook from loading a module or a program that the agent has planted."""
        variables = ["PYTHONNOUSERSITE=1"]
        exposed = any(
            name.endswith(".py") and name in hook.command and not name.startswith(".mantlet/")
            for name in self.scripts
        )
        # A script that is out of the agent's reach may import its neighbours, and -m needs to.
        if exposed or not re.search(r"\.py\b|\bpython[\d.]* -m ", hook.command):
            variables.append("PYTHONSAFEPATH=1")
        if hook.event == "pre_tool_use":
            variables.append(f"PATH={shlex.quote(self._path)}")
        return f"export {' '.join(variables)}; "


def _guarded_path(workspace: str) -> str:
    """PATH, with the folders that a command could fill or create moved to its end."""

    def open_to_commands(folder: str) -> bool:
        solid = os.path.isabs(folder) and os.path.isdir(folder)
        return not solid or controlled_by(workspace, os.path.normpath(folder))

    return os.pathsep.join(sorted(os.get_exec_path(), key=open_to_commands))
