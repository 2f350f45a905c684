"""What a backend adds to each request, beside the vendor's own SDK, on a loopback server."""

import subprocess
import sys
from collections.abc import Iterator

import anthropic

from bench.harness import Row, race
from mantlet.agent.models.targets import Targets
from mantlet.agent.models.types import Message, ToolCall
from tests.helpers import ROOT

RESULT = "a line of output\n" * 10


# In this process, the server would contend with each client for the interpreter's lock.
SERVER = """
import itertools, sys
from tests.agent.model_server import ModelServer, Say
with ModelServer(itertools.repeat(Say("word " * 50))) as server:
    print(server.url, flush=True)
    sys.stdin.read()
"""


def rows() -> Iterator[Row]:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-c", SERVER], cwd=ROOT, stdin=pipe, stdout=pipe
    ) as server:
        url = server.stdout.readline().decode().strip()
        for turns in 1, 1000:
            times = _race(url, turns)
            work = f"Model request at turn {turns:,}, server included"
            yield Row(work, times["ours"], peer="anthropic SDK", theirs=times["theirs"])


def _race(url: str, turns: int) -> dict[str, float]:
    ours, theirs = [Message("user", "go")], [{"role": "user", "content": "go"}]
    for name in (f"call_{n}" for n in range(turns)):
        call = ToolCall(name, "Bash", '{"command": "ls"}')
        ours += [Message("assistant", calls=(call,)), Message("tool", RESULT, call_id=name)]
        use = {"type": "tool_use", "id": name, "name": "Bash", "input": {"command": "ls"}}
        result = {"type": "tool_result", "tool_use_id": name, "content": RESULT}
        theirs += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    model = Targets({"b": {"api": "anthropic", "base_url": url}}, {}).resolve("m@b")
    client = anthropic.Anthropic(base_url=url, api_key="k").messages
    return race(
        {
            "ours": lambda: list(model.stream("", ours)),
            "theirs": lambda: list(
                client.create(model="m", max_tokens=9, messages=theirs, stream=True)
            ),
        },
        31,
    )
