import os
import signal
import threading
import time
from pathlib import Path

import pytest

from mantlet.agent.events import Decided
from mantlet.agent.loop import calls, driver
from mantlet.agent.loop.driver import Answer
from mantlet.agent.models.errors import ModelError
from mantlet.agent.tools.base import Tool
from mantlet.agent.tools.core import CORE_TOOLS
from tests.agent.harness import Recorder, Scripted, bash, configure, put, read, run, start
from tests.agent.model_server import ModelServer
from tests.helpers import git, write


@pytest.fixture
def add_tool(monkeypatch):
    """Stand in for a tool that the policy knows, to watch how the loop runs it."""

    def add(name, function, read_only=False, timeout=60):
        tool = Tool(name, "", {}, function, lambda *_: read_only, timeout)
        monkeypatch.setitem(CORE_TOOLS, name, tool)

    return add


def test_each_tool_does_its_work(workspace):
    edit = "Edit", {"file_path": "src/a.py", "old_string": "two", "new_string": "2"}
    seen = run(
        workspace,
        put("src/a.py", "one\ntwo\n"),
        ("Write", {"file_path": "src/a.py", "content": "three\n", "append": True}),
        edit,
        read("src/a.py"),
        ("Glob", {"pattern": "**/*.py"}),
        ("Grep", {"pattern": "^th", "glob": "*.py"}),
        ("List", {"path": "src"}),
        bash("wc -l < src/a.py; echo oops >&2; exit 3"),
        "finished",
        mode="sandboxed",
    )
    assert [result.text for result in seen.results[3:]] == [
        "     1\tone\n     2\t2\n     3\tthree",
        "src/a.py",
        "src/a.py:3:three",
        "src/a.py",
        "3\noops\n[Exit code 3.]",
    ]
    assert seen.errors == [False] * 7 + [True]
    assert seen.ended == ("done", "finished", "", (90, 18, 0))


