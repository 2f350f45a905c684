"""Runs a reply's calls: neighbouring read-only ones together, all others in order."""

import json
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait

from mantlet.agent.events import ToolFinished, ToolStarted
from mantlet.agent.loop.agent import Agent
from mantlet.agent.models.types import Json, Message, ToolCall
from mantlet.agent.tools.base import Context, Output, Tool, ToolError, call
from mantlet.agent.waiting import POLL_SECONDS

MAX_PARALLEL = 8
GRACE_SECONDS = 2  # for a cancelled tool to end its processes and hand back what it has


def run_calls(
    agent: Agent, calls: Sequence[ToolCall], cancel: threading.Event
) -> Iterator[Message]:
    """Yield one result for each call, in the order of the calls."""
    running: deque[_Running] = deque()
    for request in calls:
        shares = len(calls) > 1 and _read_only(agent, request)
        while running and not (shares and running[0].shares and len(running) < MAX_PARALLEL):
            yield running.popleft().result(cancel)
        running.append(_Running(agent, request, shares, cancel))
    while running:
        yield running.popleft().result(cancel)


def clip(text: str, most: int) -> str:
    """The head and the tail of `text`, in about `most` characters."""
    if len(text) <= most:
        return text
    head, tail = text[: most // 2], text[len(text) - most // 2 :]
    return f"{head}\n[... {len(text) - most} characters left out ...]\n{tail}"


def _parse(agent: Agent, request: ToolCall) -> tuple[Tool, Json]:
    tools = agent.tools()
    if request.name not in tools:
        raise ToolError(f"Unknown tool {request.name!r}. The tools are {', '.join(tools)}.")
    if agent.redact(request.arguments) != request.arguments:
        raise ToolError("Not run: the arguments hold the value of a key.")
    try:
        arguments = json.loads(request.arguments)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON: {error}") from error
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object.")
    return tools[request.name], arguments


def _read_only(agent: Agent, request: ToolCall) -> bool:
    try:
        tool, arguments = _parse(agent, request)
    except ToolError:
        return True  # it will not run
    return tool.read_only(Context(agent.executor(), threading.Event()), arguments)


class _Running:
    """One call on a thread of its own, so that a tool that hangs can be left behind."""

    def __init__(
        self, agent: Agent, request: ToolCall, shares: bool, cancel: threading.Event
    ) -> None:
        self.agent, self.shares = agent, shares
        self.request = request._replace(arguments=agent.redact(request.arguments))
        self.stop = threading.Event()
        self.output: Future[Output] = Future()
        self.started = agent.clock.now()
        self.limit: float | None = None
        agent.emit(ToolStarted(self.request))
        try:
            if cancel.is_set():
                raise ToolError("Not run: the turn was interrupted.")
            tool, arguments = _parse(agent, request)
        except ToolError as error:
            self.output.set_result(Output(str(error), True))
        else:
            self.limit = tool.timeout
            threading.Thread(target=self._run, args=(tool, arguments), daemon=True).start()

    def _run(self, tool: Tool, arguments: Json) -> None:
        try:
            output = call(tool, Context(self.agent.executor(), self.stop), arguments)
        except Exception as error:  # A fault in one tool must not cost the whole turn.
            output = Output(f"{tool.name} failed: {type(error).__name__}: {error}", True)
        self.output.set_result(output)

    def result(self, cancel: threading.Event) -> Message:
        agent = self.agent
        text, is_error = self._wait(cancel)
        # Half of the context leaves room to go on.
        most = agent.executor().policy.settings["context"]["max_chars"] // 2
        text = clip(agent.redact(text), max(most, 2000))
        agent.emit(ToolFinished(self.request, text, is_error, agent.clock.now() - self.started))
        return Message("tool", text, call_id=self.request.id, is_error=is_error)

    def _wait(self, cancel: threading.Event) -> Output:
        while not wait([self.output], POLL_SECONDS).done:
            late = self.limit is not None and self.agent.clock.now() - self.started > self.limit
            if late or cancel.is_set():
                self.stop.set()
                why = f"[Timed out after {self.limit:g} s.]" if late else "[Interrupted.]"
                if wait([self.output], GRACE_SECONDS).done:
                    return Output(f"{self.output.result().text}\n{why}", True)
                return Output(why, True)
        return self.output.result()
