"""What a tool is, and the one way to call it."""

import json
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from mantlet.rules.errors import MantletError
from mantlet.rules.rule import Verdict
from mantlet.sandbox.errors import Denied
from mantlet.sandbox.executor import Executor

Arguments = Mapping[str, Any]
USUAL_SECONDS = 120


class ToolError(MantletError):
    """A call that failed. The model gets the message as the result."""


class Context(NamedTuple):
    executor: Executor  # under the caller's own policy, which may be narrower than the user's
    cancel: threading.Event  # set when the call must stop


class Tool(NamedTuple):
    name: str
    description: str
    schema: dict[str, Any]  # JSON Schema of the arguments
    run: Callable[[Context, Arguments], str]
    # Says whether a call may run beside its neighbours. It only orders calls, and permits nothing.
    read_only: Callable[[Executor, Arguments], bool] = lambda executor, arguments: False
    timeout: float | None = USUAL_SECONDS  # None when the tool keeps its own
    check: Callable[[Arguments], Arguments] = dict  # from what a model sent to what `run` takes
    other_name: str = ""  # an MCP server's own spelling


class Output(NamedTuple):
    text: str
    is_error: bool


def look_up(tools: Mapping[str, Tool], name: str, sent: Arguments | str) -> tuple[Tool, Arguments]:
    """The tool of a model's call and its checked arguments, or a ToolError."""
    if name not in tools:
        raise ToolError(f"Unknown tool {name!r}. The tools are {', '.join(tools)}.")
    try:
        arguments = json.loads(sent or "{}") if isinstance(sent, str) else sent
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not JSON: {error}.") from error
    if not isinstance(arguments, Mapping):
        raise ToolError("The arguments must be a JSON object.")
    return tools[name], tools[name].check(arguments)


def call(tool: Tool, context: Context, arguments: Arguments) -> Output:
    """Run `tool`. Refusals and failures become text for the model."""
    try:
        return Output(tool.run(context, arguments), False)
    except Denied as error:
        # The reason alone reads as if the question were still open.
        asked = error.decision.verdict is Verdict.ASK
        return Output(f"{'Refused: approval was not given. ' * asked}{error}", True)
    except (MantletError, OSError, UnicodeError) as error:
        return Output(str(error), True)


def clip(text: str, most: int) -> str:
    """The head and the tail of `text`, in about `most` characters."""
    if len(text) <= most:
        return text
    head, tail = text[: most // 2], text[len(text) - most // 2 :]
    return f"{head}\n[... {len(text) - most} characters left out ...]\n{tail}"
