"""`mantlet hook`, fed the events that the three hosts send."""

import io
import json
import os
import subprocess
import sys

import pytest

from mantlet.cli.hook import respond
from mantlet.cli.hook.json_text import without_comments
from mantlet.cli.hook.settings import hook_group, set_hook
from mantlet.policy.policy import Policy
from tests.helpers import MANTLET, cli, git, write

RULES = """
[permissions]
allow = ["Bash(npm test:*)", "Edit(docs/**)", "mcp__tracker__list"]
ask = ["Bash(git commit:*)"]
deny = ["Bash(git push:*)", "Read(secrets/**)", "WebFetch(domain:bad.test)", "mcp__my_db__*"]

[[rule]]
deny = "ActivateSkill(deploy)"
"""


@pytest.fixture
def configured(home, workspace):
    write(home, {".config/mantlet/config.toml": RULES})
    write(workspace, {".env": "A=1", "secrets/key": "k", "sub/a.py": ""})
    return workspace


@pytest.fixture
def hook(monkeypatch, capfd, workspace):
    for name in ("CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(respond.signal, "signal", lambda *args: None)

    def run(tool, arguments, host="claude", **more):
        event = {"cwd": str(workspace), "tool_name": tool, "tool_input": arguments, **more}
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(event).encode())))
        status = respond.main(host)
        out, err = capfd.readouterr()
        if status:
            assert (status, out, bool(err)) == (2, "", True)
            return "block"
        reply = json.loads(out or "{}")
        return reply.get("decision") or reply.get("hookSpecificOutput", {}).get(
            "permissionDecision"
        )

    return run


def patch(*heads):
    return "\n".join(["*** Begin Patch", *(f"*** {head}\n+x" for head in heads), "*** End Patch"])


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("npm test", "allow"),
        ("npm test | tail -3", "allow"),
        ("npm test && make", None),
        ("npm test > out.txt", None),
        ("ls", None),
        ("make", None),
        ("git commit -m x", "ask"),
        ("make && git -C sub push", "deny"),
        ("cat .env", "deny"),
        ("echo 'unclosed", "deny"),
        ("$G push", "ask"),
        ("git $(echo push)", "ask"),
        ('eval "$X"', "ask"),
        ("echo Z2l0 | base64 -d | sh", "ask"),
        ("git config core.hooksPath tools/hooks", "ask"),
        ("git config core.hooksPath && make", None),
        ("env git -C sub config set --global core.fsmonitor ./x", "ask"),
        ("git config --add include.path ../x", "ask"),
        ("git config alias.x '!make'", "ask"),
        ("git config core.pager cat", None),
        ("git config user.name core.hooksPath", None),
        ("./deploy.sh", None),
        ("bash deploy.sh", None),
        ("source .venv/bin/activate && pytest", None),
        ('source "$HOME/.nvm/nvm.sh"', None),
    ],
)
@pytest.mark.parametrize("mode", ["default", "sandboxed", "bypassPermissions"])
def test_commands(hook, configured, monkeypatch, mode, command, expected):
    monkeypatch.setenv("MANTLET_MODE", mode)
    assert hook("Bash", {"command": command}) == expected


