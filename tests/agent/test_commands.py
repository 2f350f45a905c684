"""The built-in slash commands."""

import time
from pathlib import Path

import pytest

from mantlet.agent.commands.slash import COMMANDS
from mantlet.agent.extensions import plan
from mantlet.agent.models.errors import ModelError
from mantlet.policy.policy import Policy
from mantlet.sandbox.drafts.store import Draft
from tests.agent.harness import Recorder, Scripted, bash, configure, put, read, run, start, task
from tests.agent.model_server import ModelServer, Say
from tests.helpers import git


def test_every_command_answers_without_the_model(workspace):
    model = Scripted()
    with start(workspace, model) as session:
        for name in COMMANDS:
            seen = Recorder()
            ended = session.submit(f"/{name}", seen)
            assert seen.said or ended.error or session.finished, name
            session.finished = False
    assert not model.requests


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("/hlep", "Did you mean help?"),
        ("/clear now", "Usage: /clear"),
        ("/mode root", "root"),
        ("/target x@nowhere", "no known backend"),
        ("/permissions add permit Bash", "Usage: /permissions"),
        ("/permissions add deny Bsh(x)", "no tool 'Bsh'"),
        ("/task scout", "Usage: /task AGENT PROMPT"),
        ("/skillpack use none", "no skill 'none'"),
        ("/implement", "no plan yet"),
        ("/apply", "--draft"),
    ],
)
def test_bad_usage_names_its_cause(workspace, line, error):
    assert error in run(workspace, lines=[line]).ended.error


def test_a_prompt_may_start_with_a_path(workspace):
    assert run(workspace, "yes", lines=["/usr/bin/env is missing"]).ended.text == "yes"


def test_clear_starts_another_conversation(workspace):
    seen = run(workspace, lines=["first", "/clear", "second"])
    assert [m.text for m in seen.model.requests[-1][1]] == ["second"]


def test_mode_and_added_rules_take_effect(workspace):
    lines = ["/mode acceptEdits", "/permissions add deny 'Edit(b)'", "go", "/permissions"]
    seen = run(workspace, [put("a"), put("b")], lines=lines)
    assert seen.errors == [False, True] and "saved approvals" in seen.said
    assert Policy.load(workspace).decide("Write", "b").verdict == "deny"


def test_target_changes_the_model_and_keeps_the_history(workspace, home):
    with ModelServer([Say("from afar")]) as server:
        configure(home, server.config("anthropic"))
        seen = run(workspace, read("README.md"), lines=["first", "/target m@scripted", "second"])
    assert seen.ended.text == "from afar" and "hello" in str(server.requests[0].body)


def test_export_writes_everything_and_overwrites_nothing(workspace, tmp_path):
    path = tmp_path / "out.md"
    seen = run(workspace, read("README.md"), "a\x1b[2J", lines=["go", *[f"/export {path}"] * 2])
    assert "File exists" in seen.ended.error
    assert "1\thello" in path.read_text() and "a\\x1b[2J" in path.read_text()


def test_todos_last_through_resume_and_count_as_a_read(workspace):
    todos = [
        {"content": "a", "status": "completed", "activeForm": "A"},
        {"content": "b", "status": "pending"},
    ]
    assert run(workspace, ("TodoWrite", {"todos": todos}), mode="plan").errors == [False]
    assert run(workspace, ("TodoWrite", {"todos": []}), deny=["TodoWrite"], resume="").errors[0]
    assert run(workspace, lines=["/todos"], resume="").said == "[x] a\n[ ] b"


def test_planning_changes_nothing_whatever_the_rules_allow(workspace):
    attempts = [put("made"), bash("touch made"), task("code")]
    seen = run(
        workspace,
        *(attempts, put("made"), "no luck", "1. Make it"),
        lines=["/plan make it"],
        mode="sandboxed",
        allow=["Edit", "Bash"],
        yes=True,
    )
    assert seen.errors == [True, True, True, False]
    assert git(workspace, "status", "--porcelain", "--ignored") == ""
    assert plan.load(seen.session) == "1. Make it"


