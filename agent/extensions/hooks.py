"""Hooks: the user's commands around each call. They run confined, and can only refuse."""

import json
import shlex
import threading
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from mantlet.agent.definitions import loader, values
from mantlet.agent.extensions.hook_shield import Shield
from mantlet.agent.session import Session
from mantlet.agent.tools.base import Arguments, Context, Tool, ToolError, call
from mantlet.agent.waiting import Cancelled
from mantlet.policy.config.files import decode
from mantlet.policy.config.hook_code import code_of, hook_scripts
from mantlet.rules.errors import MantletError, suggestion
from mantlet.rules.tools import TOOLS, canonical_tool
from mantlet.sandbox.protect import stamps

BLOCK = 2


def _pattern(name: str) -> str:
    tool = name if name == "*" else canonical_tool(name)
    if tool in (None, "Network") or "(" in name:
        hint = suggestion(name, TOOLS) if name.isidentifier() else ""
        raise ValueError(f"there is no tool {name!r}, so the hook would never run.{hint}")
    whole_server = name.lower().startswith("mcp") and str(tool).count("__") == 1
    return f"{tool}__*" if whole_server else str(tool)


def _script(value: object) -> str:
    return shlex.join(map(values.text, value)) if isinstance(value, list) else values.text(value)


_KEYS: values.Readers = {
    "name": values.text,
    "event": values.choice("session_start", "pre_tool_use", "post_tool_use"),
    "tools": lambda value: tuple(map(_pattern, values.names(value))),
    "command": _script,
    "timeout": values.number(float, 86_400),
}


class Hook(NamedTuple):
    name: str
    event: str
    command: str
    tools: tuple[str, ...] = ()
    timeout: float = 60

    def covers(self, tool: Tool) -> bool:
        return any(
            fnmatchcase(name.lower(), pattern.lower())
            for name in (tool.name, tool.other_name)
            for pattern in self.tools or ["*"]
        )


class Hooks:
    def __init__(self, session: Session, files: Mapping[str, bytes]) -> None:
        """Raises ConfigError for a bad file, since going on would drop a guard."""
        self.session = session
        self.hooks: list[Hook] = []
        scripts: list[str] = []
        for path, content in files.items():
            text = decode(path, content)
            for fields in loader.yaml_list(path, text, "hooks"):
                given = fields.parse(_KEYS, ("event", "command"), name=f"{path}:{fields.line}")
                self.hooks.append(Hook(**given))
            scripts += hook_scripts(session.workspace, text)
        for hook in self.hooks:
            scripts += code_of(session.workspace, hook.command)
        self._shield = Shield(session.executor, scripts)

    def session_start(self, cancel: threading.Event) -> str:
        """What the hooks print, for the system prompt."""
        outcomes = list(self._run(self.hooks, "session_start", {}, cancel))
        if cancel.is_set():
            raise Cancelled("Cancelled.")  # They run again before the next turn.
        for message in (text for failed, text in outcomes if failed):
            self.session.notify(message)
        return "\n".join(text for failed, text in outcomes if not failed).strip()

    def around(self, tool: Tool, agent: str) -> Tool:
        hooks = [one for one in self.hooks if one.event != "session_start" and one.covers(tool)]

        def run(context: Context, arguments: Arguments) -> str:
            about = {"agent": agent, "tool_name": tool.name, "tool_input": arguments}
            for failed, text in self._run(hooks, "pre_tool_use", about, context.cancel):
                if failed:
                    raise ToolError(f"Blocked. {text}")
            if context.cancel.is_set():
                raise ToolError("Not run.")
            output = call(tool, context, arguments)
            shown = output._replace(text=self.session.secrets.redact(output.text))
            about["tool_response"] = shown._asdict()
            after = self._run(hooks, "post_tool_use", about, context.cancel)
            complaints = [f"[The call has run.] {text}" for failed, text in after if failed]
            if output.is_error or complaints:
                raise ToolError("\n".join([output.text, *complaints]))
            return output.text

        timeout = tool.timeout and tool.timeout + sum(hook.timeout for hook in hooks)
        return tool._replace(run=run, timeout=timeout) if hooks else tool

    def _run(
        self, hooks: list[Hook], event: str, about: Mapping[str, object], cancel: threading.Event
    ) -> Iterator[tuple[bool, str]]:
        """Whether each hook of `event` failed, and its message if so, or else its output."""
        session, guards = self.session, event == "pre_tool_use"
        for hook in (one for one in hooks if one.event == event):
            payload = {
                "hook_event_name": event,
                "session_id": session.conversation.id,
                "cwd": session.workspace,
                "permission_mode": session.executor.policy.mode,
                **about,
            }
            began = stamps.now()
            try:
                result = session.executor.run(
                    self._shield.prefix(hook.command, guards) + hook.command,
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
            elif guards and (doubt := self._shield.doubt(result, began)):
                yield True, f"The hook {hook.name} cannot be relied on. {doubt}"
            else:
                yield False, result.stdout