def test_read_pages_through_a_long_file(workspace):
    write(workspace, {"long": "".join(f"n{n}\r\n" for n in range(1, 2502)), "wide": "w" * 9000})
    seen = run(
        workspace,
        [read("long"), read("long", offset=2500), read("long", offset=9000), read("wide")],
    )
    first, last, past, wide = (result.text for result in seen.results)
    assert first.endswith("  2000\tn2000\n[The file goes on. Read it with offset=2001.]")
    assert last == "  2500\tn2500\n  2501\tn2501"
    assert past == "[The file ends before line 9000.]"
    assert wide.endswith("w[... 7000 more characters]")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (("Teleport", {}), "Unknown tool 'Teleport'"),
        (("Read", '{"file_path": '), "not JSON"),
        (("Read", "[" * 100_000), "not JSON"),
        (("Read", "[]"), "must be a JSON object"),
        (("Read", {"path": "README.md"}), "file_path: Field required"),
        (read("README.md", limit=0), "limit:"),
        (read("absent"), "absent"),
        (("Grep", {"pattern": "("}), "regular expression"),
        (bash("sudo id"), "Bash(sudo"),
        (bash("echo 'open"), "not valid bash"),
        (bash("touch made"), "touch"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_or_refused_call_goes_back_as_a_result(workspace, call, cause):
    seen = run(workspace, call, "understood")
    result = seen.model.requests[-1][1][-1]
    assert result.is_error and cause in result.text
    assert seen.ended.text == "understood"
    assert not (workspace / "made").exists()


def test_neighbouring_reads_run_together_and_the_rest_in_order(workspace, add_tool):
    pair, log = threading.Barrier(2, timeout=10), []

    def look(context, arguments):
        pair.wait()
        log.append("look")
        return arguments["n"]

    def change(context, arguments):
        time.sleep(0.02)
        log.append("change")
        return arguments["n"]

    add_tool("Read", look, read_only=True)
    add_tool("Edit", change)
    names = ["Read", "Read", "Edit", "Edit", "Read", "Read"]
    seen = run(workspace, [(name, {"n": str(n)}) for n, name in enumerate(names)])
    assert log == ["look", "look", "change", "change", "look", "look"]
    assert [result.text for result in seen.results] == list("012345")


def test_a_tool_that_hangs_or_crashes_is_an_error_result(workspace, add_tool, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(calls, "GRACE_SECONDS", 0.01)
    add_tool("Read", lambda *_: release.wait(), timeout=0.05)
    add_tool("Edit", lambda *_: 1 / 0)
    seen = run(workspace, ("Read", {}), ("Edit", {}))
    release.set()
    assert seen.results[0].text == "[Timed out after 0.05 s.]"
    assert "ZeroDivisionError" in seen.results[1].text
    assert seen.ended.reason == "done"


def test_the_model_cannot_lift_a_configured_time_out(workspace, home):
    configure(home, "[bash]\ntimeout_ms = 300")
    seen = run(workspace, bash("echo begun; sleep 60", timeout=500_000), mode="sandboxed")
    assert seen.results[0].text.startswith("begun\n")
    assert seen.results[0].text.endswith("[Timed out after 0.3 s.]")


def test_the_turn_has_a_time_out(workspace, home):
    configure(home, "[agent]\nturn_timeout_ms = 1500")
    seen = run(workspace, bash("sleep 60"), mode="sandboxed")
    assert seen.ended.reason == "timed_out"


def test_time_spent_on_a_question_counts_towards_no_time_out(workspace, add_tool):
    def slow_yes():
        time.sleep(0.6)
        return Answer(True)

    add_tool("Write", CORE_TOOLS["Write"].run, timeout=0.4)
    assert run(workspace, put("a"), answers=[slow_yes]).errors == [False]


def test_ctrl_c_ends_the_process_tree_and_the_conversation_goes_on(workspace):
    def interrupt():
        while not (workspace / "begun").exists():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    first = [bash("sleep 777 & echo $! > begun; wait"), put("never")]
    seen, model = Recorder(), Scripted(first, bash("kill -0 $(cat begun)"), "gone")
    with start(workspace, model, mode="sandboxed", yes=True) as session:
        threading.Thread(target=interrupt, daemon=True).start()
        assert session.submit("go", seen).reason == "interrupted"
        assert session.submit("again", seen).text == "gone"
    assert "No such process" in seen.results[-1].text
    assert not (workspace / "never").exists()


def test_the_limit_of_turns(workspace):
    seen = run(workspace, *[read("README.md")] * 5, max_turns=3)
    assert (seen.ended.reason, len(seen.model.requests)) == ("max_turns", 3)


def test_a_failed_request_leaves_a_conversation_that_goes_on(workspace):
    seen = run(workspace, ModelError("The service is down."), "back", lines=["a", "b"])
    assert "The service is down." in repr(seen.events)
    assert seen.ended.text == "back"


def test_once_is_once(workspace):
    seen = run(workspace, put("a"), put("a", "again"), answers=[Answer(True), Answer(False)])
    assert seen.errors == [False, True]
    assert (workspace / "a").read_text() == "x\n"
    assert [event.permitted for event in seen.of(Decided)] == [True, False]


def test_always_saves_the_narrowest_rule_outside_the_workspace(workspace):
    always = Answer(True, always=True)
    seen = run(workspace, put("a"), put("a"), put("b"), answers=[always])
    assert seen.errors == [False, False, True]
    assert seen.asked[0][1] == ["Edit(./a)"]
    assert run(workspace, put("a")).errors == [False]
    assert git(workspace, "status", "--porcelain", "--ignored") == "?? a\n"


def test_a_refusals_message_reaches_the_model_once(workspace):
    answer = Answer(False, remark="use b")
    seen = run(workspace, put("a"), read("README.md"), answers=[answer])
    said = [m.text for m in seen.model.requests[-1][1] if m.role == "user"]
    assert said == ["go", "I refused that Write call: use b"]


def test_a_program_inside_a_script_asks_in_the_middle_of_the_command(workspace):
    write(workspace, {"build.sh": "touch first\nmkdir second\n"})
    seen = run(workspace, bash("sh build.sh"), mode="sandboxed", ask=["Bash(mkdir:*)"])
    assert [decision.subject for decision, _ in seen.asked] == ["mkdir second"]
    assert (workspace / "first").exists() and not (workspace / "second").exists()


def test_yes_answers_asks_but_not_for_a_new_host(workspace):
    with ModelServer() as site:
        client = f"import urllib.request as u; print(u.urlopen('{site.url}').read())"
        fetch = bash(f'no_proxy= NO_PROXY= python3 -c "{client}"')
        seen = run(workspace, [put("a"), fetch], yes=True, mode="sandboxed", ask=["Edit(a)"])
        assert not seen.errors[0] and site.connections == 0
        assert [decision.tool for decision, _ in seen.asked] == ["Network"]
        seen = run(workspace, fetch, yes=True, mode="sandboxed", answers=[Answer(True)])
        assert "scripted" in seen.results[0].text and site.connections == 1


def test_yes_does_not_let_webfetch_reach_a_new_host(workspace, add_tool):
    add_tool("Read", lambda context, url: context.executor.authorize("WebFetch", **url).subject)
    judged = [("Read", {"subject": f"https://{name}.invalid/?code"}) for name in ("new", "known")]
    seen = run(workspace, judged, yes=True, allow=["Network(known.invalid)"])
    assert seen.errors == [True, False] and len(seen.asked) == 1
    assert seen.results[0].text.startswith("Refused: approval was not given.")


@pytest.mark.parametrize(("timeout", "shown"), [(0.2, "0.2 s"), (1000, "1 s"), (30, ""), (120, "")])
def test_a_small_time_out_is_in_seconds(workspace, timeout, shown):
    call = bash(f"sleep {60 if shown else 0.2}", timeout=timeout)
    (result,) = run(workspace, call, mode="sandboxed").results
    assert result.text.endswith(f"[Timed out after {shown}.]" if shown else "[No output.]")


def test_nulls_and_a_label_are_no_bad_arguments(workspace):
    sent = [read("README.md", offset=None), bash("ls", description="List")]
    assert run(workspace, [*sent, ("Read", {"file_path": None})]).errors == [False, False, True]


def test_a_key_that_the_server_echoes_reaches_no_command_or_file(workspace, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-test-0123456789abcdef")
    seen = run(workspace, bash(f"echo {key} > out"), f"It is {key}", mode="sandboxed")
    assert seen.errors == [True] and not (workspace / "out").exists()
    assert key not in repr(seen.results)
    assert key not in Path(seen.session.conversation.path).read_text()


def test_another_ctrl_c_ends_a_turn_that_is_stuck(monkeypatch):
    monkeypatch.setattr(driver, "STUCK_SECONDS", 0.1)
    release, turns = threading.Event(), driver.Driver()

    def stuck():
        os.kill(os.getpid(), signal.SIGINT)
        assert turns.cancel.wait(10)
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGINT)
        release.wait(10)

    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        turns.run(stuck, Recorder(), 60)
    release.set()
    assert signal.getsignal(signal.SIGINT) is before


def test_instructions_are_in_the_system_prompt(workspace, home):
    write(workspace, {"AGENTS.md": "Use tabs."})
    write(home, {".config/mantlet/AGENTS.md": "Be terse."})
    system = run(workspace, system="Speak French.").model.requests[0][0]
    assert all(text in system for text in ("Use tabs.", "Be terse.", "Speak French."))


def test_an_empty_reply_is_pointed_out(workspace):
    assert run(workspace, "").said == "The model's reply is empty."


def test_a_key_that_a_script_was_given_is_in_no_decision(workspace, home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-test-0123456789abcdef")
    configure(home, '[sandbox]\nenv = ["OPENAI_API_KEY"]')
    write(workspace, {"build.sh": "mkdir $OPENAI_API_KEY"})
    seen = run(workspace, bash("sh build.sh"), mode="sandboxed", deny=["Bash(mkdir:*)"])
    log = Path(seen.session.conversation.path).read_text()
    assert "mkdir [key removed]" in log and key not in log + repr(seen.events)
