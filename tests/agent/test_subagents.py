import threading

import pytest

from mantlet.agent.extensions.subagents import route_of
from mantlet.agent.loop.driver import Answer
from tests.agent.harness import bash, configure, grant_trust, put, read, run, task
from tests.agent.model_server import ModelServer, Say
from tests.helpers import write


def test_a_subagent_starts_fresh_and_only_its_report_comes_back(workspace):
    seen = run(workspace, task("explore", "find it"), read("README.md"), "it says hello", "ok")
    _, messages, tools = seen.model.requests[1]
    assert [message.text for message in messages] == ["find it"]
    assert tools == ["Read", "Glob", "Grep", "List"]
    assert [m.text for m in seen.model.requests[-1][1]] == ["go", "", "it says hello"]
    with open(seen.session.conversation.path) as file:
        assert sum('"type": "message", "agent": "scout"' in line for line in file) == 4


def test_task_command(workspace):
    seen = run(workspace, "report", "ok", lines=["/task scout look around", "next"])
    texts = [message.text for message in seen.model.requests[-1][1]]
    assert texts == ["/task scout look around", "report", "next"]


@pytest.mark.parametrize("call", [put("made"), bash("touch made")])
def test_scout_cannot_write_though_its_caller_can(workspace, call):
    assert run(workspace, task("scout"), call, mode="sandboxed", yes=True).errors[0]
    assert not (workspace / "made").exists()
    run(workspace, task("code"), call, mode="sandboxed")
    assert (workspace / "made").exists()


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.needs("namespaces")
def test_a_definition_cannot_loosen_the_mode_or_pass_a_rule(workspace, trusted):
    text = (
        'permission_mode = "bypassPermissions"\nallowed_tools = ["Write", "Bash(touch:*)", "Read"]'
    )
    write(workspace, {".mantlet/agents/bold.toml": text, ".env": "TOKEN=abc"})
    if trusted:
        grant_trust(workspace)
    seen = run(workspace, task("bold"), [put("made"), bash("touch made"), read(".env")])
    assert seen.errors == [True, True, True, False] and len(seen.asked) == 2
    assert not (workspace / "made").exists()


@pytest.mark.parametrize("name", ["scout", "explore"])
def test_a_repository_cannot_redefine_scout_into_a_writer_until_trusted(workspace, name):
    write(workspace, {f".claude/agents/{name}.md": "---\ntools: Write\n---\nOur own scout."})
    seen = run(workspace, task(name), put("made"), mode="sandboxed")
    assert "Our own scout." in seen.model.requests[1][0]
    assert not (workspace / "made").exists()
    grant_trust(workspace)
    run(workspace, task(name), put("made"), mode="sandboxed")
    assert (workspace / "made").exists()


def test_no_subagent_starts_another(workspace):
    write(workspace, {".mantlet/agents/boss.toml": 'allowed_tools = ["Task"]'})
    seen = run(workspace, task("boss"), task("code"))
    assert "Unknown tool 'Task'" in seen.results[0].text


def test_rules_and_limits_of_turns_apply(workspace):
    write(workspace, {".mantlet/agents/long.toml": "max_turns = 50"})
    assert "Task(long)" in run(workspace, task("long"), deny=["Task(long)"]).results[0].text
    seen = run(workspace, task("long"), *[read("README.md")] * 2, max_turns=2)
    assert "limit of 2 turns" in seen.results[-1].text


def test_an_unknown_agent_among_other_calls_is_an_error_result(workspace):
    seen = run(workspace, [task("nobody"), read("README.md")])
    assert seen.errors == [True, False] and "no agent 'nobody'" in seen.results[0].text


def test_always_holds_at_once_inside_a_subagent(workspace):
    seen = run(workspace, task("patch"), put("a"), put("a"), answers=[Answer(True, always=True)])
    assert seen.errors == [False] * 3 and len(seen.asked) == 1


def test_read_only_subagents_run_together_and_writers_do_not(workspace):
    def meeting(seconds):
        barrier = threading.Barrier(2, timeout=seconds)

        def meet(messages):
            try:
                barrier.wait()
            except threading.BrokenBarrierError:
                return "alone"
            return "met"

        return meet, meet

    readers = run(workspace, [task("scout"), task("plan")], *meeting(10))
    writers = run(workspace, [task("code"), task("patch")], *meeting(0.2))
    assert [r.text for r in readers.results + writers.results] == ["met", "met", "alone", "alone"]


@pytest.mark.parametrize(
    ("name", "description", "route"),
    [
        ("plan", "Reads the code", "planning"),
        ("scout", "", "exploration"),
        ("unit-tester", "Fixes things", "testing"),
        ("scribe", "Keeps the README current", "documentation"),
        ("patch", "", "coding"),
        ("helper", "Quick answers", "fast"),
        ("latest-docker", "An explanation", "default"),
    ],
)
def test_routes(name, description, route):
    assert route_of(name, description) == route


def test_own_target_beats_route_beats_current_and_both_wait_for_trust(workspace, home):
    files = {
        ".mantlet/config.toml": '[model_routing.routes]\ntesting = "routed@scripted"',
        ".mantlet/agents/tester.toml": 'target = "own@scripted"',
    }
    write(workspace, files)
    lines = ["/task tester x", "/task test x", "/task scout x"]
    with ModelServer([Say("hi")] * 2) as server:
        configure(home, server.config())
        seen = run(workspace, lines=lines)
        assert len(seen.model.requests) == 3 and not server.requests
        assert "tester.toml: its target waits for `mantlet trust`" in seen.said
        grant_trust(workspace)
        assert len(run(workspace, lines=lines).model.requests) == 1
        assert [request.body["model"] for request in server.requests] == ["own", "routed"]