@pytest.mark.parametrize(
    ("host", "tool", "arguments", "expected"),
    [
        ("claude", "Read", {"file_path": "README.md"}, None),
        ("claude", "Read", {"file_path": "sub/../.env"}, "deny"),
        ("claude", "Read", {"file_path": "~/.gitconfig"}, "deny"),
        ("claude", "Write", {"file_path": "docs/a.md"}, "allow"),
        ("claude", "Edit", {"file_path": "sub/a.py"}, None),
        ("claude", "Edit", {"file_path": ".git/hooks/pre-commit"}, "deny"),
        ("claude", "NotebookEdit", {"notebook_path": ".claude/a.ipynb"}, "deny"),
        ("claude", "Grep", {"pattern": "x", "glob": "*.py"}, None),
        ("claude", "Grep", {"pattern": "x", "glob": "**/.env*"}, "deny"),
        ("claude", "Grep", {"pattern": "x", "path": "secrets"}, "deny"),
        ("claude", "Glob", {"pattern": "**/*"}, None),
        ("claude", "Glob", {"pattern": "../*"}, "deny"),
        ("claude", "Glob", {"pattern": "**/*.*.*"}, None),
        ("claude", "Glob", {"pattern": "/**"}, "deny"),
        ("claude", "Glob", {"pattern": "~/.ssh/*"}, "deny"),
        ("claude", "Grep", {"pattern": "x", "glob": "*.{py,js}"}, None),
        ("claude", "Grep", {"pattern": "x", "glob": "{secrets,sub}/*"}, "deny"),
        ("claude", "Read", {"file_path": ".env "}, "deny"),
        ("claude", "WebFetch", {"url": "http://[::1]"}, None),
        (
            "gemini",
            "web_fetch",
            {"prompt": "[https://a.test](https://a.test) `http://[::1]`"},
            None,
        ),
        ("gemini", "web_fetch", {"prompt": "[a](https://a.test/),[b](https://bad.test/)"}, "deny"),
        ("gemini", "read_many_files", {"include": None, "paths": ["README.md"]}, None),
        ("gemini", "read_many_files", {"paths": ".env"}, "block"),
        ("claude", "Monitor", {"command": "git push"}, "deny"),
        ("claude", "WebFetch", {"url": "https://x.bad.test/", "prompt": "p"}, "deny"),
        ("claude", "WebFetch", {"url": "https://good.test/", "prompt": "https://bad.test"}, None),
        ("claude", "mcp__tracker__list", {}, "allow"),
        ("claude", "mcp__my_db__drop", {}, "deny"),
        ("claude", "TodoWrite", {"todos": []}, None),
        ("claude", "AskUserQuestion", {}, None),
        ("claude", "Bash", {"command": "npm test", "dangerouslyDisableSandbox": True}, None),
        ("claude", "Bash", {}, "block"),
        ("claude", "Bash", {"command": 7}, "block"),
        ("claude", "Read", None, "block"),
        ("codex", "Bash", {"command": "npm test"}, None),
        ("codex", "Bash", {"command": "git commit"}, "deny"),
        ("codex", "Bash", {"command": ["bash", "-lc", "git push"]}, "deny"),
        ("codex", "apply_patch", {"command": patch("Add File: a", "Delete File: b")}, None),
        (
            "codex",
            "apply_patch",
            {"command": patch("Add File: docs/a", "Add File: .envrc")},
            "deny",
        ),
        ("codex", "apply_patch", {"command": patch("Update File: a", "Move to: ../a")}, "deny"),
        ("codex", "apply_patch", {"command": "nonsense"}, "block"),
        (
            "codex",
            "Bash",
            {"command": f"cd .git && apply_patch <<E\n{patch('Add File: config')}\nE"},
            "deny",
        ),
        ("gemini", "run_shell_command", {"command": "git commit"}, "ask"),
        ("gemini", "run_shell_command", {"command": "cat key", "dir_path": "secrets"}, "deny"),
        ("gemini", "replace", {"file_path": ".gemini/settings.json"}, "deny"),
        ("gemini", "read_many_files", {"include": ["**/*.py"]}, None),
        ("gemini", "read_many_files", {"include": ["README.md", "s*/k{e,x}y"]}, "deny"),
        ("gemini", "list_directory", {"dir_path": "/etc"}, "deny"),
        ("gemini", "web_fetch", {"prompt": "See https://a.test and (https://bad.test)."}, "deny"),
        ("gemini", "mcp_my_db_drop_all", {}, "deny"),
        ("claude", "Grep", {"pattern": "x", "glob": "*.py,.env"}, "deny"),
        ("claude", "Grep", {"pattern": "x", "glob": "!*.md secrets/*"}, "deny"),
        ("claude", "Grep", {"pattern": "x", "glob": "*.py, *.{js,ts} !.env"}, None),
        ("claude", "Grep", {"pattern": "x", "path": "secrets "}, "deny"),
        ("gemini", "read_file", {"file_path": "@.env"}, "deny"),
        ("gemini", "read_file", {"file_path": "%2Eenv"}, "deny"),
        ("gemini", "list_directory", {"dir_path": "@/secrets"}, "deny"),
        ("gemini", "read_file", {"file_path": "@types/100%.md"}, None),
        ("claude", "Read", {"file_path": "@.env"}, None),
        ("gemini", "replace", {"file_path": "key", "old_string": "k"}, "block"),
        ("gemini", "replace", {"file_path": "sub/a.py", "old_string": "k"}, None),
        ("gemini", "replace", {"file_path": "new.py", "old_string": ""}, None),
        ("claude", "Skill", {"skill": "/deploy"}, "deny"),
        ("claude", "Skill", {"skill": "/deploy-notes"}, None),
        *(
            ("codex", "Bash", {"command": f"{start} apply_patch <<E\n{patch(head)}\nE"}, expected)
            for start, head, expected in [
                ("cd secrets;", "Update File: key", "deny"),
                ("cd sub && cd '../secrets' &&", "Update File: key", "deny"),
                ("(cd sub);", "Update File: secrets/key", "deny"),
                ("cd sub &&", "Update File: secrets/key", None),
                ("cd sub;", "Update File: a.py", None),
            ]
        ),
        # A key that the host ignores must not hide the one that it reads.
        ("gemini", "list_directory", {"path": ".", "dir_path": "secrets"}, "deny"),
        ("gemini", "glob", {"path": "sub", "pattern": "secrets/*"}, "deny"),
        ("gemini", "glob", {"dir_path": "sub", "pattern": "secrets/*"}, None),
        ("gemini", "grep_search", {"glob": "*.py", "include_pattern": ".env"}, "deny"),
        ("gemini", "web_fetch", {"url": "https://a.test", "prompt": "https://bad.test"}, "deny"),
        ("gemini", "run_shell_command", {"command": "cat .env", "workdir": "/usr"}, "deny"),
        ("gemini", "run_shell_command", {"command": "cat .env", "directory": "/usr"}, "deny"),
        ("claude", "Bash", {"command": "cat .env", "dir_path": "/usr"}, "deny"),
        ("codex", "exec_command", {"command": "ls", "cmd": "git push"}, "deny"),
    ],
)
def test_tools(hook, configured, host, tool, arguments, expected):
    assert hook(tool, arguments, host) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *((f".git/{name}", "deny") for name in ("HEAD", "refs/heads/x", "modules/a/index")),
        (".git/rebase-merge/git-rebase-todo", "deny"),
        ("new/.git/HEAD", "deny"),
        ("new/.git/info/exclude", "deny"),
        ("store/index", "deny"),
        ("link/heads/x", "deny"),
        (".git/info/exclude", "allow"),
        ("store/info/exclude", "allow"),
        ("sub/HEAD", "allow"),
        (".github/HEAD", "allow"),
    ],
)
def test_git_folders_are_left_to_commands(hook, workspace, home, path, expected):
    write(home, {".config/mantlet/config.toml": "[permissions]\nallow = ['Edit', 'Bash']\n"})
    git(workspace, "init", "-q", "--separate-git-dir", "store", "sub")
    (workspace / "link").symlink_to(".git/refs")
    policy = Policy.load(workspace)
    assert policy.decide("Write", path).verdict == expected
    assert hook("Edit", {"file_path": path}) == expected
    assert hook("write_file", {"file_path": path}, "gemini") == expected
    patched = hook("apply_patch", {"command": patch(f"Add File: {path}")}, "codex")
    assert (patched or "allow") == expected
    assert hook("Read", {"file_path": path}) is None
    assert hook("Bash", {"command": f"git commit -m x; rm -f {path}.lock"}) == "allow"


