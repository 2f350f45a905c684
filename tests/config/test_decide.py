"""Decisions on every tool but Bash, and the policies that derive from one."""

import json

import pytest

from mantlet import ConfigError, Policy, advice
from mantlet.policy.config import stored
from mantlet.policy.config.stored import stored_path
from mantlet.policy.modes import Mode
from tests.helpers import write


@pytest.fixture
def project(workspace, home):
    write(workspace, dict.fromkeys(["src/app.py", ".env", "docs/a.md", "secrets/key"], ""))
    (home / "outside").mkdir()
    (workspace / "link-env").symlink_to(".env")
    (workspace / "link-out").symlink_to(home / "outside")
    (workspace / "docs/code").symlink_to("../src")
    (workspace / "loop").symlink_to("loop")
    return workspace


@pytest.mark.parametrize(
    ("tool", "subject", "verdicts"),
    [
        ("Read", "src/app.py", "allow allow allow allow allow"),
        ("Grep", ".", "allow allow allow allow allow"),
        ("Task", "scout", "allow allow allow allow allow"),
        ("MemorySearch", "x", "allow allow allow allow allow"),
        ("Write", "src/new.py", "deny ask allow allow allow"),
        ("MemorySave", "x", "deny ask allow allow allow"),
        ("Bash", "make", "deny ask ask allow allow"),
        ("WebFetch", "https://example.com", "ask ask ask ask allow"),
        ("Network", "example.com:443", "ask ask ask ask allow"),
        ("mcp__a__b", "", "ask ask ask ask allow"),
        ("Read", "../outside/a", "deny deny deny deny deny"),
        ("Read", "link-env", "deny deny deny deny deny"),
        ("Write", ".env", "deny deny deny deny deny"),
        ("Write", "link-out/new", "deny deny deny deny deny"),
        ("Read", "link-out/../project2/a", "deny deny deny deny deny"),
        ("Read", "~/.gitconfig", "deny deny deny deny deny"),
        ("Read", "a\0b", "deny deny deny deny deny"),
        ("Read", "\ud800", "deny deny deny deny deny"),
        ("Read", "loop/../link-out/a", "deny deny deny deny deny"),
        ("Teleport", "", "deny deny deny deny deny"),
    ],
)
def test_modes(project, tool, subject, verdicts):
    policy = Policy.load(project)
    assert [policy.with_mode(m).decide(tool, subject).verdict for m in Mode] == verdicts.split()


