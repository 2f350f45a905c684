"""A real model, served by llama.cpp. `llama-server` must be on PATH."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import httpx2
import pytest

from mantlet.agent.models.errors import ContextOverflow
from mantlet.agent.models.targets import Targets
from mantlet.agent.models.types import Message, ToolSpec
from tests.agent.harness import configure
from tests.agent.real_model import HF_HOME, TEMPLATE, convert
from tests.helpers import cli, write

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
KEY = "a-key-for-this-server"


@pytest.fixture(scope="module")
def url():
    if not shutil.which("llama-server"):
        pytest.skip("needs llama.cpp's llama-server on PATH")
    if not os.path.exists(model := f"{HF_HOME}/mantlet-tests/smollm2.gguf"):
        os.makedirs(os.path.dirname(model), exist_ok=True)
        convert(model)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = (
        f"--host 127.0.0.1 --port {port} --api-key {KEY} -c 4096 -np 1 -n 150 --temp 0 --jinja"
    )
    argv = ["llama-server", "-m", model, "--chat-template", TEMPLATE, *options.split()]
    with subprocess.Popen(argv) as server:
        try:
            while not is_up(f"http://127.0.0.1:{port}"):
                assert server.poll() is None
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_up(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health", trust_env=False).is_success


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
def test_a_call_and_its_result_in_each_format(api, url):
    table = {"api": api, "base_url": url, "api_key_env": "KEY", "max_output_tokens": 60}
    model = Targets({"llama": table}, {"KEY": KEY}).resolve()
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [ToolSpec("weather", "Get the temperature in a city.", city)]
    messages = [Message("user", "Call the weather tool for Paris.")]
    *_, first = model.stream("Use the tools.", messages, tools)
    (call,) = first.message.calls
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Paris"})

    messages += [first.message, Message("tool", "It is 23 degrees.", call_id=call.id)]
    *_, second = model.stream("Use the tools.", messages, tools)
    assert "23" in second.message.text
    assert second.usage.input_tokens > first.usage.input_tokens > 0
    with pytest.raises(ContextOverflow):
        list(model.stream("", [Message("user", "word " * 5000)]))


def test_it_edits_a_file_and_runs_a_command(url, workspace, home, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    configure(home, f'[backends.llama]\nbase_url = "{url}"\napi_key_env = "KEY"')
    write(workspace, {"app.py": "print('hello')\n"})

    def ask(prompt):
        done = cli(workspace, "-p", prompt, "--mode", "sandboxed", "--max-turns", 1, "--json")
        print(done.stdout, done.stderr)

    ask('Call the Edit tool with file_path "app.py", old_string "hello" and new_string "goodbye".')
    assert (workspace / "app.py").read_text() == "print('goodbye')\n"
    ask('Call the Bash tool with the command "python3 app.py > out.txt".')
    assert (workspace / "out.txt").read_text() == "goodbye\n"
