"""The agent: what the loop adds to a call, the time to the prompt, a whole run, and resuming."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import pexpect

from bench.harness import Row, race, repository
from mantlet.agent.loop.conversation import Conversation
from mantlet.agent.loop.driver import Frontend
from mantlet.agent.models.types import Message, Reply, ToolCall
from mantlet.agent.session import Options, Session
from mantlet.policy.policy import Policy
from tests.agent.model_server import ModelServer, Say

SAMPLE = 50
# The least that does the same work: no rules, no sandbox and no record.
SDK_RUN = """
import subprocess, sys, anthropic
client = anthropic.Anthropic(base_url=sys.argv[1], api_key="k").messages
request = dict(model="m", max_tokens=9, messages=[{"role": "user", "content": "go"}], stream=True)
list(client.create(**request))
subprocess.run(["bash", "-c", "ls"])
list(client.create(**request))
"""


class Instant:
    """A model that takes no time."""

    target = "instant@bench"

    def __init__(self, calls: int) -> None:
        self.calls = calls
        self.times: list[float] = []

    def stream(
        self, system: str, messages: Sequence[Message], *_: object, **__: object
    ) -> Iterator[Reply]:
        self.times.append(time.perf_counter())
        if len(self.times) > self.calls:
            yield Reply(Message("assistant", "Done."))
        else:
            call = ToolCall(f"call{len(self.times)}", "Read", '{"file_path": "note.txt"}')
            yield Reply(Message("assistant", calls=(call,)), stop="tools")


def loop_cost(root: Path) -> Iterator[Row]:
    (root / "note.txt").write_text("A line of text.\n" * 10)
    model = Instant(1000 + SAMPLE)
    with Session(Policy.load(root), Options(max_turns=2000), model) as session:
        assert session.submit("Read.", Frontend()).reason == "done"
        bare = race({"read": lambda: session.executor.read("note.txt")}, 200)["read"]
    steps = [(end - start) * 1000 for start, end in zip(model.times, model.times[1:], strict=False)]
    for name, first in (("1", 0), ("1,000", 1000)):
        step = statistics.median(steps[first : first + SAMPLE])
        yield Row(f"Time that the loop adds to a tool call, from turn {name}", step - bare)


def time_to_prompt(root: Path) -> Row:
    def until_prompt(*arguments: str) -> float:
        environment = {**os.environ, "TERM": "xterm"}
        start = time.perf_counter()
        with pexpect.spawn(sys.executable, ["-P", *arguments], cwd=root, env=environment) as child:
            child.expect(">")
            return (time.perf_counter() - start) * 1000

    ours = ("-m", "mantlet", "--target", "none@ollama")
    bare = ("-c", "import prompt_toolkit; prompt_toolkit.prompt('> ')")
    pairs = [(until_prompt(*ours), until_prompt(*bare)) for _ in range(12)][1:]
    mine, theirs = map(statistics.median, zip(*pairs, strict=True))
    return Row("`mantlet`, until its prompt", mine, "ms", "a bare prompt_toolkit prompt", theirs)


def whole_run(root: Path) -> Row:
    def python(*arguments: str) -> None:
        nothing = subprocess.DEVNULL
        streams = {"stdin": nothing, "stdout": nothing, "stderr": nothing}
        subprocess.run([sys.executable, "-P", *arguments], cwd=root, check=True, **streams)

    script = itertools.cycle([Say(calls=[("Bash", {"command": "ls"})]), Say("Done.")])
    with ModelServer(script) as server:
        (config := Path.home() / "agent.toml").write_text(server.config("anthropic"))
        runners = {
            "ours": lambda: python("-m", "mantlet", "--config", str(config), "-p", "go"),
            "sdk": lambda: python("-c", SDK_RUN, server.url),
        }
        times = race(runners, 9)
    work = "Cold `mantlet -p` with one command"
    return Row(work, times["ours"], "ms", "a bare script on the anthropic SDK", times["sdk"])


def resume(root: Path, calls: int) -> Row:
    conversation = Conversation(str(root))
    conversation.add(Message("user", "Read."))
    for n in range(calls):
        conversation.add(Message("assistant", calls=(ToolCall(str(n), "Read", "{}"),)))
        conversation.add(Message("tool", "A line of text.\n" * 125, call_id=str(n)))
    conversation.close()

    def parse() -> object:
        with open(conversation.path, "rb") as file:
            return [json.loads(line) for line in file]

    times = race(
        {"ours": lambda: Conversation.resume(str(root), conversation.id).close(), "json": parse}, 5
    )
    work = f"Resume a conversation of {calls:,} calls"
    return Row(work, times["ours"], "ms", "`json.loads` of its lines", times["json"])


def rows() -> Iterator[Row]:
    root = repository(100)
    yield from loop_cost(root)
    yield time_to_prompt(root)
    yield whole_run(root)
    yield resume(root, 1000)
    yield resume(root, 10_000)
