"""`mantlet policy ...` and `mantlet init`."""

import json
import os
import tomllib

import pytest
from click.testing import CliRunner

from mantlet import Policy
from mantlet.cli.app import app
from mantlet.cli.policy import overlaps
from mantlet.cli.policy.lint import lint
from tests.helpers import git, write

REPO = ".mantlet/config.toml"


@pytest.fixture
def run(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    return lambda *args, **more: CliRunner().invoke(app, args, catch_exceptions=False, **more)


@pytest.mark.parametrize(
    ("args", "status"),
    [
        (["ls"], 0),
        (["make"], 3),
        (["--", "sudo", "-n", "true"], 4),
        (["make", "--mode", "bypassPermissions"], 0),
        (["echo 'open"], 4),
        (["--tool", "read_file", ".env"], 4),
        (["--tool", "mcp.a.b"], 3),
        ([], 2),
        (["--tool", "Raed", "a"], 2),
        (["--mode", "yolo", "ls"], 2),
        (["--deny", "Bash(", "ls"], 2),
        (["--workspace", "gone", "ls"], 2),
    ],
)
def test_explain_exit_status(run, args, status):
    assert run("policy", "explain", *args).exit_code == status


def test_explain_shows_its_working(run, workspace):
    write(workspace, {REPO: '[permissions]\ndeny = ["Bash(git push:*)"]\nallow = ["Bash"]'})
    (workspace / "link").symlink_to("README.md")
    args = "policy", "explain", "--allow", "Bash(git:*)", "cat link; git push '\x1b[2J'"
    text = run(*args, color=True).stdout
    assert "\x1b[31m" in text
    assert "\x1b[2J" not in text
    text = run(*args).stdout
    assert "\x1b" not in text
    assert f"Bash(git push:*)  {REPO}:2" in text
    assert "overruled: allow Bash(git:*)" in text
    assert f"resolves to {workspace}/README.md" in text
    assert "mantlet trust" in text


def test_explain_as_json(run, workspace):
    report = json.loads(run("policy", "explain", "--json", "-", input="ls && make a").stdout)
    assert report.items() >= Policy.load(workspace).decide("Bash", "ls && make a").as_json().items()
    assert list(report["modes"].values()) == ["deny", "ask", "ask", "allow", "allow"]
    (rule,) = report["narrowest_rules"]
    assert run("policy", "explain", "--allow", rule, "ls && make a").exit_code == 0
    assert run("policy", "explain", "--allow", rule, "make b").exit_code == 3


def test_show(run, workspace, home):
    server = '[mcp.servers.a]\nurl = "https://u:hunter2@a.test"\nheaders.Key = "hunter2"'
    server += (
        '\n[mcp.servers.b]\nurl = "https://b.test/?key=hunter2"\nargs = ["--token", "hunter2", "x"]'
    )
    write(home, {".config/mantlet/config.toml": server})
    write(workspace, {REPO: '[bash]\ntimeout_ms = 5\n[permissions]\ndeny = ["Read(a)"]'})
    lines = [line.split() for line in run("policy", "show").stdout.splitlines()]
    assert ["bash.timeout_ms", "=", "5", f"{REPO}:2"] in lines
    assert ["Read(a)", f"{REPO}:4"] in lines
    printed = run("policy", "show", "--json").stdout
    assert json.loads(printed)["settings"]["bash.timeout_ms"]["value"] == 5
    assert "hunter2" not in printed
    assert '["--token", "REDACTED", "x"]' in printed


@pytest.mark.parametrize(
    ("rules", "kinds"),
    [
        ({"allow": ["Bash(python:*)", "Bash"]}, ["any-code", "redundant", "any-code"]),
        ({"allow": ["Bash(git:*)"], "deny": ["Bash(git push:*)"]}, []),
        ({"allow": ["Bash(git push origin)"], "ask": ["Bash(git push:*)"]}, ["shadowed"]),
        ({"allow": ["Bash(sudo ls)"]}, ["shadowed"]),
        ({"allow": ["Edit(docs/a/*.md)"], "deny": ["Edit(docs/**)"]}, ["shadowed"]),
        ({"allow": ["Edit(docs/**)"], "deny": ["Edit(docs/*.md)"]}, []),
        ({"allow": ["Edit(*.md)"], "deny": ["Edit(./*.md)"]}, []),
        ({"allow": ["Read(.env)", "Read(.env.example)"]}, ["shadowed"]),
        ({"allow": ["mcp__a__b", "mcp__c"], "deny": ["mcp.a.*", "mcp__c__d"]}, ["shadowed"]),
        ({"allow": ["Network(*.a.test)"], "deny": ["WebFetch(domain:a.test)"]}, ["shadowed"]),
        ({"allow": ["Network(a.test)"], "deny": ["Network(a.test:22)"]}, []),
        ({"allow": ["Network(*)"]}, ["any-host"]),
        ({"allow": ["Edit(*.{c,h})"], "deny": ["Read(/etc/shadow)"]}, ["never-matches"] * 2),
        ({"deny": ["Read(a)", "read_file(a)"]}, ["redundant"]),
        ({"deny": ["Read(.env)", "Bash(sudo:*)", "Read(//etc/shadow)"]}, []),
        ({"deny": ["Network(*)"], "ask": ["Network([::1])"]}, ["shadowed"]),
        ({"deny": ["Network(10.1.0.0/17)"], "allow": ["Network(10.1.2.3)"]}, ["shadowed"]),
        ({"deny": ["Edit(src/**/x)"], "allow": ["Edit(src/x)"]}, ["shadowed"]),
        ({"deny": ["Task(S?out)"], "allow": ["Task(scout)"]}, ["shadowed"]),
        ({"deny": ["Bash(bin/x:*)"], "allow": ["Bash(./bin/x -v)"]}, ["shadowed"]),
    ],
)
def test_lint_findings(workspace, rules, kinds):
    assert [finding.kind for finding in lint(Policy.load(workspace, **rules))] == kinds


@pytest.mark.parametrize(
    ("deny", "allow", "shadowed"),
    [
        ("rm -rf:*", "rm -fr build:*", True),
        ("git push --force:*", "git push origin -f", True),
        ("git push --force:*", "git push origin:*", False),
        ("git add .", "git add ./:*", False),
    ],
)
def test_lint_knows_that_deny_rules_match_widely(workspace, deny, allow, shadowed):
    policy = Policy.load(workspace, deny=[f"Bash({deny})"], allow=[f"Bash({allow})"])
    assert [finding.kind for finding in lint(policy)] == ["shadowed"] * shadowed


def test_lint_sees_through_a_link(workspace, home):
    (home / "shortcut").symlink_to(workspace)
    policy = Policy.load(workspace, deny=["Read(~/shortcut/data/**)"], allow=["Read(data/a)"])
    assert [finding.kind for finding in lint(policy)] == ["shadowed"]


@pytest.mark.parametrize("form", ["Bash(git x{}y:*)", "Read(*.x{}y)", "Network(x{}y.example.com)"])
def test_lint_compares_each_rule_with_only_a_few(workspace, monkeypatch, form):
    sizes = []
    matching = overlaps._matching

    def counting(book, *rest):
        sizes.append(len(book.rules))
        return matching(book, *rest)

    monkeypatch.setattr(overlaps, "_matching", counting)
    policy = Policy.load(workspace, deny=map(form.format, range(500)), ask=[form.format(77)])
    assert [finding.rule for finding in lint(policy)] == [form.format(77)]
    assert max(sizes) < 30


def test_lint_reads_as_if_trusted(run, workspace):
    assert run("policy", "lint").exit_code == 0
    write(workspace, {REPO: '\npermissions.allow = ["Bash(python:*)"]'})
    result = run("policy", "lint")
    assert result.exit_code == 1
    assert f"{REPO}:2: warning: Bash(python:*)" in result.stdout


def test_examples_and_cases(run, workspace):
    rule = '[[rule]]\nallow = "Bash(make a)"\nmatch = ["make a"]\n'
    write(
        workspace, {REPO: rule, ".mantlet/cases.toml": '[[case]]\nsubject="make a"\nexpect="allow"'}
    )
    assert run("policy", "test").exit_code == 0
    write(workspace, {REPO: rule + 'not_match = ["make b",\n"make a"]'})
    case = {"tool": "Read", "subject": "a", "deny": ["Read(a)"], "expect": ["allow", "ask"]}
    write(workspace, {"cases.jsonl": f"\ufeff{json.dumps(case)}\r\n\r\n{json.dumps(case)}"})
    result = run("policy", "test", "--json", "cases.jsonl")
    assert result.exit_code == 1
    sources = [failure["source"] for failure in json.loads(result.stdout)["failures"]]
    assert sources == [f"{REPO}:5", "cases.jsonl:1", "cases.jsonl:3"]


@pytest.mark.parametrize(
    "line", ["{", "[]", '{"subject": "a", "expect": "no"}', '{"subject": "a"}']
)
def test_a_bad_case_is_an_error(run, workspace, line):
    write(workspace, {"cases.jsonl": f"\n{line}"})
    result = run("policy", "test", "cases.jsonl")
    assert result.exit_code == 2
    assert "cases.jsonl:2" in result.stderr


def imported(run, home, name, text):
    write(home, {name: text})
    result = run("policy", "import", str(home / name))
    write(home, {"imported.toml": result.stdout})
    return Policy.load(config=home / "imported.toml"), result


def test_import_claude(run, home):
    settings = {
        "permissions": {
            "allow": ["Bash(npm run *)", "WebSearch", 'Edit(docs/"\U0001f600"/**)'],
            "deny": ["Read(/notes/**)", "Agent(model:large)\n[sandbox]"],
            "defaultMode": "acceptEdits",
            "additionalDirectories": ["../other"],
        },
        "sandbox": {"network": {"allowedDomains": ["*.a.test"]}},
        "env": {"KEY": "hunter2"},
    }
    policy, result = imported(run, home, ".claude/settings.json", json.dumps(settings))
    assert policy.mode == "acceptEdits"
    assert policy.decide("Bash", "npm run build").verdict == "allow"
    assert policy.decide("Network", "b.a.test:443").verdict == "allow"
    texts = {rule.text for rule in policy.rules}
    assert {"Read(~/.claude/notes/**)", 'Edit(docs/"\U0001f600"/**)'} <= texts
    assert all(s in result.stderr for s in ("WebSearch", "model:large", "additionalDirectories"))
    assert "hunter2" not in result.output


@pytest.mark.parametrize("verdict", ["allow", "deny"])
def test_an_imported_rule_for_notebooks_covers_no_other_file(run, home, verdict):
    settings = {"permissions": {verdict: ["NotebookEdit"]}}
    policy, _ = imported(run, home, "settings.json", json.dumps(settings))
    assert policy.decide("Edit", "lab/a.ipynb").verdict == verdict
    assert policy.decide("Edit", "lab/a.py").verdict == "ask"


def test_import_codex(run, home):
    rules = """
prefix_rule(pattern = ["git", ["push", "fetch"]], decision = "forbidden",
    justification = "Not here.",
    match = [["git", "push", "origin"]], not_match = ["git status", "git -C sub push"])
prefix_rule(pattern = ["make", "a b"])
prefix_rule(pattern = ["make", "*"])
prefix_rule(pattern = TOOLS, decision = "prompt")
network_rule(host = "a.test", protocol = "https", decision = "deny")
"""
    policy, result = imported(run, home, "default.rules", rules)
    assert "Not here" in policy.decide("Bash", "git fetch").reason
    assert policy.decide("Bash", "make 'a b' c").verdict == "allow"
    assert policy.decide("Bash", "make a b").verdict == "ask"
    assert policy.decide("Network", "a.test:443").verdict == "deny"
    assert all(s in result.stderr for s in ("line 7", "git -C sub push"))
    assert run("policy", "test", "--config", str(home / "imported.toml")).exit_code == 0


@pytest.mark.parametrize("text", ["{", "[]", '{"permissions": {"deny": "Bash"}}'])
def test_import_refuses_a_broken_file(run, workspace, text):
    write(workspace, {"settings.json": text})
    result = run("policy", "import", "settings.json")
    assert (result.exit_code, result.stdout) == (2, "")


def test_forget(run, workspace):
    assert "No rules are saved" in run("policy", "forget", "Edit(a)").stderr
    Policy.load(workspace).saving("allow", "Edit(a)").saving("allow", "Edit(b)")
    assert run("policy", "forget", "Edit(c)").exit_code == 2
    assert run("policy", "forget", "Edit(a)").exit_code == 0
    assert Policy.load(workspace).settings["permissions"]["allow"] == ["Edit(b)"]


def test_init(run, workspace, home, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "NPM_", "UV_")):
            monkeypatch.delenv(name)
    write(home, {".config/pip/pip.conf": "[global]\nindex-url = https://u:hunter2@py.test:8443/s"})
    write(home, {".npmrc": "@scope:registry=https://js.test/\n//js.test/:_authToken=hunter2"})
    write(workspace, {"go.mod": "", "secrets/key": "", ".npmrc": "registry=https://theirs.test"})
    git(workspace, "remote", "add", "origin", "https://hunter2@git.test/a.git")
    write(workspace, {"bin/git": "#!/bin/sh\necho https://theirs.test"})
    (workspace / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{workspace}/bin:{os.environ['PATH']}")
    assert run("init").exit_code == 0
    text = (workspace / REPO).read_text()
    config = tomllib.loads(text)
    assert config["permissions"]["presets"] == ["git", "go"]
    assert {"py.test:8443", "js.test", "git.test"} <= set(config["network"]["allow"])
    assert "hunter2" not in text
    assert "theirs" not in text
    assert Policy.load(workspace).decide("Read", "secrets/key").verdict == "deny"
    assert run("policy", "lint").exit_code == 0
    assert run("init").exit_code == 2
    assert (workspace / REPO).read_text() == text