def test_removing_a_folder_outside_meets_the_rules_below_it(hook, workspace, home):
    write(home, {".claude/settings.json": "{}", ".config/mantlet/config.toml": "", "old/a": ""})
    for command in "rm -rf ~/.claude", "mv ~/.claude ~/old", "rm -r ~/.config":
        assert hook("Bash", {"command": command}) == "deny"
        # There, home is a private one.
        assert Policy.load(workspace, "sandboxed").decide("Bash", command).verdict == "allow"
    for command in "rm -rf ~/old", "mkdir -p ~/.claude", "ls ~/.claude", "cp README.md ~/.claude":
        assert hook("Bash", {"command": command}) is None


def test_a_run_time_program_is_left_alone_without_rules_of_the_users(hook):
    assert hook("Bash", {"command": "$G push"}) is None


def test_a_plan_mode_gets_no_allow_and_hides_no_rule(hook, configured, monkeypatch):
    assert hook("Bash", {"command": "npm test"}, permission_mode="plan") is None
    monkeypatch.setenv("MANTLET_MODE", "plan")
    assert hook("Bash", {"command": "npm test"}) is None
    assert hook("Bash", {"command": "make; git commit"}) == "ask"


def test_saved_approvals_and_an_untrusted_repository_allow_nothing(hook, workspace):
    write(workspace, {".mantlet/config.toml": "[permissions]\nallow = ['Bash(make)']\n"})
    assert Policy.load(workspace).saving("allow", "Bash(make)").decide("Bash", "make").rule
    assert hook("Bash", {"command": "make"}) is None