@pytest.mark.parametrize(
    ("rules", "tool", "subject", "verdict"),
    [
        ({"allow": "Edit(docs/**)"}, "write_file", "docs/new/b.md", "allow"),
        ({"allow": "Edit(docs/**)"}, "Edit", "docs/code/app.py", "ask"),
        ({"allow": "Edit(docs/**)", "mode": "plan"}, "Edit", "docs/a.md", "deny"),
        ({"ask": "Edit(docs/**)", "mode": "plan"}, "Edit", "docs/a.md", "deny"),
        ({"allow": "Read(//**)"}, "Read", "../outside/a", "deny"),
        ({"allow": "Edit"}, "Write", ".git/hooks/pre-commit", "deny"),
        ({"deny": "Read(docs/**)"}, "Read", "docs/code/app.py", "deny"),
        ({"deny": "Read(src/**)"}, "Read", "docs/code/app.py", "deny"),
        ({"deny": "Read(secrets/**)"}, "List", "secrets", "deny"),
        ({"deny": "Grep"}, "Grep", ".", "deny"),
        ({"deny": "Grep"}, "Read", "README.md", "allow"),
        ({"deny": "Read"}, "Glob", ".", "deny"),
        ({"deny": "*"}, "TodoWrite", "", "deny"),
        ({"deny": "*"}, "Bash", "ls", "deny"),
        ({"deny": "Task(Scout)"}, "Task", "scout", "deny"),
        ({"deny": "Task(scout)"}, "Task", "patch", "allow"),
        ({"allow": "mcp__a"}, "mcp.a.b", "", "allow"),
        ({"allow": "mcp__a__*"}, "mcp__a2__b", "", "ask"),
        ({"allow": "mcp__a__get_*"}, "mcp__a__set_b", "", "ask"),
        ({"allow": "mcp__a", "deny": "mcp__*"}, "mcp__a__b", "", "deny"),
        ({"allow": "Network(a.test)"}, "WebFetch", "https://a.test", "ask"),
        ({"allow": "WebFetch(domain:a.test)"}, "Network", "a.test:443", "ask"),
        ({"deny": "WebFetch(domain:a.test)"}, "Network", "b.a.test:443", "deny"),
        ({"deny": "WebFetch"}, "Network", "a.test:443", "ask"),
        ({"deny": "Network(a.test)"}, "WebFetch", "https://a.test", "deny"),
        ({"allow": "Network(a.test:8080)"}, "Network", "a.test:8080", "allow"),
        ({"allow": "Network(a.test:8080)"}, "Network", "a.test:22", "ask"),
        ({"allow": "Network(10.0.0.0/8)"}, "Network", "10.1.2.3:80", "allow"),
        ({"allow": "Network(10.0.0.0/8)"}, "Network", "a.test:80", "ask"),
        ({"allow": "Network([::1]:80)"}, "Network", "[0::1]:80", "allow"),
    ],
)
def test_rules(project, rules, tool, subject, verdict):
    assert Policy.load(project, **rules).decide(tool, subject).verdict == verdict


@pytest.mark.parametrize(
    ("domain", "url", "allowed", "denied"),
    [
        ("a.test", "HTTPS://A.Test./x", True, True),
        ("a.test", "https://www.a.test:8443", True, True),
        ("a.test", "https://b.a.test", False, True),
        ("a.test", "https://ba.test", False, False),
        ("a.test", "https://a.test@b.test", False, False),
        ("a.test", "https://b.test#@a.test", False, False),
        ("a.test", "https://b.test\\@a.test", False, True),
        ("a.test", "https://%61.test", False, True),
        ("a.test", "file://a.test/x", False, True),
        ("a.test", "https://\uff41\u3002test", True, True),
        ("*.a.test", "https://c.b.a.test", True, True),
        ("*.a.test", "https://a.test", False, False),
        ("bücher.test", "https://xn--bcher-kva.test", True, True),
        ("fass.test", "https://faß.test", False, False),
        ("192.0.2.1", "http://0xc0.0.513", True, True),
        ("192.0.2.1", "http://[::ffff:192.0.2.1]", True, True),
    ],
)
def test_domains(workspace, domain, url, allowed, denied):
    rule = f"WebFetch(domain:{domain})"
    allowing = Policy.load(workspace, allow=[rule]).decide("WebFetch", url)
    denying = Policy.load(workspace, allow=["WebFetch"], deny=[rule]).decide("WebFetch", url)
    assert (allowing.verdict == "allow", denying.verdict == "deny") == (allowed, denied)


def test_rules_hold_when_the_workspace_is_named_through_a_link(project, home):
    (home / "alias").symlink_to(project)
    policy = Policy.load(home / "alias", allow=["Edit(src/**)"], deny=["Read(docs/**)"])
    assert policy.decide("Edit", home / "alias/src/app.py").verdict == "allow"
    assert policy.decide("Read", home / "alias/docs/code/app.py").verdict == "deny"


def test_the_order_of_rules_does_not_change_which_is_cited(project):
    rules = ["Read(src)", "Read(src/*.py)"]
    policies = [Policy.load(project, deny=order) for order in (rules, rules[::-1])]
    assert {policy.decide("Read", "src/app.py").rule for policy in policies} == {"Read(src/*.py)"}


