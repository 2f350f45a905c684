"""An untrusted repository can only tighten; trust follows content and identity."""

import shutil
import subprocess
import sys

import pytest

from mantlet import ConfigError, Policy, advice
from mantlet.policy import places
from mantlet.policy.config import trust
from mantlet.policy.config.schema import keys
from mantlet.policy.modes import Mode
from tests.helpers import cli, git, write

REPO = ".mantlet/config.toml"
ALLOW = 'permissions.allow = ["Edit(a)"]\n'

LOOSER = {
    "default_target": '"m@b"',
    "permissions.mode": '"acceptEdits"',
    "permissions.allow": '["Bash"]',
    "permissions.drop": '["Read(.env)"]',
    "permissions.allowlist": "false",
    "bash.timeout_ms": "999999",
    "bash.max_output_bytes": "999999",
    "sandbox.read": '["~"]',
    "sandbox.write": '["~"]',
    "sandbox.env": '["TOKEN"]',
    "sandbox.accept": '["files"]',
    "network.allow": '["*"]',
    "network.lend": "[5432]",
    "network.publish": "[8000]",
    "limits.processes": "999999",
    "limits.memory_mb": "999999999",
    "limits.temp_mb": "999999",
    "audit.enabled": "false",
    "audit.max_bytes": "65536",
    "agent.max_turns": "999",
    "agent.turn_timeout_ms": "999999999",
    "context.max_chars": "999999999",
    "model_routing.routes": '{coding = "m@b"}',
    "backends": '{openai = {base_url = "https://a.test"}}',
    "web.timeout_ms": "999999",
    "web.max_bytes": "999999999",
    "memory.enabled": "true",
    "memory.embedding": '"m@b"',
    "mcp.timeout_ms": "999999",
    "mcp.max_output_bytes": "999999",
    "mcp.servers": '{a = {command = "x"}}',
}
HARMLESS = {
    "permissions.ask",
    "permissions.deny",
    "permissions.presets",
    "bash.blocked_operators",
    "context.auto_compact_enabled",
    "memory.vector_weight",
    "memory.text_weight",
}


def grant(workspace):
    trust.grant(str(workspace), *trust.snapshot(str(workspace)))


def allows(workspace, **options):
    return Policy.load(workspace, **options).decide("Edit", "a").verdict == "allow"


def test_every_key_that_a_repository_may_set_is_accounted_for():
    assert {name for name, key in keys().items() if key.untrusted == "always"} == HARMLESS
    assert {name for name, key in keys().items() if key.untrusted != "never"} <= {
        *HARMLESS,
        *LOOSER,
    }


@pytest.mark.parametrize("key", LOOSER)
def test_loosening_waits_for_trust(workspace, home, key):
    write(home, {".config/mantlet/config.toml": "permissions.allowlist = true"})
    before = Policy.load(workspace)
    write(workspace, {REPO: f"{key} = {LOOSER[key]}"})
    policy = Policy.load(workspace)
    assert (policy.settings, policy.rules, policy.mode) == (
        before.settings,
        before.rules,
        "default",
    )
    (sentence,) = advice.ignored(policy)
    assert sentence.startswith(f"{REPO}:1: ")
    grant(workspace)
    policy = Policy.load(workspace)
    assert policy.settings != before.settings
    assert advice.ignored(policy) == []


def test_tightening_needs_no_trust(workspace):
    text = """
    permissions = {mode = "plan", allowlist = true, deny = ["Read(a)"], presets = ["strict"]}
    bash.timeout_ms = 5
    """
    write(workspace, {REPO: text})
    policy = Policy.load(workspace, default_mode="sandboxed")
    assert (policy.mode, policy.settings["bash"]["timeout_ms"]) == ("plan", 5)
    assert policy.decide("Read", "a").verdict == "deny"
    assert "|" in policy.settings["bash"]["blocked_operators"]
    assert not any(rule.verdict == "allow" for rule in policy.rules)
    assert "preset strict" in advice.ignored(policy)[0]


