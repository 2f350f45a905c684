"""What the loop is given: the main agent, or a subagent."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from mantlet.agent.events import Emit
from mantlet.agent.loop.history import History
from mantlet.agent.models.secrets import Secrets
from mantlet.agent.models.types import Model
from mantlet.agent.tools.base import Tool
from mantlet.sandbox.executor import Executor


class Agent(NamedTuple):
    model: Model
    history: History
    emit: Emit
    secrets: Secrets
    now: Callable[[], float]  # the time that counts towards time-outs
    max_turns: int  # requests to the model for one prompt
    # These are asked afresh at each step, since skills, servers and saved rules come and go.
    system: Callable[[], str]
    tools: Callable[[], Mapping[str, Tool]]
    executor: Callable[[], Executor]
    remarks: Callable[[], list[str]]  # what the user said while refusing calls