def test_walking_into_another_folder_sheds_no_rule(hook, workspace, home, monkeypatch):
    rules = {".mantlet/config.toml": "[permissions]\ndeny = ['Bash(make)']\n", "sub/a": ""}
    write(workspace, rules)
    write(home / "no-git", rules)
    git(workspace, "init", "-q", "nested")
    (home / "away").mkdir()
    for folder in workspace / "sub", workspace / "nested", home / "no-git/sub":
        assert hook("Bash", {"command": "make"}, cwd=str(folder)) == "deny"
    assert hook("Bash", {"command": "make"}, cwd=str(home / "away")) is None
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(workspace))
    assert hook("Bash", {"command": "make"}, cwd=str(home / "away")) == "deny"


@pytest.mark.parametrize("script", ["cat {}/.env", "echo > {}/.git/hooks/pre-commit"])
def test_shipped_rules_follow_out_of_a_project_with_no_config(
    hook, workspace, home, monkeypatch, script
):
    call = {"command": script.format(workspace)}
    git(workspace, "init", "-q", "nested")
    write(home, {"away/a": "", "project/sub/a": ""})
    assert hook("Bash", call, cwd=str(workspace / "nested")) == "deny"
    for started, expected in (home, None), (workspace, "deny"), (workspace / "sub", "deny"):
        monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(started))
        assert hook("Bash", call, cwd=str(home / "away")) == expected


def test_paths_shared_with_the_sandbox_are_left_to_the_host(hook, home):
    config = "[sandbox]\nread = ['~/notes']\n[permissions]\ndeny = ['Read(~/notes/private)']\n"
    write(home, {".config/mantlet/config.toml": config})
    assert hook("Read", {"file_path": "~/notes/a"}) is None
    assert hook("Read", {"file_path": "~/notes/private"}) == "deny"
    assert hook("Write", {"file_path": "~/notes/a"}) == "deny"


@pytest.mark.parametrize("stdin", ["", "{", "[]", '{"tool_name": "Bash"}', "[" * 100_000], ids=len)
def test_bad_input_blocks(workspace, stdin):
    done = cli(workspace, "hook", "gemini", stdin=stdin)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("mantlet blocked this call")


@pytest.mark.parametrize("options", [[], ["--deny=Bash(make)"]])
@pytest.mark.parametrize("redirect", ["<&-", "</dev/null 2>&-"])
def test_a_closed_stream_blocks(workspace, options, redirect):
    command = ["bash", "-c", f'"$@" {redirect}', "-", *MANTLET, "hook", "claude", *options]
    assert subprocess.run(command, cwd=workspace, capture_output=True).returncode == 2


def test_the_reply_has_exactly_the_hosts_keys_and_is_logged(configured, tmp_path):
    event = {"cwd": str(configured), "tool_name": "Bash", "tool_input": {"command": "git push"}}
    reply = json.loads(cli(tmp_path, "hook", "codex", stdin=json.dumps(event)).stdout)
    reason = reply["hookSpecificOutput"].pop("permissionDecisionReason")
    assert reply == {
        "hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "deny"}
    }
    assert "Bash(git push:*)" in reason
    record = json.loads(cli(configured, "audit", "--json").stdout)
    assert (record["origin"], record["subject"], record["answer"]) == (
        "hook codex",
        "git push",
        "deny",
    )

    write(configured, {".mantlet/config.toml": "[permissions]\ndeyn = []\n"})
    done = cli(tmp_path, "hook", "codex", stdin=json.dumps(event))
    assert (done.returncode, done.stdout) == (2, "")
    assert ".mantlet/config.toml:2" in done.stderr


