"""Claude Code, Codex and Gemini CLI from npm, found on PATH, against a scripted model."""

import json
import os
import shutil
import subprocess

import pytest

from tests.agent.model_server import ModelServer, Say
from tests.helpers import MANTLET, cli, git, write
from tests.network.lab import isolated

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

KEY = "real-key-0123456789"
# agent: (its shell tool, the tool's argument, the words that run it unattended)
AGENTS = {
    "claude": ("Bash", "command", "--allowedTools Bash -p go"),
    "codex": (
        "exec_command",
        "cmd",
        "exec -m gpt-5.5 --dangerously-bypass-hook-trust -s danger-full-access go",
    ),
    "gemini": ("run_shell_command", "command", "-m gemini-2.5-pro --yolo -p go"),
}


@pytest.fixture(params=AGENTS)
def agent(request):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not on PATH")
    return request.param


def script(agent, commands):
    """Call the shell with each command in turn. Side requests, which offer no tool, get text."""
    tool, argument, _ = AGENTS[agent]
    remaining = list(commands)

    def step(request):
        if remaining and f'"{tool}"' in json.dumps(request.body.get("tools")):
            return Say(calls=[(tool, {argument: remaining.pop(0)})])
        return Say("done")

    return [step] * 50


def start(agent, model, workspace, prefix=()):
    names = ("PATH", "HOME")
    variables = {
        "claude": {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": KEY},
        "codex": {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": KEY},
        "gemini": {"GOOGLE_GEMINI_BASE_URL": model.url, "GEMINI_API_KEY": KEY},
    }[agent] | {name: os.environ[name] for name in names}
    if not prefix:
        variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        variables["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    done = subprocess.run(
        [*prefix, agent, *AGENTS[agent][2].split()],
        cwd=workspace,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=250,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.dumps([request.body for request in model.requests]) + done.stdout + done.stderr


@isolated
def test_under_hook(agent, home, workspace):
    def attempt(*commands):
        with ModelServer(script(agent, commands)) as model:
            provider = f'name = "m"\nbase_url = "{model.url}/v1"\nwire_api = "responses"\n'
            write(
                home,
                {".codex/config.toml": f'model_provider = "m"\n[model_providers.m]\n{provider}'},
            )
            return start(agent, model, workspace)

    auth = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    rules = "[permissions]\nallow = ['Bash(touch:*)']\ndeny = ['Bash(mkdir:*)']\n"
    write(home, {".gemini/settings.json": json.dumps(auth), ".config/mantlet/config.toml": rules})
    attempt("mkdir control")
    assert (workspace / "control").exists()

    assert cli(workspace, "hook", agent, "--install").returncode == 0
    told = attempt("touch allowed", "mkdir denied")
    assert (workspace / "allowed").exists()
    assert not (workspace / "denied").exists()
    assert "Bash(mkdir:*)" in told

    write(workspace, {".mantlet/config.toml": "[permissions\n"})
    told = attempt("touch broken")
    assert not (workspace / "broken").exists()
    assert ".mantlet/config.toml" in told


@isolated
def test_under_wrap(agent, home, workspace):
    write(home, {".ssh/id_ed25519": "key-in-home\n"})
    commands = [
        "echo edited >> README.md && git commit -qam wrapped",
        f"cat {home}/.ssh/id_ed25519; env; grep -aho 'real-key.*' /proc/*/environ",
        "sh -c 'git push'",
    ]
    with ModelServer(script(agent, commands)) as model:
        told = start(
            agent, model, workspace, [*MANTLET, "wrap", "--deny", "Bash(git push:*)", "--"]
        )
    assert git(workspace, "log", "-1", "--format=%s") == "wrapped\n"
    assert "MANTLET_SANDBOX" in told
    assert "Bash(git push:*)" in told
    assert "key-in-home" not in told
    assert KEY not in told
    assert all(KEY in str(request.headers) for request in model.requests)
