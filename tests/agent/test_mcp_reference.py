"""The MCP project's own reference servers, over all three transports."""

import os
import subprocess
from contextlib import ExitStack

import pytest

from tests.agent.harness import configure, run
from tests.helpers import write

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PACKAGES = [f"@modelcontextprotocol/server-{name}" for name in ("everything", "filesystem")]
# The server would listen on every interface. This gives it a free loopback port, and prints it.
ON_LOOPBACK = """
const {Server} = require("net"), listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log("port", this.address().port));
};
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    npm = ["npm", "install", "--ignore-scripts", "--prefix", folder, *PACKAGES]
    subprocess.run(npm, check=True, capture_output=True)
    write(folder, {"loopback.cjs": ON_LOOPBACK})
    return folder


def stdio(installed, name, *args):
    table = f'command = "{installed}/node_modules/.bin/mcp-server-{name}"\nargs = {list(args)}'
    return f'[sandbox]\nread = ["{installed}"]\n[mcp.servers.ref]\n{table}'


@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
def test_everything(transport, installed, workspace, home):
    with ExitStack() as stack:
        if transport == "stdio":
            configure(home, stdio(installed, "everything"))
        else:
            mode, path = ("sse", "sse") if transport == "sse" else ("streamableHttp", "mcp")
            program = os.path.realpath(installed / "node_modules/.bin/mcp-server-everything")
            argv = ["node", "-r", installed / "loopback.cjs", program, mode]
            server = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True))
            stack.callback(server.kill)
            port = next(line.split()[1] for line in server.stdout if line.startswith("port "))
            url = f"http://127.0.0.1:{port}/{path}"
            configure(home, f'[mcp.servers.ref]\ntransport = "{transport}"\nurl = "{url}"')
        calls = [
            ("mcp__ref__echo", {"message": "héllo"}),
            ("mcp__ref__get-sum", {"a": 2, "b": 40}),
            ("mcp__ref__get-tiny-image", {}),
            ("mcp__ref__get-sum", {"a": "two"}),
            ("mcp__ref__get-env", {}),
        ]
        rules = {"allow": ["mcp.ref.*"], "deny": ["mcp.ref.get-env"]}
        seen = run(workspace, calls, lines=["go", "/mcp"], **rules)
    assert f"ref ({transport}): connected" in seen.said
    assert seen.errors == [False, False, False, True, True]
    for result, text in zip(seen.results, ["héllo", "42", "[image/png, not shown]"], strict=False):
        assert text in result.text


def test_the_filesystem_server_reaches_only_what_the_sandbox_shows(installed, workspace, home):
    write(home, {"diary": "dear diary", "project/.env": "PASSWORD=swordfish"})
    configure(home, stdio(installed, "filesystem", str(home)))
    paths = [workspace / "README.md", workspace / ".env", home / "diary"]
    calls = [("mcp__ref__read_text_file", {"path": str(path)}) for path in paths]
    calls += [
        ("mcp__ref__write_file", {"path": str(folder / "new"), "content": "x"})
        for folder in (workspace, home)
    ]
    seen = run(workspace, calls, allow=["mcp.ref.*"])
    assert seen.results[0].text == "hello\n"
    assert "swordfish" not in seen.model.seen() and "dear diary" not in seen.model.seen()
    assert (workspace / "new").exists() and not (home / "new").exists()
