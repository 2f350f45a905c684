"""`mantlet wrap`, with stand-ins for the agents."""

import os
import pty
import subprocess

import pytest

from tests.helpers import MANTLET, cli, write
from tests.network.lab import web

KEY = "real-key-0123456789"
CLAUDE = """#!/usr/bin/env python3
import os, urllib.request
headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", b"{}", headers)
print(urllib.request.urlopen(request).read(), os.environ)
"""


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE_")):
            monkeypatch.delenv(name)


def test_the_key_is_added_outside(workspace, home, monkeypatch):
    write(workspace, {"claude": CLAUDE})
    (workspace / "claude").chmod(0o755)
    write(home, {".config/mantlet/config.toml": "[sandbox]\nenv = ['ANTHROPIC_API_KEY']\n"})
    with web() as api:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{api.port}/gateway")
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        done = cli(workspace, "wrap", "--", "./claude")
    assert api.seen[0].startswith(b"POST /gateway/v1/messages ")
    assert KEY.encode() in api.seen[0]
    assert "-mantlet-placeholder" in done.stdout
    assert KEY not in done.stdout + done.stderr


def test_a_bad_base_url_is_named(workspace, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1/a b")
    done = cli(workspace, "wrap", "--profile", "claude", "true")
    assert (done.returncode, "ANTHROPIC_BASE_URL is not a valid URL" in done.stderr) == (125, True)


def test_a_program_without_a_profile_gets_no_key(workspace, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert "ANTHROPIC" not in cli(workspace, "wrap", "env").stdout
    assert "ANTHROPIC_BASE_URL" in cli(workspace, "wrap", "--profile", "claude", "env").stdout


def test_state_lasts_and_is_private(workspace, home):
    write(home, {".claude/settings.json": "the user's own"})
    script = "echo run >> ~/.claude/settings.json; cat ~/.claude/settings.json"
    outputs = [
        cli(workspace, "wrap", "--profile", "claude", "sh", stdin=script).stdout for _ in "12"
    ]
    assert outputs == ["run\n", "run\nrun\n"]
    assert cli(workspace, "run", "-c", "cat ~/.claude/settings.json").stdout == ""
    assert (home / ".claude/settings.json").read_text() == "the user's own"


def test_no_rule_spoils_the_first_settings(workspace):
    options = "--deny", "Bash(cat:*)", "--profile", "codex"
    done = cli(workspace, "wrap", *options, "sh", stdin="grep sandbox_mode ~/.codex/config.toml")
    assert done.stdout == 'sandbox_mode = "danger-full-access"\n'


def test_rules_meet_the_programs_that_it_starts(workspace):
    done = cli(
        workspace, "wrap", "--deny", "Bash(mkdir:*)", "bash", stdin="mkdir a; touch b; exit 7"
    )
    assert done.returncode == 7
    assert "Bash(mkdir:*)" in done.stderr
    assert [(workspace / name).exists() for name in "ab"] == [False, True]


@pytest.mark.needs("namespaces")
def test_it_gets_a_terminal_of_its_own(workspace):
    master, terminal = pty.openpty()
    script = "test -t 0 && stat -L -c %d /dev/stdin > device; read line; echo $line > typed"
    with subprocess.Popen(
        [*MANTLET, "wrap", "sh", "-c", script],
        cwd=workspace,
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    ):
        os.write(master, b"keys\n")
    assert int((workspace / "device").read_text()) != os.fstat(terminal).st_dev
    assert (workspace / "typed").read_text() == "keys\n"
    os.close(master)
    os.close(terminal)


def test_bad_usage_cannot_pass_for_the_programs_status(workspace):
    assert cli(workspace, "wrap").returncode == 125
    assert cli(workspace, "wrap", "--profile", "nobody", "--", "true").returncode == 125
