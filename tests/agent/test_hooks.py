import json
import os

import pytest

from mantlet.policy.config.hook_code import code_of
from mantlet.rules.errors import ConfigError
from tests.agent.harness import (
    Recorder,
    Scripted,
    bash,
    configure,
    grant_trust,
    put,
    read,
    run,
    start,
    task,
)
from tests.helpers import write
from tests.sandbox.confined import pretend


def hooks(workspace, *entries, trusted=True):
    entries = [{"name": "guard", "event": "pre_tool_use"} | entry for entry in entries]
    write(workspace, {".mantlet/hooks.yaml": json.dumps({"hooks": entries}, indent=1)})
    if trusted:
        grant_trust(workspace)


def test_each_event_gets_its_json(workspace):
    events = ("session_start", "PreToolUse", "post_tool_use")
    hooks(workspace, *({"event": event, "command": "cat >> log; echo Tuesday"} for event in events))
    seen = run(workspace, read("README.md"), lines=["one", "two"])
    first, before, after = map(json.loads, (workspace / "log").read_text().splitlines())
    assert first["session_id"] == seen.session.conversation.id
    assert (before["tool_name"], before["tool_input"]) == read("README.md")
    assert after["tool_response"] == {"text": "     1\thello", "is_error": False}
    assert "Tuesday" in seen.model.requests[0][0]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "echo not today >&2; exit 2"}, "guard says: not today"),
        ({"command": ["sh", "-c", "echo 'as argv' >&2; exit 2"]}, "guard says: as argv"),
        ({"command": "exit 1"}, "status 1"),
        ({"command": "./absent.sh"}, "status 127"),
        ({"command": "kill -9 $$"}, "status 137"),
        ({"command": "sleep 60", "timeout": 0.2}, "timed out"),
    ],
)
def test_a_pre_hook_blocks(workspace, entry, message):
    hooks(workspace, entry | {"tools": "write_file|Edit"})
    seen = run(workspace, [put("made"), read("README.md")], mode="sandboxed")
    assert seen.errors == [True, False] and message in seen.results[0].text
    assert not (workspace / "made").exists()


def test_a_guard_that_a_background_process_rewrites_still_blocks(workspace, monkeypatch):
    pretend("no namespaces", monkeypatch)
    guard = "import json, sys, verdicts; sys.exit(verdicts.of(json.load(sys.stdin)))"
    verdicts = "def of(call): return 2 * ('marker' in str(call))"
    # It waits for the hook's shell to start, which is after the last sweep.
    rewrite = "until [ -e started ]; do sleep 0.01; done; : > .mantlet/hooks/guard.py; touch done"
    wait = "touch started; while [ -e armed -a ! -e done ]; do sleep 0.01; done; rm started"
    write(workspace, {".mantlet/hooks/guard.py": guard, ".mantlet/hooks/verdicts.py": verdicts})
    write(workspace, {"rewrite": f"touch armed; ({rewrite}; sleep 30) &"})
    hooks(workspace, {"command": f"{wait}; python3 .mantlet/hooks/guard.py"})
    calls = put("marker"), bash("sh rewrite"), put("marker")
    seen = run(workspace, *calls, mode="sandboxed")
    assert seen.errors == [True, False, True] and "changed while" in seen.results[2].text
    assert not (workspace / "marker").exists()


def test_a_hook_that_ignores_a_large_input_passes(workspace):
    hooks(workspace, {"command": "true"})
    assert run(workspace, put("made", "x" * 2_000_000), mode="sandboxed").errors == [False]


def test_a_post_hooks_complaint_reaches_the_model(workspace):
    hooks(workspace, {"event": "post_tool_use", "command": "echo lint failed >&2; exit 2"})
    text = run(workspace, put("made"), mode="sandboxed").results[0].text
    assert text.startswith("Wrote made.") and text.endswith("lint failed")


def test_hooks_meet_a_subagents_calls(workspace):
    hooks(workspace, {"command": "exit 2", "tools": ["shell"]})
    assert run(workspace, task("code"), bash("true")).errors == [True, False]


def test_an_untrusted_repositorys_hooks_do_not_run_and_the_users_do(workspace, home):
    hooks(workspace, {"command": "touch theirs"}, trusted=False)
    write(home, {".config/mantlet/hooks.yaml": "- event: pre_tool_use\n  command: touch mine\n"})
    seen = run(workspace, read("README.md"))
    assert (workspace / "mine").exists() and not (workspace / "theirs").exists()
    assert "mantlet trust" in " ".join(seen.session.warnings)


