"""Every example in the agent's four pages of the manual."""

import os
import re
import subprocess
import sys
import tomllib
from itertools import repeat
from pathlib import Path

import pytest

from mantlet import advice
from mantlet.agent.commands.slash import COMMANDS
from mantlet.agent.models.targets import Targets
from mantlet.policy.policy import Policy
from tests.agent.harness import bash, configure, grant_trust, put, run
from tests.agent.model_server import ModelServer, Say
from tests.helpers import ROOT, write

PAGES = ("agent", "models", "extensions", "web-memory-mcp")


def text_of(page):
    return (ROOT / f"docs/{page}.md").read_text()


def examples(page, language=r"\w+"):
    return re.findall(rf"(?s)```{language}\n(.*?)```", text_of(page))


@pytest.fixture
def shell(workspace, monkeypatch):
    """Runs a script, in which a bare `mantlet` gets its prompt on standard input."""
    for name in [name for name in os.environ if name.endswith("_API_KEY")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    function = 'mantlet() { { cat; echo go; } | command mantlet "$@"; }\n'
    return lambda script: subprocess.check_output(
        ["bash", "-ec", function + script], cwd=workspace, stdin=subprocess.DEVNULL, text=True
    )


@pytest.mark.parametrize("page", ["agent", "models", "web-memory-mcp"])
def test_settings_load(workspace, home, page):
    for text in examples(page, "toml"):
        configure(home, text)
        policy = Policy.load(workspace)
        assert advice.ignored(policy) == [] and Targets.of(policy).backends
        assert policy.merged.origins or policy.merged.layers[-1].rules


def test_the_ways_in(shell, workspace, server):
    server.script = repeat(Say("ok"))
    write(workspace, {"README.md": "changed\n"})
    assert shell(*examples("agent", "sh")) == "ok\n" * 4
    assert "+changed" in str(server.requests[3].body["messages"][1])


def test_choosing_a_model(shell, monkeypatch):
    start, slow_test = examples("models", "sh")
    with ModelServer(repeat(Say("ok"))) as server:
        for name in "ANTHROPIC_BASE_URL", "OLLAMA_HOST":
            monkeypatch.setenv(name, server.url)
        assert "scripted@anthropic" in shell(start)
    assert [request.body["model"] for request in server.requests] == ["claude-opus-5-6", "gemma4"]
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert set(re.search(r"\[(.*)\]", slow_test)[1].split(",")) <= extras.keys()
    assert (ROOT / slow_test.split()[-1]).exists()


def test_the_memory_command(shell, home):
    with ModelServer(embed=lambda text: [1.0]) as server:
        configure(home, server.config() + '[memory]\nenabled = true\nembedding = "e@scripted"')
        notes = "import mantlet.agent.memory.search as s, mantlet; "
        notes += "s.Memory(mantlet.Policy.load(), None).store.add(map(str, range(13)))"
        out = shell(f'python3 -c "{notes}"\n' + examples("web-memory-mcp", "sh")[0])
    assert out.endswith("Saved as memory 14.\nEmbedded 1 memories.\n")


def test_the_mcp_servers(workspace, home):
    configure(home, examples("web-memory-mcp", "toml")[-1])
    program = "node_modules/.bin/mcp-server-filesystem"
    code = Path(__file__).with_name("mcp_server.py").read_text()
    write(workspace, {program: f"#!/usr/bin/env python3\n{code}"})
    (workspace / program).chmod(0o755)
    said = run(workspace, lines=["/mcp list"]).said
    assert said == "files (stdio): connected, 10 tools\ntracker (http): not connected"


def test_the_extensions(workspace, home):
    names = ["agents/reviewer.toml", "config.toml", "skills/changelog/SKILL.md"]
    names += ["commands/review.md", "hooks.yaml", "hooks/check.py"]
    write(workspace / ".mantlet", dict(zip(names, examples("extensions"), strict=True)))
    grant_trust(workspace)
    lines = ["/agents", "/task reviewer go", "go", "/review a.py", "$changelog"]
    steps = [put("migrations/1.sql"), put("a.py")], "ok", "Reviewed.", bash("touch b")
    with ModelServer([Say("Fine.")]) as server:
        configure(home, f'[backends.ollama]\nbase_url = "{server.url}"')
        seen = run(workspace, *steps, lines=lines, mode="sandboxed")
    assert not seen.session.library.problems and not seen.session.warnings
    assert "claude-opus-5-6@anthropic" in seen.said
    assert server.requests[0].body["model"] == "gemma4"
    assert seen.errors == [True, False, True] and "Ask a person" in seen.results[0].text
    _, (prompt,), tools = seen.model.requests[2]
    assert (prompt.text, tools) == ("Review a.py for unchecked errors.", ["Read", "Grep"])
    assert "Read style.md first" in seen.model.requests[3][0]


def test_each_command_is_in_the_manual():
    manual = "".join(map(text_of, PAGES))
    assert [name for name in COMMANDS if not re.search(rf"`/{name}\b", manual)] == []
