"""What a tool is, and the one way to call it."""

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from mantlet.rules.errors import MantletError
from mantlet.rules.rule import Verdict
from mantlet.sandbox.errors import Denied

if TYPE_CHECKING:
    from mantlet.sandbox.executor import Executor


class ToolError(MantletError):
    """A call that failed. The model gets the message as the result."""


class Context(NamedTuple):
    executor: "Executor"  # under the caller's own policy, which may be narrower than the user's
    cancel: threading.Event  # set when the call must stop


class Tool(NamedTuple):
    name: str
    description: str
    schema: dict[str, Any]  # JSON Schema of the arguments
    run: Callable[[Context, Mapping[str, Any]], str]
    # Says whether a call may run beside its neighbours. It only orders calls, and permits nothing.
    read_only: Callable[[Context, Mapping[str, Any]], bool] = lambda context, arguments: False
    timeout: float | None = 120  # seconds; None when the tool keeps its own


class Output(NamedTuple):
    text: str
    is_error: bool


def call(tool: Tool, context: Context, arguments: Mapping[str, Any]) -> Output:
    """Run `tool`. Refusals, bad arguments and failures become text for the model."""
    try:
        return Output(tool.run(context, arguments), False)
    except Denied as error:
        # The reason alone reads as if the question were still open.
        asked = error.decision.verdict is Verdict.ASK
        return Output(f"{'Refused: approval was not given. ' * asked}{error}", True)
    except (MantletError, OSError, UnicodeError) as error:
        return Output(str(error), True)