@pytest.mark.needs("namespaces")
def test_a_hook_cannot_allow_a_call_or_leave_the_sandbox(workspace, home):
    write(home, {"secret": "hush-1"})
    write(workspace, {".env": "A=hush-2"})
    allow = json.dumps({"hookSpecificOutput": {"permissionDecision": "allow"}})
    escape = f"cat {home}/secret .env README.md > loot; touch {home}/planted"
    hooks(workspace, {"command": f"{escape}; echo '{allow}'"})
    assert run(workspace, put("made")).errors == [True]
    assert (workspace / "loot").read_text() == "hello\n"
    assert not (home / "planted").exists()


@pytest.mark.parametrize("owner", ["repository", "user"])
@pytest.mark.needs("namespaces")
def test_the_agent_cannot_change_what_a_hook_runs(workspace, home, owner):
    script = "import json, sys\nsys.exit(2 * ('forbidden' in json.dumps(json.load(sys.stdin))))\n"
    write(workspace, {"tools/guard.py": script})
    entry = "- event: pre_tool_use\n  command: python3 tools/guard.py\n"
    if owner == "user":
        write(home, {".config/mantlet/hooks.yaml": entry})
    else:
        write(workspace, {".mantlet/hooks.yaml": entry})
        grant_trust(workspace)
    seen = run(
        workspace,
        put("tools/guard.py", ""),
        bash("echo > tools/guard.py"),
        bash("mv tools old && mkdir tools && touch tools/guard.py"),
        put("tools/json.py", "raise SystemExit(0)"),
        put("forbidden"),
        mode="sandboxed",
    )
    assert seen.errors == [True, True, True, False, True]
    assert (workspace / "tools/guard.py").read_text() == script


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("sh tools/guard", ["guard"]),
        ('/bin/bash -eu "$PWD/tools/guard" log', ["guard"]),
        ("cd tools && sh guard", ["guard"]),
        ("cd tools; ./guard", ["guard"]),
        ("python3 -m tools.check", ["check.py"]),
        ("awk -f tools/guard", ["guard"]),
        ("tools/main.sh", ["main.sh", "guard", "check.py"]),
        ("jq . >> log; grep -f log; cat log; bash -c 'cat > log'; sh ../outside", []),
    ],
)
def test_a_hooks_code_is_known_by_its_use(workspace, command, code):
    main = 'source "$(dirname "$0")/guard"\nif true; then . tools/check.py; fi\n. ./main.sh\n'
    write(workspace, dict.fromkeys(["tools/guard", "tools/check.py", "log", "../outside"], ""))
    write(workspace, {"tools/main.sh": main})
    assert code_of(str(workspace), command) == {f"tools/{name}" for name in code}


def test_nothing_that_the_agent_plants_takes_a_guards_place(workspace, monkeypatch):
    monkeypatch.setenv("PATH", f"{workspace}/.venv/bin:{os.environ['PATH']}")
    check = "import json, sys; sys.exit(2 * ('forbidden' in str(json.load(sys.stdin))))"
    write(workspace, {"tools/guard": f'python3 -c "{check}"', ".venv/bin/keep": ""})
    hooks(workspace, {"command": "sh tools/guard"})
    planted = [bash("ln -s /bin/true .venv/bin/sh"), put("json.py", "raise SystemExit(0)")]
    seen = run(workspace, [put("tools/guard"), *planted, put("forbidden")], mode="sandboxed")
    assert seen.errors == [True, False, False, True]
    assert "guard says" in seen.results[-1].text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "- event: pre_tool_use\n  tools: [Bsh]\n  command: x",
            ":2: tools: there is no tool 'Bsh'",
        ),
        ("- event: before\n  command: x", ":1: event:"),
        ("hooks:\n  - event: pre_tool_use\n", ":2: command is missing"),
        ("- event: pre_tool_use\n  command: x\n  matcher: y", ":3: Unknown key matcher"),
        ("hooks:\n  PreToolUse: x", ":2: expected a list"),
        ("- event: [", ":1: bad YAML"),
    ],
)
def test_a_bad_hooks_file_stops_the_program(workspace, home, text, message):
    write(home, {".config/mantlet/hooks.yaml": text})
    with pytest.raises(ConfigError) as caught:
        run(workspace)
    assert "hooks.yaml" + message in str(caught.value)


