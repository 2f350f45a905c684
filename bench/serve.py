"""A call through `mantlet serve` and the official MCP client, beside the same in the library."""

import os
import sys
from collections.abc import Iterator
from functools import partial

import mcp
from anyio.from_thread import start_blocking_portal

from bench.harness import Row, race, repository
from mantlet import Executor, call_tool

CALLS = {"Bash": {"command": "true"}, "Read": {"file_path": "pkg0/mod0/file0.py"}}
BATCH = 20  # calls for each crossing into the client's event loop, which is not what is timed


def rows() -> Iterator[Row]:
    workspace = repository(100)
    server = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "mantlet", "serve"], cwd=workspace, env=dict(os.environ)
    )
    with (
        Executor(workspace) as executor,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(mcp.Client(server)) as client,
    ):

        async def served(name: str) -> None:
            for _ in range(BATCH):
                assert not (await client.call_tool(name, CALLS[name])).is_error

        def direct(name: str) -> None:
            for _ in range(BATCH):
                assert not call_tool(executor, name, CALLS[name]).is_error

        for name in CALLS:
            times = race(
                {"ours": partial(portal.call, served, name), "library": partial(direct, name)}, 25
            )
            yield Row(
                f"`serve`: {name}, by the MCP client",
                times["ours"] / BATCH,
                "ms",
                "the library",
                times["library"] / BATCH,
            )
