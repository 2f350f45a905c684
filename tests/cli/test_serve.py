"""`mantlet serve`, against the official MCP client in both eras of the protocol."""

import asyncio
import json
import os
import signal
import subprocess
import time

import mcp
import mcp_types as types
import pytest

from tests.helpers import MANTLET, cli, write

ERAS = pytest.mark.parametrize("era", ["auto", "legacy"])


def talk(workspace, test, *options, era="auto", **client):
    arguments = [*MANTLET[1:], "serve", *options]
    server = mcp.StdioServerParameters(
        command=MANTLET[0], args=arguments, cwd=workspace, env=dict(os.environ)
    )

    async def main():
        async with mcp.Client(server, mode=era, **client) as connected:

            async def call(name, **arguments):
                result = await connected.call_tool(name, arguments)
                return ("error: " if result.is_error else "") + result.content[0].text

            await test(connected, call)

    asyncio.run(main())


@pytest.mark.needs("namespaces")
def test_the_tools_share_one_sandbox(workspace):
    write(workspace, {".env": "KEY=hidden"})

    async def test(client, call):
        tools = {
            tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools
        }
        assert (tools["Read"], tools["Bash"], "Grep" in tools) == (True, False, False)
        await call("Write", file_path="a.txt", content="one\n")
        await call("Bash", command="cat a.txt - > /tmp/kept; echo stray >&2")
        assert await call("Bash", command="cat /tmp/kept; exit 3") == "error: one\n[Exit code 3.]"
        assert "Read(.env)" in await call("Read", file_path=".env")
        assert (await call("Read")).startswith("error: Bad arguments")
        assert (await call("Nothing")).startswith("error: Unknown tool")

        running = asyncio.create_task(call("Bash", command="echo $$ > pid; exec sleep 300"))
        while not (workspace / "pid").exists():
            await asyncio.sleep(0.01)
        running.cancel()
        gone = "while kill -0 $(cat pid) 2>/dev/null; do sleep 0.02; done; echo gone"
        assert await call("Bash", command=gone, timeout=30_000) == "gone"

    talk(workspace, test, "--mode", "sandboxed", "--deny", "Grep")


@ERAS
def test_asks_go_to_the_user(workspace, era):
    asked = []

    async def answer(context, params):
        asked.append(params.message)
        return types.ElicitResult(
            action="decline" if "refused" in params.message else "accept", content={}
        )

    async def test(client, call):
        assert (await call("Bash", command="touch refused")).startswith("error:")
        await call("Write", file_path="run.sh", content="echo once >> log; mkdir made\x1b\n")
        assert await call("Bash", command="sh run.sh") == "[No output.]"

    talk(workspace, test, "--ask", "Bash(mkdir:*)", era=era, elicitation_callback=answer)
    assert not (workspace / "refused").exists()
    assert r"+echo once >> log; mkdir made\x1b" in asked[1]
    assert len(asked) == 4  # the last comes from the running script, which is not started anew
    assert (workspace / "log").read_text() == "once\n"


@ERAS
def test_an_ask_is_refused_when_the_client_cannot_ask(workspace, era):
    async def test(client, call):
        assert "Bash(touch" in await call("Bash", command="touch new")
        assert await call("Bash", command="cat README.md") == "hello"

    talk(workspace, test, era=era)
    assert not (workspace / "new").exists()


def test_a_broken_config_stops_it(workspace):
    write(workspace, {".mantlet/config.toml": "nonsense"})
    done = cli(workspace, "serve")
    assert (done.returncode, done.stdout) == (2, "")
    assert ".mantlet/config.toml:1" in done.stderr


@pytest.mark.parametrize("ending", [0, signal.SIGTERM, signal.SIGHUP])  # 0: the end of input
def test_leaving_in_mid_call_ends_the_command_and_sweeps(workspace, ending):
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    command = 'python3 -c \'open(".envrc", "w")\'; touch started; sleep 300'
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {
            "id": 2,
            "method": "tools/call",
            "params": {"name": "Bash", "arguments": {"command": command}},
        },
    ]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    # As a script's background job, which ignores SIGINT.
    line = ["env", "--default-signal", "--ignore-signal=INT", *MANTLET, "serve", "--yes"]
    with subprocess.Popen(line, cwd=workspace, text=True, **pipes) as server:
        for message in ["not JSON", *(json.dumps({"jsonrpc": "2.0"} | m) for m in messages)]:
            print(message, file=server.stdin, flush=True)
        while not (workspace / "started").exists():
            assert server.poll() is None
            time.sleep(0.02)
        server.send_signal(ending) if ending else server.stdin.close()
        assert server.wait(60) == (128 + ending if ending else 0)
    assert not (workspace / ".envrc").exists()