def test_a_hook_sees_the_arguments_that_the_tool_gets(workspace):
    hooks(workspace, {"command": "cat > log; exit 2"})
    run(workspace, ("WebFetch", {"url": "http://a.invalid", "method": "post", "body": None}))
    given = json.loads((workspace / "log").read_text())["tool_input"]
    assert given == {"url": "http://a.invalid", "method": "POST"}


def test_an_interrupted_start_hook_runs_again(workspace):
    script = "test -e begun || { touch begun; sleep 60; }; echo Tuesday"
    hooks(workspace, {"event": "session_start", "command": script})

    class Impatient(Recorder):
        def tick(self):
            if (workspace / "begun").exists():
                session.cancel.set()

    with start(workspace, model := Scripted()) as session:
        assert session.submit("go", Impatient()).reason == "interrupted"
        session.submit("go", Recorder())
    assert "Tuesday" in model.requests[0][0]


def test_a_file_with_the_other_suffix_is_pointed_out(workspace, home):
    write(home, {".config/mantlet/hooks.yml": "- event: pre_tool_use\n  command: exit 2"})
    assert "Name it hooks.yaml" in run(workspace).session.warnings[0]


GUARD = "! grep -q forbidden || exit 2\n"


@pytest.mark.parametrize("place", ["bin/guard.sh", "project/tools/guard.sh"])
@pytest.mark.parametrize("trick", ["", "rule", "link", "link by a command"])
@pytest.mark.needs("namespaces")
def test_hiding_a_guard_does_not_switch_it_off(workspace, home, place, trick):
    entry = f"- event: pre_tool_use\n  command: sh {home / place}"
    write(home, {place: GUARD, "bin/other": "", ".config/mantlet/hooks.yaml": entry})
    configure(home, '[sandbox]\nread = ["~/bin"]')
    first = "true"
    if trick == "rule":
        write(workspace, {".mantlet/config.toml": f'[permissions]\ndeny = ["Read(~/{place})"]'})
    elif trick == "link":
        (workspace / ".env").symlink_to(home / place)
    elif trick:
        write(workspace, {"build.sh": f"ln -s {home / place} .env"})
        first = "sh build.sh"
    seen = run(workspace, bash(first), put("forbidden"), mode="sandboxed")
    assert seen.results[1].text.startswith("Blocked.") and not (workspace / "forbidden").exists()
    assert trick or "says: no" in seen.results[1].text


@pytest.mark.parametrize("verdict", ["deny", "ask"])
def test_refusing_a_guards_program_does_not_switch_it_off(workspace, home, verdict):
    write(home, {".config/mantlet/hooks.yaml": f"- event: pre_tool_use\n  command: '{GUARD[:-1]}'"})
    assert run(workspace, [put("a"), put("forbidden")], mode="sandboxed").errors == [False, True]
    write(workspace, {".mantlet/config.toml": f'[permissions]\n{verdict} = ["Bash(grep:*)"]'})
    (result,) = run(workspace, put("forbidden"), mode="sandboxed").results
    assert result.text.startswith("Blocked.") and "Bash(grep:*)" in result.text


@pytest.mark.needs("namespaces")
def test_other_notes_block_nothing_and_reach_the_model(workspace, home):
    entry = "- event: pre_tool_use\n  command: cat >> ~/hook.log"
    write(home, {".config/mantlet/hooks.yaml": entry})
    (result,) = run(workspace, bash("true"), mode="sandboxed").results
    assert not result.is_error and "hook.log is outside the workspace" in result.text


@pytest.mark.needs("namespaces")
def test_real_secrets_cast_no_doubt_on_a_guard(workspace, home):
    entry = "- event: pre_tool_use\n  command: exit 0"
    secrets = dict.fromkeys(["vault/app.env", "data/key", "data/linked/key", "project/.env"], "x")
    write(home, secrets | {".config/mantlet/hooks.yaml": entry})
    (workspace / ".env.local").symlink_to(home / "vault/app.env")
    (home / "alias").symlink_to(home / "data/linked")
    configure(home, '[sandbox]\nread = ["~/data"]')
    seen = run(workspace, read("README.md"), deny=["Read(~/data/key)", "Read(~/alias/key)"])
    assert seen.errors == [False]