@pytest.mark.parametrize("allowlist", ["true", "false"])
def test_a_repositorys_ask_rules_lift_no_deny(workspace, home, allowlist):
    write(home, {".config/mantlet/config.toml": f"permissions.allowlist = {allowlist}"})
    before = Policy.load(workspace)
    asks = ["*", "Bash", "Bash(make:*)", "Bash(sudo:*)", "Read(//**)", "Edit(//**)", "WebFetch"]
    write(workspace, {REPO: f"permissions.ask = {asks}"})
    after = Policy.load(workspace)
    scripts = [
        "make",
        "make $A",
        "$B",
        "sudo ls",
        "cat .env",
        "cat ../a",
        "echo > a",
        "> ../a",
        "(",
    ]
    calls = [("Bash", script) for script in scripts]
    calls += [("Write", "a"), ("Read", "../a"), ("MemorySave", ""), ("WebFetch", "ftp://a")]
    for mode in Mode:
        for call in calls:
            verdicts = [policy.with_mode(mode).decide(*call).verdict for policy in (before, after)]
            assert verdicts == sorted(verdicts), (mode, call)


def test_a_repository_cannot_shadow_a_rule_with_a_weaker_twin(workspace):
    write(workspace, {REPO: '[[rule]]\ndeny = "Read(.env)"\nexcept = [".env"]'})
    assert Policy.load(workspace).decide("Read", ".env").verdict == "deny"


@pytest.mark.parametrize(
    ("name", "ends"),
    [
        (REPO, True),
        (".mantlet/config.local.toml", True),
        (".mantlet/hooks.yaml", True),
        (".mantlet/hooks/helper", True),
        (".mantlet/hooks/json.py", True),
        (".mantlet/hooks/__pycache__/helper.pyc", True),
        ("tools/check.sh", True),
        ("tools/my check", True),
        ("tools/later.py", True),
        ("hook.log", False),
        (".env", False),
        (".mantlet/agents/a.toml", False),
        (".mantlet/skills/a/SKILL.md", False),
    ],
)
def test_what_ends_trust(workspace, name, ends):
    hooks = """
    - command: sh "$PROJECT"/tools/check.sh >> hook.log
    - command: "'./tools/my check' && python tools/later.py"
    """
    write(workspace, dict.fromkeys(["tools/check.sh", "hook.log", ".mantlet/hooks/helper"], ""))
    write(workspace, {REPO: ALLOW, ".mantlet/hooks.yaml": hooks, "tools/my check": "#!/bin/sh"})
    write(workspace, {".env": "A=1", ".mantlet/agents/a.toml": "target = 'm@b'"})
    grant(workspace)
    assert Policy.load(workspace).trust.read(".mantlet/hooks.yaml") == hooks.encode()
    write(workspace, {name: ALLOW + "# changed"})
    assert allows(workspace) != ends
    assert Policy.load(workspace).trust.read(name) is None


def test_a_hook_may_name_a_large_program_or_a_link(workspace, home):
    write(workspace, {REPO: ALLOW, ".mantlet/hooks.yaml": "- command: bin/link && bin/large"})
    write(workspace, {"bin/large": "x" * 2**21, "../tool": ""})
    (workspace / "bin/link").symlink_to(home / "tool")
    for name in "bin/large", "bin/link":
        (workspace / name).chmod(0o755)
        grant(workspace)
        assert allows(workspace)
        (workspace / name).unlink()
        write(workspace, {name: "y" * 2**20})
        assert not allows(workspace)


def test_removing_a_trusted_file_ends_trust(workspace):
    write(workspace, {REPO: ALLOW, ".mantlet/config.local.toml": "bash.timeout_ms = 1"})
    grant(workspace)
    (workspace / ".mantlet/config.local.toml").unlink()
    assert not allows(workspace)


def test_dotenv_waits_for_trust(workspace, monkeypatch):
    monkeypatch.setenv("MINE", "own")
    write(workspace, {".env": "export MANTLET_MODE='sandboxed'\nKEY=${MINE}\nMINE=theirs"})
    policy = Policy.load(workspace)
    assert (policy.mode, "KEY" in policy.environ) == ("default", False)
    grant(workspace)
    policy = Policy.load(workspace)
    assert policy.mode == "sandboxed"
    assert (policy.environ["KEY"], policy.environ["MINE"]) == ("${MINE}", "own")


