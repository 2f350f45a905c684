"""What a backend adds to each request, beside the vendor's own SDK, on a loopback server."""

import itertools
from collections.abc import Iterator

import anthropic

from bench.harness import Row, race
from mantlet.agent.models.targets import Targets
from mantlet.agent.models.types import Message, ToolCall
from tests.agent.model_server import ModelServer, Say

RESULT = "a line of output\n" * 10


def rows() -> Iterator[Row]:
    for turns in 1, 1000:
        times = _race(turns)
        work = f"Model request at turn {turns:,}, server included"
        yield Row(work, times["ours"], peer="anthropic SDK", theirs=times["theirs"])


def _race(turns: int) -> dict[str, float]:
    ours, theirs = [Message("user", "go")], [{"role": "user", "content": "go"}]
    for name in (f"call_{n}" for n in range(turns)):
        call = ToolCall(name, "Bash", '{"command": "ls"}')
        ours += [Message("assistant", calls=(call,)), Message("tool", RESULT, call_id=name)]
        use = {"type": "tool_use", "id": name, "name": "Bash", "input": {"command": "ls"}}
        result = {"type": "tool_result", "tool_use_id": name, "content": RESULT}
        theirs += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    with ModelServer(itertools.repeat(Say("word " * 50))) as server:
        model = Targets({"b": server.backend("anthropic")}, {}).resolve("m@b")
        client = anthropic.Anthropic(base_url=server.url, api_key="k").messages
        return race(
            {
                "ours": lambda: list(model.stream("", ours)),
                "theirs": lambda: list(
                    client.create(model="m", max_tokens=9, messages=theirs, stream=True)
                ),
            },
            15,
        )
