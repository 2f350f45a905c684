"""The configured MCP servers, and the /mcp command."""

import threading
from typing import TYPE_CHECKING

from mantlet.agent.commands.base import Usage
from mantlet.agent.extensions.base import Extension
from mantlet.agent.mcp.settings import Server, read_server, transport_of
from mantlet.agent.mcp.tools import present
from mantlet.agent.session import Session
from mantlet.agent.tools.base import Tool, ToolError
from mantlet.agent.waiting import Cancelled
from mantlet.policy.modes import Mode
from mantlet.rules.errors import MantletError, suggestion
from mantlet.sandbox.executor import Executor

if TYPE_CHECKING:
    from mcp_types import Tool as RemoteTool

    from mantlet.agent.mcp.connection import Connection


class Link:
    """A server that is switched on. A process keeps the rights that it started with, so callers
    in plan mode, who may not write, get a process of their own."""

    def __init__(self, server: Server, executor: Executor) -> None:
        self.server = server
        self._lock = threading.Lock()
        self._connections: dict[bool, Connection] = {}
        self._listing: list[RemoteTool] = []
        self._tools: list[Tool] = []
        self._connection(executor)

    def _connection(self, executor: Executor) -> "Connection":
        from mantlet.agent.mcp.connection import Connection

        read_only = self.server.transport == "stdio" and executor.policy.mode == Mode.PLAN
        with self._lock:
            if read_only not in self._connections:
                self.latest = self._connections[read_only] = Connection(self.server, executor)
            return self._connections[read_only]

    def tools(self) -> list[Tool]:
        """Those of a server that has died stay, so that a call gets the reason as its result."""
        if (listing := self.latest.tools) is not self._listing and (listing or self.latest.alive):
            tools = present(self.server.name, listing, lambda c: self._connection(c.executor))
            self._tools, self._listing = list(tools), listing
        return self._tools

    @property
    def idle(self) -> bool:
        return not self._connections

    def close(self) -> None:
        """End its connections. A later call makes a new one."""
        with self._lock:
            while self._connections:
                self._connections.popitem()[1].close()


class Servers(Extension):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._tables = session.executor.policy.settings["mcp"]["servers"]
        self._links: dict[str, Link] = {}
        self._failures: dict[str, str] = {}
        wanted = [name for name, table in self._tables.items() if table.get("auto_start", True)]
        self._connect(wanted)
        for failure in self._failures.values():
            session.notify(failure)

    def tools(self) -> list[Tool]:
        return [tool for link in self._links.values() for tool in link.tools()]

    def close(self) -> None:
        for name in list(self._links):
            self._disconnect(name)

    def sandbox_restarted(self) -> None:
        # Each starts again at its next call, so that none runs while a draft is applied.
        for link in self._links.values():
            if link.server.transport == "stdio":
                link.close()

    def command(self, arguments: str) -> str:
        match arguments.split():
            case [] | ["list"]:
                return "\n".join(map(self._status, self._tables))
            case ["connect", name]:
                self._disconnect(self._known(name))
                self._connect([name])
                if name in self._failures:
                    raise ToolError(self._failures[name])
                return self._status(name)
            case ["disconnect", name]:
                self._disconnect(self._known(name))
                return self._status(name)
            case ["tools", *names]:
                links = (self._links.get(self._known(name)) for name in names or self._tables)
                tools = (tool for link in links if link for tool in link.tools())
                lines = (f"{t.name}  {' '.join(t.description.split())[:100]}" for t in tools)
                return "\n".join(lines) or "No tools. `/mcp connect NAME` starts a server."
        raise Usage

    def _known(self, name: str) -> str:
        if name not in self._tables:
            raise ToolError(f"There is no MCP server {name}.{suggestion(name, list(self._tables))}")
        return name

    def _status(self, name: str) -> str:
        link = self._links.get(name)
        if link and link.latest.alive:
            state = f"connected, {len(link.tools())} tools"
        elif link and link.idle:
            state = "starts at its next call"
        elif link:
            state = "starting" if link.latest.starting else "stopped"
        else:
            state = "failed" if name in self._failures else "not connected"
        return f"{name} ({transport_of(self._tables[name])}): {state}"

    def _connect(self, names: list[str]) -> None:
        """All start before any is waited for, so the slowest alone sets the time."""
        session, executor = self._session, self._session.executor
        for name in names:
            try:
                environ = executor.policy.environ
                server = read_server(name, self._tables[name], environ, session.secrets)
                self._links[name] = Link(server, executor)
            except MantletError as error:
                self._failures[name] = str(error)
        for name in [name for name in names if name in self._links]:
            try:
                self._links[name].latest.ready(session.cancel)
            except Cancelled:
                return  # They go on starting, and their tools are offered once they have.
            except MantletError as error:
                self._disconnect(name)
                self._failures[name] = str(error)

    def _disconnect(self, name: str) -> None:
        self._failures.pop(name, None)
        if link := self._links.pop(name, None):
            link.close()