def test_a_refusal_says_where_and_what_to_change(project):
    write(
        project, {".mantlet/config.toml": '[[rule]]\ndeny = "Read(src/**)"\nreason = "No\\u001b"'}
    )
    policy = Policy.load(project)
    denied = policy.decide("Read", "app.py", cwd=project / "src")
    assert (denied.rule, denied.source) == ("Read(src/**)", ".mantlet/config.toml:2")
    assert all(part in denied.reason for part in (denied.rule, denied.source, "No\\x1b"))
    asked = policy.decide("Edit", "docs/a.md")
    assert (asked.rule, asked.source) == (None, "mode default")
    assert "Edit(./docs/a.md)" in asked.reason
    assert "drop" in policy.decide("Read", ".env").reason
    assert '"a.test" to [network] allow' in policy.decide("Network", "a.test:443").reason


def test_the_advice_covers_the_whole_script(workspace):
    reason = Policy.load(workspace).decide("Bash", "touch a; make").reason
    assert all(part in reason for part in ("Bash(touch a)", "Bash(make)", "--mode sandboxed"))


def test_a_command_answers_for_its_paths_and_not_for_other_commands(project):
    commands = Policy.load(project).decide("Bash", "echo $(cat link-env)").commands
    assert {c.program: (c.verdict, c.rule) for c in commands} == {
        "echo": ("allow", None),
        "cat": ("deny", "Read(.env)"),
    }


def test_own_files_are_protected(workspace, home):
    write(workspace, {"ci/policy.toml": ""})
    (workspace / "link.toml").symlink_to("ci/policy.toml")
    policy = Policy.load(workspace, "sandboxed", config=workspace / "link.toml")
    assert policy.path_filter("Edit").rule_for(f"{workspace}/link.toml", False)
    assert policy.decide("Write", "ci/policy.toml").verdict == "deny"
    assert policy.decide("Write", "ci/other.toml").verdict == "allow"
    assert policy.decide("Bash", f"echo > {home}/.config/mantlet/config.toml").verdict == "deny"


@pytest.mark.parametrize(
    ("tool", "subject", "rules"),
    [
        ("Write", "app/[id].tsx", ["Edit(./app/\\[id].tsx)"]),
        ("WebFetch", "https://A.test/x", ["WebFetch(domain:a.test)"]),
        ("Network", "[::1]:80", ["Network([::1])"]),
        ("mcp__a__b", "", ["mcp__a__b"]),
        ("mcp__a__*", "", []),
        ("Read", ".env", []),
        ("Read", "README.md", []),
        ("Bash", "mkdir a && make > log", ["Bash(mkdir a)", "Bash(make)", "Edit(./log)"]),
        ("Bash", "$PROGRAM", []),
        ("Bash", "git reset --hard", []),
    ],
)
def test_narrowest_rules(project, tool, subject, rules):
    policy = Policy.load(project)
    assert advice.narrowest_rules(policy, policy.decide(tool, subject)) == rules


@pytest.mark.parametrize("name", ["a b ", "{a,b}", "a*", "[a]"])
def test_the_rule_offered_for_a_redirect_allows_just_that_file(workspace, name):
    script = f"echo > '{name}'"
    policy = Policy.load(workspace)
    allowed = Policy.load(
        workspace, allow=advice.narrowest_rules(policy, policy.decide("Bash", script))
    )
    assert allowed.decide("Bash", script).verdict == "allow"
    assert allowed.decide("Bash", "echo > a").verdict == "ask"


def test_saved_rules_last_and_can_be_left_out(workspace):
    before = Policy.load(workspace)
    after = before.saving("allow", "Network(a.test)").saving("deny", "Read(README.md)")
    assert before.decide("Network", "a.test:1").verdict == "ask"
    for policy in after, Policy.load(workspace):
        assert policy.decide("Network", "a.test:1").verdict == "allow"
        assert policy.settings["network"]["allow"] == []
    unsaved = Policy.load(workspace, saved=False)
    assert unsaved.decide("Network", "a.test:1").verdict == "ask"
    assert unsaved.decide("Read", "README.md").verdict == "deny"
    with pytest.raises(ConfigError):
        after.saving("allow", "Bash(")
    assert len(stored.saved_rules(str(workspace))) == 2