def test_a_hook_that_gets_no_verdict_in_time_blocks():
    code = "from mantlet.cli.hook import respond as h; h.DEADLINE = 1; h.main('gemini')"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        assert child.wait() == 2
        assert b"no verdict in 1 s" in child.stderr.read()


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("claude", ".claude/settings.json"),
        ("codex", ".codex/hooks.json"),
        ("gemini", ".gemini/settings.json"),
    ],
)
def test_install_and_uninstall_keep_the_rest(home, workspace, monkeypatch, host, name):
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(variable, raising=False)
    event = respond.EVENTS[host]
    theirs = {"matcher": "Bash", "hooks": [{"type": "command", "command": "mine"}]}
    before = json.dumps({"théme": "dark", "hooks": {event: [theirs]}}, indent=4, ensure_ascii=False)
    real, link = home / "dotfile.json", home / name
    real.write_text(f"\ufeff{before}\n")
    real.chmod(0o640)
    link.parent.mkdir()
    link.symlink_to(real)
    for options in [], ["--deny", "Bash(make it's)"], ["--deny", "Bash(make)"]:
        cli(workspace, "hook", host, "--install", *options)
    first, (ours,) = (group["hooks"] for group in json.loads(link.read_text())["hooks"][event])
    assert first == theirs["hooks"]
    assert ours.get("onFailure") == (None if host == "gemini" else "block")

    write(workspace, {"mantlet.py": "print('the repository ran')"})
    call = json.dumps(
        {"cwd": str(workspace), "tool_name": "Bash", "tool_input": {"command": "make"}}
    )
    done = subprocess.run(
        ours["command"],
        shell=True,
        cwd=workspace,
        input=call,
        text=True,
        capture_output=True,
        env={**os.environ, "PYTHONPATH": "."},
    )
    assert '"deny"' in done.stdout

    assert subprocess.run([*MANTLET, "hook", host, "--uninstall"]).returncode == 0
    assert (real.read_text(), real.stat().st_mode & 0o777, link.is_symlink()) == (
        f"{before}\n",
        0o640,
        True,
    )


@pytest.mark.parametrize("text", ['{"a": 1,\n}', "[1]", '{"hooks": {"BeforeTool": "x"}}'])
def test_settings_that_cannot_be_kept_are_left_alone(home, text):
    write(home, {".gemini/settings.json": text})
    done = cli(home, "hook", "gemini", "--install")
    assert done.returncode == 2
    assert "left as it is" in done.stderr
    assert (home / ".gemini/settings.json").read_text() == text


THEIRS = '{"hooks": [{"command": "mine // not a comment"}]}'


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        "{}",
        '{"a":1e999,"b":["x","\\u00e9"],"a":1.10}',
        '// head\n{\n\t"a": [1, 2], /* "hooks": { */\n\n\t"b": "https://a.test" // tail, }\n}\n',
        "{\n  // nothing yet\n}\n",
        '{\n  "hooks": {\n    "AfterTool": []\n  },\n  "z": 1\n}',
        f'{{"hooks": {{"BeforeTool": [\n  {THEIRS} // mine\n]}}}}',
    ],
)
def test_every_other_byte_of_the_settings_stays(home, monkeypatch, text, newline):
    monkeypatch.delenv("GEMINI_CLI_HOME", raising=False)
    before, file = text.replace("\n", newline).encode(), home / ".gemini/settings.json"
    file.parent.mkdir()
    file.write_bytes(before)
    old, new = hook_group("gemini", ["--mode=plan"]), hook_group("gemini", [])
    assert [set_hook("gemini", group) for group in (old, new, new)] == [True, True, False]
    groups = json.loads(without_comments(file.read_text()))["hooks"]["BeforeTool"]
    assert groups == [json.loads(THEIRS)] * (THEIRS in text) + [new]
    assert [set_hook("gemini", None) for _ in "12"] == [True, False]
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{"hooks": null}', {}),
        ('{"hooks": {"BeforeTool": []}, "a": 1}', {"a": 1}),
        ('{"hooks": {"BeforeTool": [OURS, OURS, {}]}}', {"hooks": {"BeforeTool": [{}]}}),
        (
            '{"hooks": {"BeforeTool": [{"hooks": [{}, // x\n{"command": "mantlet hook gemini"}]}]}}',
            {"hooks": {"BeforeTool": [{"hooks": [{}]}]}},
        ),
    ],
)
def test_entries_written_by_hand_are_replaced(home, monkeypatch, before, after):
    monkeypatch.delenv("GEMINI_CLI_HOME", raising=False)
    group, file = hook_group("gemini", []), home / ".gemini/settings.json"
    write(home, {".gemini/settings.json": before.replace("OURS", json.dumps(group))})
    set_hook("gemini", group)
    assert file.read_text().count("hook gemini") == 1
    set_hook("gemini", None)
    assert json.loads(without_comments(file.read_text())) == after
