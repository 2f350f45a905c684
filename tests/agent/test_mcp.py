"""The MCP client in a real session, with stdio servers in the real sandbox."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from mantlet.agent.mcp.tools import plain_schema
from tests.agent.harness import Recorder, Scripted, configure, grant_trust, run, start, task
from tests.agent.model_server import Handler, ModelServer, Say
from tests.helpers import cli, write

SERVER = '[mcp.servers.s]\ncommand = "python3"\nargs = ["server.py"]\n'
ALLOW = ["mcp.s.*"]


@pytest.fixture(autouse=True)
def server(workspace, home):
    write(workspace, {"server.py": Path(__file__).with_name("mcp_server.py").read_text()})
    configure(home, SERVER)


def use(tool, **arguments):
    return f"mcp__s__{tool}", arguments


def running():
    return [p for p in psutil.Process().children(recursive=True) if "server.py" in p.cmdline()]


def test_the_real_command_calls_a_tool(workspace, home):
    with ModelServer([Say(calls=[use("echo", a="é")]), Say("done")]) as model:
        configure(home, model.config() + SERVER)
        done = cli(workspace, "-p", "go", "--allow", "mcp.s.echo")
    assert done.returncode == 0 and "banner" not in done.stdout + done.stderr
    assert model.requests[1].body["messages"][-1]["content"] == 'echo {"a": "\\u00e9"}'
    offered = {tool["function"]["name"] for tool in model.requests[0].body["tools"]}
    assert {"mcp__s__echo", "mcp__s__odd_name"} < offered  # from the first page and the last


def test_rules_decide_and_a_servers_claim_to_be_read_only_does_not(workspace):
    calls = use("shell", script="touch ran"), use("echo"), use("grow", x=1)
    seen = run(workspace, *calls, allow=["mcp.s.shell", "mcp.s.echo"], deny=["mcp__s__shell"])
    assert seen.errors == [True, False, True]
    assert [(d.tool, d.subject) for d, _ in seen.asked] == [("mcp__s__grow", '{"x": 1}')]
    assert not (workspace / "ran").exists()


def test_a_tool_with_an_odd_name_obeys_rules_under_its_own_name(workspace):
    def odd(messages):
        (name,) = (name for name in model.requests[0][2] if name.startswith("mcp__s__odd_name_"))
        return name, {}

    for given, refused in [
        ({"allow": ALLOW}, False),
        ({"allow": ALLOW, "deny": ["mcp__s__odd.name"]}, True),
        ({"allow": ["mcp__s__odd_name"]}, True),
    ]:
        with start(workspace, model := Scripted(odd), **given) as session:
            session.submit("go", seen := Recorder())
        assert seen.errors == [refused]


@pytest.mark.needs("namespaces")
def test_a_stdio_server_is_confined(workspace, home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "short")  # too short to be redacted on the way
    write(home, {"diary": "dear diary", "project/.env": "PASSWORD=swordfish"})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"""cat {home}/diary .env; echo key=$OPENAI_API_KEY; touch inside {home}/outside
            echo x > .git/hooks/pre-commit
            bash -c 'exec 3<>/dev/tcp/127.0.0.1/{listener.getsockname()[1]} && echo reached'"""
        signs = ("dear diary", "swordfish", "key=short", "reached\n")
        files = (workspace / "inside", home / "outside", workspace / ".git/hooks/pre-commit")
        (result,) = run(workspace, use("shell", script=script), allow=ALLOW).results
        assert not any(sign in result.text + "\n" for sign in signs)
        assert [file.exists() for file in files] == [True, False, False]

        free = subprocess.check_output(script, shell=True, cwd=workspace, text=True)
        assert all(sign in free for sign in signs) and all(file.exists() for file in files)


def test_plan_mode_holds_for_a_server_that_started_before_it(workspace):
    steps = [step for name in "abc" for step in (use("shell", script=f"touch {name}"), "ok")]
    run(workspace, *steps, lines=["go", "/plan", "go", "/done", "go"], allow=ALLOW)
    assert [(workspace / name).exists() for name in "abc"] == [True, False, True]


def test_a_read_only_subagent_cannot_write_through_a_server(workspace):
    seen = run(workspace, task("scout"), use("shell", script="touch ran"), allow=ALLOW, yes=True)
    assert seen.results[0].is_error
    assert not (workspace / "ran").exists()


def test_a_repositorys_server_waits_for_trust(workspace, home):
    configure(home, "")
    write(workspace, {".mantlet/config.toml": '[mcp.servers.s]\ncommand = "touch"\nargs = ["ran"]'})
    run(workspace, lines=["go", "/mcp connect s"], yes=True)
    assert not (workspace / "ran").exists()
    grant_trust(workspace)
    run(workspace)
    assert (workspace / "ran").exists()


def test_a_server_cannot_use_the_model(workspace):
    seen = run(workspace, use("sample"), allow=ALLOW)
    assert "error" in json.loads(seen.results[0].text)
    assert len(seen.model.requests) == 2


def test_a_token_reaches_the_server_but_no_result_or_log(workspace, home, monkeypatch):
    monkeypatch.setenv("TRACKER", "0123456789abcdef")
    configure(home, SERVER + 'env = { TOKEN = "${TRACKER}" }')
    assert run(workspace, use("echo"), allow=ALLOW).results[0].text == "echo {} [secret removed]"
    logs = [path.read_text() for path in (home / ".local").rglob("*.jsonl")]
    assert logs and "0123456789abcdef" not in "".join(logs)


def test_failures_and_floods_are_results_and_the_server_goes_on(workspace, home):
    configure(home, "[mcp]\nmax_output_bytes = 1000\ntimeout_ms = 2000\n" + SERVER)
    seen = run(workspace, use("fail"), use("hang"), use("flood"), use("echo"), allow=ALLOW)
    assert seen.errors == [True, True, False, False]
    assert "timed out after 2 s" in seen.results[1].text
    flood = seen.results[2].text
    assert flood.startswith("start") and flood.endswith("end") and len(flood.encode()) < 1100


def test_a_dead_server_is_an_error_result_until_it_is_connected_again(workspace):
    steps = use("die"), use("echo"), "ok", use("echo"), "ok"
    seen = run(workspace, *steps, lines=["go", "/mcp", "/mcp connect s", "go"], allow=ALLOW)
    assert seen.errors == [True, True, False]
    assert all("out of cheese" in result.text for result in seen.results[:2])
    assert "s (stdio): stopped" in seen.said


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('command = "no-such-program"', "not found"),
        ('command = "sleep"\nargs = ["99"]\n[mcp]\ntimeout_ms = 300', "timed out"),
        ('command = "x"\nenv = { A = "${UNSET}" }', "needs the variable UNSET"),
        ('transport = "http"\ncommand = "x"', "needs a url"),
        ('url = "ftp://x"', "must start with http"),
    ],
)
def test_a_server_that_cannot_start_is_reported_and_the_turn_goes_on(table, cause, workspace, home):
    configure(home, f"[mcp.servers.bad]\n{table}")
    seen = run(workspace)
    assert cause in seen.said and seen.ended.reason == "done"


def test_the_slash_command_and_the_life_of_the_process(workspace, home):
    configure(home, SERVER + "auto_start = false")
    with start(workspace, Scripted(use("grow")), allow=ALLOW) as session:

        def say(line):
            ended = session.submit(line, seen := Recorder())
            return seen.said or ended.error

        assert say("/mcp list") == "s (stdio): not connected" and not running()
        assert say("/mcp connect s") == "s (stdio): connected, 10 tools" and running()
        say("go")
        while "mcp__s__new" not in say("/mcp tools s"):
            time.sleep(0.01)
        assert say("/mcp disconnect s") == "s (stdio): not connected" and not running()
        assert "no MCP server t" in say("/mcp connect t")
        assert "Usage" in say("/mcp what")
        say("/mcp connect s")
    assert not running()


@contextmanager
def official_server(transport, headers):
    """A server on the official SDK, which speaks the stateless revision too."""
    import uvicorn
    from mcp.server import MCPServer

    peer = MCPServer("peer")
    peer.tool("add")(lambda a, b: f"sum {a + b}")
    app = peer.sse_app() if transport == "sse" else peer.streamable_http_app()

    async def watched(scope, receive, send):
        headers.update(scope.get("headers", ()))
        await app(scope, receive, send)

    settings = uvicorn.Config(watched, log_config=None, timeout_graceful_shutdown=0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(settings)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()

        def stop(*_):
            server.should_exit = True
            thread.join()

        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", stop
        finally:
            stop()


@pytest.mark.parametrize("path", ["mcp", "sse"])
def test_a_remote_server_gets_its_headers_and_may_go_away(path, workspace, home, monkeypatch):
    monkeypatch.setenv("TRACKER", "t0ken")
    add = use("add", a="1", b="2")
    with official_server(path, headers := {}) as (url, stop):
        table = f'url = "{url}/{path}"\nheaders = {{ Authorization = "Bearer ${{TRACKER}}" }}'
        configure(home, f"[mcp.servers.s]\n{table}")
        seen = run(workspace, add, lambda messages: stop() or add, add, allow=ALLOW)
    assert seen.results[0].text == "sum 12"
    assert seen.errors == [False, True, True]
    assert "is not running" in seen.results[2].text
    assert headers[b"authorization"] == b"Bearer t0ken"


def test_a_stdio_server_on_the_official_sdk(workspace, home):
    code = "import mcp.server as m; s = m.MCPServer('p'); s.tool('hi')(lambda: 'hello'); s.run()"
    table = f'command = "{sys.executable}"\nargs = ["-c", "{code}"]'
    configure(home, f'[sandbox]\nread = ["{sys.prefix}"]\n[mcp.servers.s]\n{table}')
    assert run(workspace, use("hi"), allow=ALLOW).results[0].text == "hello"


def test_a_result_names_a_host_that_the_sandbox_refused(workspace):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        code = f"import urllib.request as u; u.urlopen('{url}')"
        call = use("shell", script=f'no_proxy= NO_PROXY= python3 -c "{code}" 2>/dev/null')
        (result,) = run(workspace, call, allow=ALLOW, yes=True).results
    assert "mantlet: " in result.text and "127.0.0.1" in result.text


def test_alternatives_at_the_top_of_a_schema_become_one_object():
    schema = {
        "oneOf": [{"properties": {"a": {}}}, True],
        "properties": {"b": {}},
        "required": ["b"],
    }
    plain = {"type": "object", "properties": {"a": {}, "b": {}}, "required": ["b"]}
    assert plain_schema(schema) == plain


def test_a_server_starts_again_after_the_sandbox_did(workspace):
    with start(workspace, Scripted(use("echo"), "ok", use("echo")), allow=ALLOW) as session:
        session.submit("go", seen := Recorder())
        session.executor.restart()
        session.assembly.servers.sandbox_restarted()
        assert not running()
        for line in "/mcp", "go":
            session.submit(line, seen)
    assert "starts at its next call" in seen.said
    assert seen.errors == [False, False]


def test_a_hook_may_name_a_tool_as_its_server_does(workspace, home):
    hook = "- event: pre_tool_use\n  tools: [mcp.s.odd.name]\n  command: exit 2"
    write(home, {".config/mantlet/hooks.yaml": hook})
    offered = run(workspace).model.requests[0][2]
    (respelled,) = (name for name in offered if name.startswith("mcp__s__odd_name_"))
    assert run(workspace, [(respelled, {}), use("echo")], allow=ALLOW).errors == [True, False]


@pytest.mark.parametrize("path", ["mcp", "sse"])
def test_a_redirect_carries_no_header_elsewhere(path, workspace, home):
    class Redirecting(Handler):
        def do_GET(self):
            self.send_json(307, {}, {"location": f"{other.url}/{path}", "connection": "close"})

        do_POST = do_GET

    with ModelServer() as first, ModelServer() as other:
        first.RequestHandlerClass = Redirecting
        configure(home, f'[mcp.servers.s]\nurl = "{first.url}/{path}"\nheaders = {{ Token = "t" }}')
        assert "is not running" in run(workspace).said
    assert first.connections and not other.connections


def test_ctrl_c_leaves_a_slow_server_starting(workspace, home):
    configure(home, '[mcp.servers.s]\ncommand = "sleep"\nargs = ["60"]')

    class Impatient(Recorder):
        def tick(self):
            session.cancel.set()

    with start(workspace, Scripted()) as session:
        session.submit("/mcp", seen := Impatient())
    assert seen.said == "s (stdio): starting"
