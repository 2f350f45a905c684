"""The shell and file tools, for builders of other agents."""

import json
import threading
from collections.abc import Mapping
from copy import deepcopy
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mantlet.agent.models.backends import Backend
from mantlet.agent.models.service import WIRES
from mantlet.agent.models.types import ToolSpec
from mantlet.agent.tools.base import Context, Output, call
from mantlet.agent.tools.core import CORE_TOOLS
from mantlet.rules.errors import MantletError

if TYPE_CHECKING:
    from mantlet.sandbox.executor import Executor


def tool_schemas(api: str) -> list[dict[str, Any]]:
    """The `tools` field of a request: openai-chat, openai-responses, anthropic, gemini, ollama."""
    if api not in WIRES:
        raise MantletError(f"There is no API {api!r}. Choose one of {', '.join(WIRES)}.")
    module, name = WIRES[api]
    wire = getattr(import_module(f"mantlet.agent.models.{module}"), name)(Backend(api, api), "")
    specs = [ToolSpec(tool.name, tool.description, tool.schema) for tool in CORE_TOOLS.values()]
    tools: list[dict[str, Any]] = wire.fields("", "", specs)["tools"]
    return deepcopy(tools)


def call_tool(
    executor: "Executor",
    name: str,
    arguments: Mapping[str, Any] | str,
    cancel: threading.Event | None = None,
) -> Output:
    """Carry out a model's call. Every refusal or failure comes back as text for the model."""
    if name not in CORE_TOOLS:
        return Output(f"There is no tool {name!r}. The tools are {', '.join(CORE_TOOLS)}.", True)
    try:
        parsed = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError) as error:
        return Output(f"The arguments for {name} are not JSON: {error}.", True)
    return call(CORE_TOOLS[name], Context(executor, cancel or threading.Event()), parsed)
