"""The loop: ask the model, run its calls, and repeat until it answers without any."""

import threading

from mantlet.agent.events import Ended, Notice, Replied
from mantlet.agent.loop.agent import Agent
from mantlet.agent.loop.calls import run_calls
from mantlet.agent.loop.compaction import compact, compact_if_full
from mantlet.agent.models.errors import ContextOverflow
from mantlet.agent.models.types import Message, Reply, ToolSpec
from mantlet.agent.waiting import Cancelled

_CUT_SHORT = {
    "length": "The reply reached the model's length limit, so no call in it was run.",
    "refusal": "The model declined to go on.",
}


def run_turn(agent: Agent, prompt: str, cancel: threading.Event) -> Ended:
    """Work on `prompt`. However this ends, each call in the history has its result."""
    history, redact = agent.history, agent.secrets.redact
    history.add(Message("user", redact(prompt)))
    try:
        for _ in range(agent.max_turns):
            compact_if_full(agent, cancel)
            reply, usage, stop = _fitting_reply(agent, cancel)
            history.add(message := agent.secrets.clean(reply))
            agent.emit(Replied(message.text, agent.model.target, usage))
            if stop == "end":
                if not message.text.strip():
                    agent.emit(Notice("The model's reply is empty."))
                return Ended("done", message.text)
            if stop != "tools":
                return Ended(stop, message.text, _CUT_SHORT[stop])
            for result in run_calls(agent, reply.calls, cancel):
                history.add(result)
            for remark in agent.remarks():
                history.add(Message("user", redact(remark)))
            if cancel.is_set():
                raise Cancelled("Interrupted.")
    finally:
        history.settle()
    most = f"{agent.max_turns} turn{'s' * (agent.max_turns != 1)}"
    return Ended("max_turns", error=f"Stopped at the limit of {most}.")


def _fitting_reply(agent: Agent, cancel: threading.Event) -> Reply:
    """The model's next reply, after as much compaction as its context needs."""
    while True:
        try:
            return _reply(agent, cancel)
        except ContextOverflow:
            allowed = agent.executor().policy.settings["context"]["auto_compact_enabled"]
            if not (allowed and compact(agent, agent.history.chars, cancel)):
                raise


def _reply(agent: Agent, cancel: threading.Event) -> Reply:
    policy = agent.executor().policy
    tools = [
        ToolSpec(tool.name, tool.description, tool.schema)
        for tool in agent.tools().values()
        if policy.usable(tool.name)
    ]
    stream = agent.model.stream(agent.system(), agent.history.messages, tools, cancel=cancel)
    for event in agent.secrets.clean_stream(stream):
        if isinstance(event, Reply):
            return event
        agent.emit(event)
    raise AssertionError("a stream ends with a reply")
