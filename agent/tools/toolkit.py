"""The shell and file tools, for builders of other agents."""

import threading
from copy import deepcopy
from typing import Any

from mantlet.agent.models.backends import Backend
from mantlet.agent.models.types import ToolSpec
from mantlet.agent.models.wire import WIRES, wire_of
from mantlet.agent.tools.base import Arguments, Context, Output, ToolError, call, look_up
from mantlet.agent.tools.core import CORE_TOOLS
from mantlet.rules.errors import MantletError
from mantlet.sandbox.executor import Executor


def tool_schemas(api: str) -> list[dict[str, Any]]:
    """The `tools` field of a request: openai-chat, openai-responses, anthropic, gemini, ollama."""
    if api not in WIRES:
        raise MantletError(f"There is no API {api!r}. Choose one of {', '.join(WIRES)}.")
    specs = [ToolSpec(tool.name, tool.description, tool.schema) for tool in CORE_TOOLS.values()]
    tools: list[dict[str, Any]] = wire_of(Backend(api, api), "").fields("", "", specs)["tools"]
    return deepcopy(tools)


def call_tool(
    executor: Executor, name: str, arguments: Arguments | str, cancel: threading.Event | None = None
) -> Output:
    """Carry out a model's call. Every refusal or failure comes back as text for the model."""
    try:
        tool, checked = look_up(CORE_TOOLS, name, arguments)
    except ToolError as error:
        return Output(str(error), True)
    return call(tool, Context(executor, cancel or threading.Event()), checked)
