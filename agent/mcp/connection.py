"""One live connection to one server, over any of the three transports."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import CallToolResult, Implementation, ToolListChangedNotification
from mcp_types import Tool as RemoteTool

from mantlet import __version__
from mantlet.agent.mcp.settings import Server
from mantlet.agent.mcp.stdio import Pipes
from mantlet.agent.models.backends import bypasses_proxy
from mantlet.agent.tools.base import ToolError
from mantlet.agent.waiting import Cancelled, start, wait
from mantlet.sandbox.executor import Executor

MOST_TOOLS = 1000
CLOSE_SECONDS = 2

# Left alone, the SDK's log would put a server's text on the terminal as it is.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Connection:
    """Starts connecting when made. The client offers the server nothing: no model, no roots."""

    def __init__(self, server: Server, executor: Executor) -> None:
        self.server = server
        self.tools: list[RemoteTool] = []
        self._seconds = executor.policy.settings["mcp"]["timeout_ms"] / 1000
        self._client: Client | None = None
        self._failure = ""
        self._settled = asyncio.Event()  # connected, or failed
        self._wake = asyncio.Event()
        self._ending = False
        self._process = self._pipes = None
        if server.transport == "stdio":
            # No rule judges a command from trusted config. It is confined all the same.
            self._process = executor.spawn(server.script, env=server.env, judged=False)
            self._pipes = Pipes(self._process, self._end)
        self._task = start(self._serve())

    @property
    def alive(self) -> bool:
        return self._client is not None and not self._ending

    @property
    def starting(self) -> bool:
        return not self._settled.is_set()

    def ready(self, cancel: threading.Event) -> Client:
        if self.starting:
            wait(self._settled.wait(), cancel)
        if self._client is None:
            raise self._gone()
        return self._client

    def call(
        self, name: str, arguments: Mapping[str, Any], cancel: threading.Event
    ) -> CallToolResult:
        client = self.ready(cancel)

        async def in_time() -> CallToolResult:
            return await asyncio.wait_for(client.call_tool(name, {**arguments}), self._seconds)

        try:
            return wait(in_time(), cancel)
        except Cancelled:
            raise
        except ConnectionClosedError as error:
            raise self._gone() from error
        except Exception as error:  # The SDK lets out errors of every library below it.
            raise ToolError(f"MCP server {self.server.name}: {self._describe(error)}") from error

    def take_notes(self) -> list[str]:
        """What the sandbox has refused the server, and the setting that would permit it."""
        notes = self._process.notes if self._process else []
        taken = [notes.pop(0) for _ in range(len(notes))]
        return [f"mantlet: {note}" for note in dict.fromkeys(taken)]

    def close(self) -> None:
        """Let the server end by itself, as its input closes, and end it if it does not."""

        async def end() -> None:
            self._end()

        if not self.starting:
            start(end())
            with suppress(TimeoutError):
                self._task.result(CLOSE_SECONDS)
        self._task.cancel()
        if self._process and self._pipes:
            self._pipes.last_words()
            self._process.kill()

    def _end(self) -> None:
        self._ending = True
        self._wake.set()

    def _gone(self) -> ToolError:
        name = self.server.name
        parts = [f"MCP server {name} is not running: {self._failure or 'the connection closed'}."]
        if self._pipes and (words := self._pipes.last_words()):
            parts.append(f"It said: {self.server.secrets.redact(words)}")
            if any(sign in words.lower() for sign in ("not found", "no such file", "cannot find")):
                parts.append("It runs in the sandbox: to show it a path, see read under [sandbox].")
        parts += self.take_notes()
        return ToolError("\n".join([*parts, f"`/mcp connect {name}` starts it again."]))

    def _describe(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"timed out after {self._seconds:g} s (timeout_ms under [mcp])"
        return self.server.secrets.redact(str(error) or type(error).__name__)[:2000].rstrip(".")

    async def _serve(self) -> None:
        """The SDK's contexts must be entered and left by one task, and this is it."""
        try:
            async with (
                asyncio.timeout(self._seconds) as starting,
                Client(
                    self._transport(),
                    client_info=Implementation(name="mantlet", version=__version__),
                    message_handler=self._notice,
                    cache=None,
                    # The server's schema would be run here, outside the sandbox, regexes and all.
                    validate_tool_results=False,
                    # This transport is older than the probe for the stateless revision.
                    mode="legacy" if self.server.transport == "sse" else "auto",
                ) as client,
            ):
                self.tools = await _list(client)
                starting.reschedule(None)
                self._client = client
                self._settled.set()
                while await self._wake.wait() and not self._ending:
                    self._wake.clear()
                    self.tools = await asyncio.wait_for(_list(client), self._seconds)
        except Exception as error:
            self._failure = self._describe(error)
        finally:
            self._client = None
            self._settled.set()
            if self._process and self._failure:
                self._process.kill()

    async def _notice(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._wake.set()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        url = self.server.url

        def http(*args: object, **settings: object) -> httpx2.AsyncClient:
            # Each call has a deadline of its own, and a stream may be silent for hours.
            return httpx2.AsyncClient(
                headers=self.server.headers,
                timeout=httpx2.Timeout(self._seconds, read=None),
                trust_env=not bypasses_proxy(url),
            )

        if self._pipes:
            async with self._pipes.streams() as pipes:
                yield pipes
        elif self.server.transport == "sse":
            async with sse_client(url, httpx_client_factory=http) as streams:
                yield streams
        else:
            async with http() as client, streamable_http_client(url, http_client=client) as streams:
                yield streams


async def _list(client: Client) -> list[RemoteTool]:
    if client.server_capabilities.tools is None:
        return []
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor and len(tools) <= MOST_TOOLS:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    if len(tools) > MOST_TOOLS:
        raise ToolError(f"it offers more than {MOST_TOOLS} tools")
    return tools
