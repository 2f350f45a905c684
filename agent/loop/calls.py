"""Runs a reply's calls: neighbouring read-only ones together, all others in order."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait

from mantlet.agent.events import ToolFinished, ToolStarted
from mantlet.agent.loop.agent import Agent
from mantlet.agent.models.types import Message, ToolCall
from mantlet.agent.tools.base import Context, Output, ToolError, call, clip, look_up
from mantlet.agent.waiting import POLL_SECONDS

MAX_PARALLEL = 8
GRACE_SECONDS = 2  # for a cancelled tool to end its processes and hand back what it has


def run_calls(
    agent: Agent, calls: Sequence[ToolCall], cancel: threading.Event
) -> Iterator[Message]:
    """Yield one result for each call, in the order of the calls."""
    running: deque[_Job] = deque()
    for request in calls:
        job = _Job(agent, request)
        job.shares = len(calls) > 1 and job.only_reads()
        while running and not (job.shares and running[0].shares and len(running) < MAX_PARALLEL):
            yield running.popleft().result(cancel)
        job.start(cancel)
        running.append(job)
    while running:
        yield running.popleft().result(cancel)


class _Job:
    """One call on a thread of its own, so that a tool that hangs can be left behind."""

    def __init__(self, agent: Agent, request: ToolCall) -> None:
        self.agent = agent
        self.request = request._replace(arguments=agent.secrets.redact(request.arguments))
        self.shares = False  # whether it may run beside its neighbours
        self.stop = threading.Event()
        self.output: Future[Output] = Future()
        try:
            if self.request != request:
                raise ToolError("Not run: the arguments hold the value of a key.")
            self.tool, self.arguments = look_up(agent.tools(), request.name, request.arguments)
        except ToolError as error:
            self.output.set_result(Output(str(error), True))

    def only_reads(self) -> bool:
        return self.output.done() or self.tool.read_only(self.agent.executor(), self.arguments)

    def start(self, cancel: threading.Event) -> None:
        self.started = self.agent.now()
        self.agent.emit(ToolStarted(self.request))
        if self.output.done():
            return
        if cancel.is_set():
            self.output.set_result(Output("Not run: the turn was interrupted.", True))
        else:
            threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        try:
            output = call(self.tool, Context(self.agent.executor(), self.stop), self.arguments)
        except Exception as error:  # A fault in one tool must not cost the whole turn.
            output = Output(f"{self.tool.name} failed: {type(error).__name__}: {error}", True)
        self.output.set_result(output)

    def result(self, cancel: threading.Event) -> Message:
        agent = self.agent
        text, is_error = self._wait(cancel)
        # Half of the context leaves room to go on.
        most = agent.executor().policy.settings["context"]["max_chars"] // 2
        text = clip(agent.secrets.redact(text), max(most, 2000))
        agent.emit(ToolFinished(self.request, text, is_error, agent.now() - self.started))
        return Message("tool", text, call_id=self.request.id, is_error=is_error)

    def _wait(self, cancel: threading.Event) -> Output:
        while not wait([self.output], POLL_SECONDS).done:
            limit = self.tool.timeout
            late = limit is not None and self.agent.now() - self.started > limit
            if late or cancel.is_set():
                self.stop.set()
                why = f"[Timed out after {limit:g} s.]" if late else "[Interrupted.]"
                if wait([self.output], GRACE_SECONDS).done:
                    return Output(f"{self.output.result().text}\n{why}", True)
                return Output(why, True)
        return self.output.result()
