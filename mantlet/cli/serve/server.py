"""The Executor's tools over MCP, with asks put to the client's user."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from mantlet import __version__
from mantlet.agent.tools.base import Output
from mantlet.agent.tools.core import CORE_TOOLS
from mantlet.agent.tools.toolkit import call_tool
from mantlet.cli.serve.pipes import pipes
from mantlet.policy.decision import Decision
from mantlet.policy.policy import Policy
from mantlet.policy.text import visible
from mantlet.rules.tools import ACCESS
from mantlet.sandbox.aio import AsyncExecutor

ANSWER_WITHIN = 1800  # seconds; a client that never comes back must not hold a command for ever
LONGEST_PREVIEW = 4000


async def serve(policy: Policy, yes: bool, draft: bool, tell: Callable[[str], None]) -> None:
    """Serve until the client leaves. `tell` gets what no tool's result could carry."""
    with ExitStack() as afterwards:
        async with AsyncExecutor(policy=policy, draft=draft) as executor:
            blocking = executor.executor
            afterwards.callback(lambda: [*map(tell, blocking.take_notes())])
            if blocking.draft:
                tell(f"Changes go to draft {blocking.draft.id}. See `mantlet draft diff`.")
            tools = _Tools(executor, yes)
            server = Server(
                "mantlet",
                version=__version__,
                instructions=f"These tools work in a sandbox, on the project {policy.workspace}.",
                on_list_tools=tools.list,
                on_call_tool=tools.call,
            )
            server.middleware.clear()  # tracing, which nothing here collects
            async with stdio_server(*await pipes()) as (reading, writing):
                await server.run(reading, writing, server.create_initialization_options())


class _Question(NamedTuple):
    form: types.ElicitRequestFormParams
    answer: asyncio.Future[bool]


class _Job:
    """A running call. It can outlive a request, since newer clients answer by calling again."""

    def __init__(
        self, executor: AsyncExecutor, call: types.CallToolRequestParams, yes: bool, can_ask: bool
    ) -> None:
        self.call = call.name, call.arguments or {}
        self.events: asyncio.Queue[_Question | None] = asyncio.Queue()  # None: it has ended
        self._yes, self._can_ask = yes, can_ask
        self.task = asyncio.create_task(
            executor.call(
                lambda ex, cancel: call_tool(ex, *self.call, cancel),
                self._approve if yes or can_ask else None,
            )
        )
        self.task.add_done_callback(lambda _: self.events.put_nowait(None))

    async def _approve(self, decision: Decision) -> bool:
        if self._yes and decision.tool != "Network":
            return True
        if not self._can_ask:
            return False
        preview = await asyncio.to_thread(decision.preview) if decision.preview else ""
        if (more := len(preview) - LONGEST_PREVIEW) > 0:
            preview = f"{preview[:LONGEST_PREVIEW]}\n[{more} more characters]"
        text = [f"Allow this {decision.tool} call?", decision.subject, preview, decision.reason]
        form = types.ElicitRequestFormParams(
            message=visible("\n\n".join(filter(None, text))),
            requested_schema={"type": "object", "properties": {}},
        )
        question = _Question(form, asyncio.get_running_loop().create_future())
        self.events.put_nowait(question)
        try:
            return await asyncio.wait_for(question.answer, ANSWER_WITHIN)
        except TimeoutError:
            return False


class _Tools:
    def __init__(self, executor: AsyncExecutor, yes: bool) -> None:
        self._executor, self._yes = executor, yes
        self._waiting: dict[str, tuple[_Job, _Question]] = {}

    async def list(self, context: object, params: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=name,
                description=tool.description,
                input_schema=tool.schema,
                annotations=types.ToolAnnotations(read_only_hint=ACCESS.get(name) == "Read"),
            )
            for name, tool in CORE_TOOLS.items()
            if self._executor.policy.usable(name)
        ]
        return types.ListToolsResult(tools=tools)

    async def call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.request_state is None:
            job = _Job(self._executor, params, self._yes, _can_ask(context))
        elif (resumed := self._resume(params)) is not None:
            job = resumed
        else:
            return _result(Output("That question is not open for this call. Call again.", True))
        try:
            while question := await job.events.get():
                if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    return self._park(job, question)
                try:
                    reply = await context.session.elicit_form(
                        question.form.message, question.form.requested_schema, context.request_id
                    )
                except MCPError:
                    reply = None
                _settle(question, reply)
        except BaseException:
            job.task.cancel()
            raise
        return _result(job.task.result())

    def _park(self, job: _Job, question: _Question) -> types.InputRequiredResult:
        state = secrets.token_urlsafe()
        self._waiting[state] = job, question
        # The job may end first, and its result must still be there when the answer comes.
        asyncio.get_running_loop().call_later(ANSWER_WITHIN, self._waiting.pop, state, None)
        request = types.ElicitRequest(params=question.form)
        return types.InputRequiredResult(input_requests={"allow": request}, request_state=state)

    def _resume(self, params: types.CallToolRequestParams) -> _Job | None:
        job, question = self._waiting.pop(params.request_state or "", (None, None))
        if job is None or question is None:
            return None
        if job.call != (params.name, params.arguments or {}):
            job.task.cancel()
            return None
        _settle(question, (params.input_responses or {}).get("allow"))
        return job


def _can_ask(context: ServerRequestContext[Any]) -> bool:
    offered = context.session.client_capabilities
    kinds = offered.elicitation if offered else None
    return kinds is not None and (kinds.form is not None or kinds.url is None)


def _settle(question: _Question, reply: object) -> None:
    if not question.answer.done():
        accepted = isinstance(reply, types.ElicitResult) and reply.action == "accept"
        question.answer.set_result(accepted)


def _result(output: Output) -> types.CallToolResult:
    text = output.text.encode(errors="replace").decode()  # a file's name need not be UTF-8
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=output.is_error)