def test_only_mantlets_own_lines_of_a_dotenv_must_parse(workspace):
    write(workspace, {".env": "not a variable\r\nMANTLET_MODE=plan\r\n"})
    assert cli(workspace, "trust", "--yes").stderr == ""
    assert Policy.load(workspace).mode == "plan"
    write(workspace, {".env": "A=1\n\nMANTLET_DENY='Bash(make)\n"})
    done = cli(workspace, "trust", "--yes")
    assert (done.returncode, ".env:3" in done.stderr) == (2, True)


def test_trust_covers_the_config_that_a_variable_names(workspace, monkeypatch):
    write(workspace, {"ci.toml": ALLOW})
    monkeypatch.setenv("MANTLET_CONFIG", str(workspace / "ci.toml"))
    assert not allows(workspace)
    assert "allow Edit(a)" in cli(workspace, "trust", "--yes").stdout
    assert allows(workspace)


def test_a_link_through_the_workspace_is_the_repositorys(workspace, home):
    write(home, {"downloaded.toml": ALLOW})
    (workspace / "dotfile.toml").symlink_to(home / "downloaded.toml")
    (home / "link.toml").symlink_to(workspace / "dotfile.toml")
    with pytest.raises(ConfigError, match="leads out of the workspace"):
        Policy.load(workspace, config=home / "link.toml")


def test_each_untrusted_file_gets_one_warning(workspace):
    write(workspace, {REPO: ALLOW, ".mantlet/config.local.toml": "sandbox.env = ['A', 'B', 'C']"})
    first, second = advice.ignored(Policy.load(workspace))
    assert ("more" in first, "2 more" in second, "earlier trust" in first) == (False, True, False)
    grant(workspace)
    write(workspace, {REPO: ALLOW + "#"})
    assert f"{REPO} ended your earlier trust" in advice.ignored(Policy.load(workspace))[0]


@pytest.mark.parametrize(
    ("config", "mode", "tool", "suggested"),
    [
        (ALLOW, None, "Edit", True),
        (ALLOW, "plan", "Edit", False),
        (ALLOW, None, "Bash", False),
        ("permissions.presets = ['git']", None, "Bash", True),
        ("permissions.allow = ['mcp.s.*']", None, "mcp__s__t", True),
        ("permissions.mode = 'sandboxed'", None, "Bash", True),
        ("sandbox.write = ['~']", None, "Edit", False),
    ],
)
def test_trust_is_suggested_only_where_it_could_help(workspace, config, mode, tool, suggested):
    write(workspace, {REPO: config})
    assert ("mantlet trust" in Policy.load(workspace, mode).decide(tool, "a").reason) == suggested


def test_a_config_that_the_repository_controls_waits_for_trust(workspace, home):
    write(workspace, {"ci.toml": ALLOW})
    write(home, {"mine.toml": ALLOW})
    (home / "link.toml").symlink_to(workspace / "ci.toml")
    assert allows(workspace, config=home / "mine.toml")
    grant(workspace)
    assert not allows(workspace, config=workspace / "ci.toml")
    assert not allows(workspace, config=home / "link.toml")
    assert (
        "trust --config ci.toml`"
        in advice.ignored(Policy.load(workspace, config=home / "link.toml"))[0]
    )
    assert cli(workspace, "trust", "--yes", "--config", "ci.toml").returncode == 0
    assert allows(workspace, config=home / "link.toml")


@pytest.mark.parametrize("removed", [".", ".git"])
def test_another_repository_at_the_same_path_inherits_nothing(workspace, removed):
    write(workspace, {REPO: ALLOW})
    grant(workspace)
    Policy.load(workspace).saving("allow", "Edit(a)")
    state = places.workspace_state(str(workspace))
    shutil.rmtree(workspace / removed)
    write(workspace, {REPO: ALLOW})
    git(workspace, "init", "-q")
    assert not allows(workspace)
    assert places.workspace_state(str(workspace)) != state