def test_a_newer_or_broken_record_stops_the_program(workspace):
    Policy.load(workspace).saving("deny", "Read(a)")
    path = stored_path("approvals", str(workspace))
    for text, message in (json.dumps({"version": 2}), "newer"), ("[", "Repair"):
        with open(path, "w") as file:
            file.write(text)
        with pytest.raises(ConfigError, match=message):
            Policy.load(workspace)


@pytest.mark.parametrize(
    ("tools", "tool", "subject", "verdict"),
    [
        (["read_file", "WebSearch"], "Read", "README.md", "allow"),
        (["Read"], "Read", ".env", "deny"),
        (["Read"], "Grep", ".", "deny"),
        (["Read"], "Bash", "true", "deny"),
        (["Edit"], "Write", "a", "deny"),
        (["Edit(docs/**)"], "Write", "docs/b.md", "allow"),
        (["Edit(docs/**)"], "Write", "a", "deny"),
        (["Bash(git diff:*)"], "Bash", "git diff HEAD", "allow"),
        (["Bash(git diff:*)"], "Bash", "git diff; make", "deny"),
        (["Bash(git diff:*)"], "Bash", "git diff > README.md", "deny"),
        (["Bash(git diff:*)", "Edit(docs/**)"], "Bash", "git diff > docs/d", "allow"),
        (["Bash(git diff:*)"], "Bash", "$PROGRAM", "deny"),
        (["Bash(*)"], "Bash", "make", "allow"),
        (["WebFetch"], "WebFetch", "https://a.test", "ask"),
        (["mcp.a.*"], "mcp__a__b", "", "ask"),
        (["mcp.a.*"], "mcp__c__b", "", "deny"),
        (["Bash"], "Network", "a.test:1", "ask"),
        ([], "Read", "README.md", "deny"),
    ],
)
def test_narrowed_tools(project, tools, tool, subject, verdict):
    policy = Policy.load(project, "sandboxed").narrowed(tools=tools)
    assert policy.decide(tool, subject).verdict == verdict


def test_narrowing_never_loosens(workspace):
    policy = Policy.load(workspace, "acceptEdits").narrowed("sandboxed", ["Read", "Bash(ls:*)"])
    assert policy.mode == "acceptEdits"
    assert policy.narrowed("plan").mode == "plan"
    inner = policy.narrowed(tools=["Write", "Bash"]).saving("allow", "Edit")
    assert [tool for tool in ("Read", "Write", "Bash") if inner.usable(tool)] == ["Bash"]
    path = f"{workspace}/a"
    assert inner.decide_path("Write", path, path).verdict == "deny"
    denying = Policy.load(workspace, deny=["WebFetch", "mcp.a.b"])
    assert [denying.usable(t) for t in ("web_fetch", "mcp__a__b", "mcp__a__c")] == [
        False,
        False,
        True,
    ]


def test_a_rule_or_list_for_notebooks_covers_no_other_file(workspace):
    allowing = Policy.load(workspace, allow=["NotebookEdit"])
    assert [allowing.decide("Edit", name).verdict for name in ("d/a.ipynb", "a.py")] == [
        "allow",
        "ask",
    ]
    listed = Policy.load(workspace, "sandboxed").narrowed(tools=["NotebookEdit"])
    assert [listed.decide("Edit", name).verdict for name in ("d/a.ipynb", "a.py")] == [
        "allow",
        "deny",
    ]


def test_a_list_of_tools_names_what_it_lacks(workspace):
    policy = Policy.load(workspace, "sandboxed").narrowed(tools=["Read(docs/**)"])
    assert policy.decide("Write", "z").reason.startswith("`Write` is outside the tools")
    assert policy.decide("Read", "z").reason.startswith("`z` is outside the tools")
