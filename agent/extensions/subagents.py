"""Subagents: the same loop with a fresh history, under the caller's limits and their own."""

import threading
from typing import TYPE_CHECKING

from pydantic import Field

from mantlet.agent.definitions.kinds import Limit, Subagent
from mantlet.agent.events import Ended
from mantlet.agent.extensions.base import Extension
from mantlet.agent.extensions.routing import routed_target
from mantlet.agent.loop.turn import run_turn
from mantlet.agent.tools.base import Context, Tool, ToolError
from mantlet.agent.tools.typed import TypedTool

if TYPE_CHECKING:
    from mantlet.agent.assembly import Assembly

_READING = ("Read", "Glob", "Grep", "List", "MemorySearch")
_ROLE = "You are a subagent. Your last message is your report, and all that your caller will see."


class Subagents(Extension):
    def __init__(self, assembly: "Assembly") -> None:
        self.assembly = assembly
        self.session = session = assembly.session
        subagents = self

        class Task(TypedTool):
            """Hand a task to a subagent, which sees only your prompt and returns a report.
            Read-only agents that you call together run in parallel."""

            time_limit = None  # The turn's time-out covers it.
            agent: str
            prompt: str = Field(min_length=1)

            def read_only(self, context: Context) -> bool:
                return subagents.only_reads(session.library.subagent(self.agent))

            def run(self, context: Context) -> str:
                ended = subagents.run(
                    session.library.subagent(self.agent), self.prompt, context.cancel
                )
                if ended.error:
                    raise ToolError(f"{ended.text}\n[{ended.error}]".strip())
                return ended.text or "[The subagent reported nothing.]"

        self.tool = Task.tool()

    def tools(self) -> list[Tool]:
        return [self.tool]

    def instructions(self) -> str:
        return f"Agents for Task:{self.session.library.agent_listing}"

    def target(self, agent: Subagent) -> str:
        """Its own target, else its route's. Empty for the session's model."""
        routes = self.session.executor.policy.settings["model_routing"]["routes"]
        return agent.target or routed_target(routes, agent.name, agent.description)

    def only_reads(self, agent: Subagent) -> bool:
        policy = self.assembly.executor(self._limits(agent)).policy
        others = (name for name in self.assembly.shared_tools() if name not in _READING)
        return policy.mode == "plan" or not any(map(policy.usable, others))

    def run(self, agent: Subagent, prompt: str, cancel: threading.Event) -> Ended:
        """Start `agent`, if the rules let the caller."""
        self.assembly.executor(self.assembly.limits()).authorize("Task", agent.name)
        return self.fork(agent, prompt, cancel, self.target(agent))

    def fork(
        self, agent: Subagent, prompt: str, cancel: threading.Event, target: str = ""
    ) -> Ended:
        session = self.session
        child = self.assembly.subagent(
            agent.name,
            "\n\n".join(filter(None, [_ROLE, agent.system_prompt, agent.body])),
            self._limits(agent),
        )
        child = child._replace(
            model=session.targets.resolve(target) if target else session.model,
            max_turns=min(agent.max_turns or session.max_turns, session.max_turns),
        )
        return run_turn(child, prompt, cancel)

    def _limits(self, agent: Subagent) -> tuple[Limit, ...]:
        return (*self.assembly.limits(), *agent.limits())
