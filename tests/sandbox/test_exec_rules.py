"""Deny and ask rules also meet the programs that a script starts."""

import time

import pytest

import mantlet
from tests.helpers import git, write
from tests.sandbox.confined import configure, eventually, hostile, python, succeeds, unconfined

TAG = "Bash(git tag:*)"
ROUTES = {
    "make": "make -s",
    "python": python("import subprocess; subprocess.run(['git', '-C', '.', 'tag', 'made'])"),
    "variable": "G=git; $G tag made",
    "symlink": "ln -sf $(command -v git) git-; mv git- g; (exec -a git ./g tag made)",
    "by descriptor": python("import os, shutil; os.execve(os.open(shutil.which('git'), 0), ['git', 'tag', 'made'], os.environ)"),
    "thread": python("import os, threading; threading.Thread(target=os.execvp, args=('git', ['git', 'tag', 'made'])).start()"),
    "through a linked folder": "d=$(mktemp -d); ln -s $d/b $d/a; ln -s $(dirname $(command -v git)) $d/b; $d/a/git tag made",
    "through /proc": "//proc/self/root/$(command -v git) tag made",
    "many arguments": "git $(for i in $(seq 300); do echo -c a.b=$i; done) tag made",
}  # fmt: skip


@pytest.fixture(autouse=True)
def makefile(workspace):
    write(workspace, {"Makefile": "all:\n\tgit tag made\n"})


def test_a_denied_program_cannot_be_started_by_any_route(either, start, workspace):
    ex = start(deny=[TAG])
    for name, script in ROUTES.items():
        assert TAG in hostile(ex, script).stderr, name
        assert git(workspace, "tag") == "", name
    assert succeeds(hostile(ex, "git log -1 --format=%s")) == "start\n"
    for name, script in ROUTES.items():
        unconfined(workspace, script)
        assert "made" in git(workspace, "tag", "-d", "made"), f"control: {name}"


def test_hiding_its_memory_does_not_get_a_process_past(either, start, workspace):
    code = "import ctypes, os; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); os.execvp('git', ['git', 'tag', 'x'])"
    assert hostile(start(deny=[TAG]), python(code)).exit_code
    assert git(workspace, "tag") == ""


@pytest.mark.parametrize("answer", [True, False])
def test_an_ask_rule_asks_at_that_moment_and_the_clock_stops(start, workspace, answer):
    asked = []

    def approve(decision):
        asked.append((decision.rule, decision.subject))
        time.sleep(1.2)
        return answer

    result = start(ask=[TAG], approve=approve).run("make -s", timeout=1)
    assert asked == [(TAG, "git tag made")]
    assert (result.timed_out, result.exit_code == 0, bool(git(workspace, "tag"))) == (
        False,
        answer,
        answer,
    )


def test_an_approved_call_is_not_asked_again_and_the_next_is(start):
    asked = []
    ex = start(ask=[TAG], approve=lambda decision: asked.append(decision.subject) or True)
    succeeds(ex.run("git tag first"))
    succeeds(ex.run("make -s"))
    assert asked == ["git tag first", "git tag made"]


def test_with_nobody_to_ask_it_is_refused(start, workspace):
    ex = start(ask=[TAG])
    assert TAG in ex.run("make -s").stderr
    with pytest.raises(mantlet.Denied) as refusal:
        ex.run("git tag x")
    assert refusal.value.decision.verdict == "ask"
    assert git(workspace, "tag") == ""


def test_a_background_process_is_refused_and_the_next_result_says_so(start, workspace):
    ex = start(ask=[TAG], approve=lambda _: True)
    ex.run("(while [ ! -e go ]; do sleep 0.01; done; make -s; touch done) &")
    (workspace / "go").touch()
    assert eventually((workspace / "done").exists)
    assert git(workspace, "tag") == ""
    assert eventually(lambda: TAG in ex.run("true").stderr)


def test_rules_for_the_command_line_only_leave_scripts_alone(ex):
    assert succeeds(hostile(ex, "echo ok | dd status=none")) == "ok\n"


def test_denying_a_shell_does_not_stop_the_calls_own(start):
    ex = start(deny=["Bash(bash:*)"])
    assert [ex.run("echo ok").stdout for _ in range(4)] == ["ok\n"] * 4
    assert "Bash(bash:*)" in ex.run("sh -s", input="bash -c true").stderr


def test_a_failing_approver_ends_the_call(start, workspace):
    ex = start(ask=[TAG], approve=lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ex.run("make -s")
    assert git(workspace, "tag") == ""
    assert ex.run("echo next").stdout == "next\n"


@pytest.mark.needs("a PID namespace")
def test_a_machine_that_forbids_inspecting_children_names_the_gap(start, home, monkeypatch):
    """Only the setting is pretended, so this does not show what such a kernel refuses."""
    monkeypatch.setattr("mantlet.sandbox.start.machine._PTRACE_SCOPE", home / "scope")
    (home / "scope").write_text("2\n")
    assert hostile(start(deny=[TAG]), "git tag made").exit_code == 126
    (home / "scope").write_text("3\n")
    with pytest.raises(mantlet.SandboxError, match=r"`exec-rules`.*Yama"):
        start()
    configure(home, '[sandbox]\naccept = ["exec-rules"]')
    succeeds(hostile(start(deny=[TAG]), "git tag made"))
