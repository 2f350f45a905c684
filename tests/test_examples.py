"""The programs in examples/ and docs/python.md, and the toolkit that they use."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mantlet
from tests.agent.model_server import APIS, ModelServer, Raw

ROOT = Path(__file__).parents[1]


def python(workspace, *args):
    done = subprocess.run([sys.executable, *args], cwd=workspace, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("commands", "1 commit(s), exit status 0\nrefused by Bash(git push:*)\n"),
        ("concurrent_calls", "0 1 2\ncancelled, and its processes have ended\n"),
    ],
)
def test_examples(workspace, name, output):
    assert python(workspace, ROOT / f"examples/{name}.py") == output


def test_the_small_agent(workspace, monkeypatch):
    def reply(**message):
        return Raw([json.dumps({"choices": [{"message": message}]}).encode()], "application/json")

    calls = [
        ("Bash", '{"command": "touch made"}'),
        ("Bash", '{"command": "sudo ls"}'),
        ("Read", "{"),
    ]
    calls = [{"id": "1", "function": {"name": name, "arguments": text}} for name, text in calls]
    with ModelServer([reply(tool_calls=calls), reply(content="done")]) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
        assert python(workspace, ROOT / "examples/small_agent.py", "m", "go") == "done\n"
    _, refused, malformed = (m["content"] for m in model.requests[1].body["messages"][2:])
    assert (workspace / "made").exists()
    assert "Bash(sudo:*)" in refused
    assert "not JSON" in malformed


def test_the_manuals_examples_print_what_they_say(workspace):
    code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text()))
    said = re.findall(r"print\(.*\)  # (.*)", code)
    assert python(workspace, "-c", code).splitlines() == said != []


@pytest.mark.parametrize("api", APIS)
def test_schemas_are_plain_json_and_the_callers_own(api):
    text = json.dumps(tools := mantlet.tool_schemas(api))
    assert " ".join(re.findall(r'"name": "(\w+)"', text)) == "Read Write Edit Glob Grep List Bash"
    tools[0].clear()
    assert json.dumps(mantlet.tool_schemas(api)) == text