def test_ordinary_work_keeps_the_identity(home):
    folder = home / "new"
    write(folder, {REPO: ALLOW})
    grant(folder)
    git(folder, "init", "-q")
    assert allows(folder)
    git(folder, "commit", "-q", "--allow-empty", "-m", "start")
    git(folder, "gc", "-q")
    assert allows(folder)
    shutil.rmtree(folder / ".git")
    assert allows(folder)


@pytest.mark.needs("namespaces")
def test_a_workspace_from_a_container_image_keeps_its_identity(workspace, home):
    for name in "upper", "work", "merged":
        (home / name).mkdir()
    ask = f"{sys.executable} -c 'from mantlet.policy.places import *; print(identity(\"merged\"))'"
    script = f"""
    mount -t overlay overlay -o lowerdir=project,upperdir=upper,workdir=work,userxattr merged
    {ask}; touch merged/new merged/.git/new; {ask}; stat -c %.9W project merged
    """
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script]
    before, after, *births = subprocess.check_output(command, cwd=home).split()
    assert births[0] != births[1]
    assert before == after


def test_the_command_shows_asks_and_revokes(workspace):
    text = ALLOW + 'permissions.deny = ["Read(b)"]\nbackends.a.base_url = "https://a.test/\\u001b"'
    write(workspace, {REPO: text, ".env": "KEY=hunter2", ".mantlet/hooks.yaml": "- command: go\r"})
    for answer in "", "n\n":
        shown = cli(workspace, "trust", stdin=answer)
        assert shown.returncode == 1
        assert not allows(workspace)
    assert all(
        s in shown.stdout for s in ("line 1: allow Edit(a)", "a.test", "KEY=", "command: go")
    )
    assert not any(s in shown.stdout for s in ("hunter2", "\x1b", "Read(b)"))
    assert cli(workspace, "trust", stdin="y\n").returncode == 0
    assert allows(workspace)
    assert cli(workspace, "trust", "--revoke").returncode == 0
    assert not allows(workspace)


@pytest.mark.parametrize(
    ("name", "text", "source"),
    [(REPO, "nonsense = 1", f"{REPO}:1"), (".env", "MANTLET_MODE=x", "in .env")],
)
def test_a_broken_config_cannot_be_trusted(workspace, name, text, source):
    write(workspace, {name: text})
    result = cli(workspace, "trust", "--yes")
    assert result.returncode == 2
    assert source in result.stderr


@pytest.mark.parametrize("mode", list(Mode))
def test_a_repositorys_mode_is_weighed_against_the_callers_default(workspace, mode):
    write(workspace, {REPO: f'permissions.mode = "{mode}"'})
    policy = Policy.load(workspace, default_mode="sandboxed")
    wanted = ("sandboxed", 1) if mode is Mode.BYPASS else (mode, 0)
    assert (policy.mode, len(advice.ignored(policy))) == wanted


@pytest.mark.parametrize("name", [REPO, ".env"])
def test_a_long_chain_of_links_crashes_nothing(workspace, name):
    write(workspace, {".mantlet/config.local.toml": f'permissions.deny = ["Read(/{workspace}/0)"]'})
    for number in range(1500):
        (workspace / str(number)).symlink_to(str(number + 1))
    (workspace / name).symlink_to(workspace / "0")
    for args in ["trust", "--yes"], ["policy", "explain", "--tool", "Read", "README.md"]:
        result = cli(workspace, *args)
        assert result.returncode == (2 if name == REPO else 0), result.stderr
        assert ("Too many levels" in result.stderr) == (name == REPO)


@pytest.mark.parametrize(
    "command", ["sh tools/guard", '["sh", "tools/guard"]', "cd tools && sh guard"]
)
def test_changing_a_file_that_a_hook_interprets_ends_the_trust(workspace, command):
    hooks = f"hooks:\n  - event: pre_tool_use\n    command: {command}\n"
    write(workspace, {".mantlet/hooks.yaml": hooks, "tools/guard": "exit 2"})
    trust.grant(str(workspace), *trust.snapshot(str(workspace)))
    assert trust.Trust(str(workspace)).holds
    write(workspace, {"tools/guard": "exit 0"})
    assert not trust.Trust(str(workspace)).holds