def test_planning_is_read_only_in_the_kernel(workspace):
    with start(workspace, Scripted(), mode="sandboxed") as session:
        session.submit("/plan", Recorder())
        assert session.executor.run("touch made", judged=False).exit_code != 0
        session.submit("/done", Recorder())
        assert session.executor.policy.mode == "sandboxed"
        assert session.executor.run("touch made", judged=False).exit_code == 0


def test_a_process_from_before_the_plan_cannot_write_during_it(workspace):
    writer = bash("(while :; do echo x >> log; sleep 0.01; done) &")
    log = workspace / "log"
    with start(workspace, Scripted(writer), mode="sandboxed") as session:
        session.submit("go", seen := Recorder())
        while not (log.exists() and log.stat().st_size > 4):
            time.sleep(0.01)
        session.submit("/plan", seen)
        before = log.read_text()
        time.sleep(0.2)
        assert log.read_text() == before and "Background processes have ended" in seen.said


def test_a_resumed_plan_is_still_a_plan_until_it_is_implemented(workspace, home):
    configure(home, '[permissions]\nmode = "acceptEdits"')
    seen = run(workspace, "1. Make it", lines=["/plan make it"])
    Path(seen.said.split("saved in ")[1].split(". /")[0]).write_text("1. Make it well")
    seen = run(
        workspace,
        put("early"),
        ModelError("Down."),
        put("made"),
        lines=["go", "/implement"],
        resume="",
    )
    assert seen.errors == [True, False]
    assert "1. Make it well" in seen.model.seen()


@pytest.mark.needs("namespaces")
def test_drafts(workspace):
    seen, model = (
        Recorder(),
        Scripted(put("kept"), "a", bash("echo y > dropped"), "b", read("kept")),
    )
    with start(workspace, model, mode="sandboxed", draft=True) as session:
        for line in ("go", "/diff"):
            session.submit(line, seen)
        assert "+x" in seen.said and not (workspace / "kept").exists()
        for line in ("/apply", "go", "/discard", "go", "/diff"):
            assert not session.submit(line, seen).error
    assert seen.errors == [False] * 3 and seen.said.endswith("no changes.")
    assert git(workspace, "status", "--porcelain") == "?? kept\n"


@pytest.mark.needs("namespaces")
def test_apply_says_what_its_sweep_undid(workspace):
    git(workspace, "config", "--global", "core.hooksPath", "hk")
    script = bash("git init -q sub; mkdir sub/hk; echo x > sub/hk/pre-commit")
    seen = run(workspace, script, lines=["go", "/apply"], mode="sandboxed", draft=True)
    assert "Undid a change to sub/hk/pre-commit" in seen.said


@pytest.mark.needs("namespaces")
def test_a_resumed_conversation_goes_on_in_its_draft(workspace):
    first = [put("a"), bash("touch README.md")]
    draft = run(workspace, first, mode="sandboxed", draft=True).session.executor.draft
    seen = run(workspace, bash("cat a >> README.md"), mode="sandboxed", resume="")
    assert seen.errors == [False] and git(workspace, "status", "--porcelain") == ""
    assert [one.id for one in Draft.all(str(workspace))] == [draft.id]
    assert not run(workspace, lines=["/apply"], resume="").ended.error
    assert (workspace / "README.md").read_text() == "hello\nx\n" and (workspace / "a").exists()
    assert run(workspace, resume="").session.executor.draft is None


@pytest.mark.needs("namespaces")
def test_a_resumed_draft_overwrites_nothing_that_the_user_changed_meanwhile(workspace):
    run(workspace, put("README.md"), mode="sandboxed", draft=True)
    (workspace / "README.md").write_text("mine\n")
    assert "README.md" in run(workspace, lines=["/apply"], resume="").ended.error
    assert (workspace / "README.md").read_text() == "mine\n"
