"""Subagents: the same loop with a fresh history, under the caller's limits and their own."""

import re
import threading
from typing import TYPE_CHECKING, Annotated, Any

from mantlet.agent.definitions.kinds import Definition, Limit
from mantlet.agent.events import Ended
from mantlet.agent.extensions.base import Extension
from mantlet.agent.loop.turn import run_turn
from mantlet.agent.tools.base import Arguments, Context, ToolError
from mantlet.agent.tools.typed import typed_tool

if TYPE_CHECKING:
    from mantlet.agent.assembly import Assembly

_READING = ("Read", "Glob", "Grep", "List", "MemorySearch")
_ROLE = "You are a subagent. Your last message is your report, and all that your caller will see."
_SIGNS = {
    "planning": r"plan(s|ner|ning)?|architect\w*|design\w*",
    "exploration": r"scout\w*|explor\w*|search\w*|finds?|finder|research\w*",
    "testing": r"test\w*|qa",
    "documentation": r"docs?|document\w*|readme",
    "fast": r"fast|quick\w*",
    "coding": r"cod(e|er|ing)|patch\w*|implement\w*|refactor\w*|edit\w*|fix\w*",
}


def route_of(name: str, description: str) -> str:
    """The first telling word decides, and the name comes first."""
    for word in re.findall(r"[a-z]+", f"{name} {description}".lower()):
        for route, signs in _SIGNS.items():
            if re.fullmatch(signs, word):
                return route
    return "default"


class Subagents(Extension):
    def __init__(self, assembly: "Assembly") -> None:
        self.assembly = assembly
        self.session = assembly.session
        # Task has no time-out of its own: the turn's covers it.
        self.offered = [typed_tool("Task", self._task, read_only=self._only_reads, timeout=None)]

    def instructions(self) -> str:
        return f"Agents for Task:{self.session.library.agent_listing}"

    def target(self, agent: Definition) -> str:
        """Its own target, else its route's. Empty for the session's model.

        No route is built in, so code goes only where the user sends it.
        """
        routes: dict[Any, str] = self.session.executor.policy.settings["model_routing"]["routes"]
        route = route_of(agent.name, agent.description)
        return agent.target or routes.get(route) or routes.get("default", "")

    def run(self, agent: Definition, prompt: str, cancel: threading.Event) -> Ended:
        """Start `agent`, if the rules let the caller."""
        self.assembly.executor(self.assembly.limits()).authorize("Task", agent.name)
        return self.fork(agent, prompt, cancel, self.target(agent))

    def fork(
        self, agent: Definition, prompt: str, cancel: threading.Event, target: str = ""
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

    def _task(self, context: Context, agent: str, prompt: Annotated[str, {"minLength": 1}]) -> str:
        """Hand a task to a subagent, which sees only your prompt and returns a report.
        Read-only agents that you call together run in parallel."""
        ended = self.run(self.session.library.subagent(agent), prompt, context.cancel)
        if ended.error:
            raise ToolError(f"{ended.text}\n[{ended.error}]".strip())
        return ended.text or "[The subagent reported nothing.]"

    def _only_reads(self, executor: object, arguments: Arguments) -> bool:
        agent = self.session.library.subagent(arguments["agent"])
        policy = self.assembly.executor(self._limits(agent)).policy
        others = (tool for tool in self.assembly.shared_tools() if tool not in _READING)
        return policy.mode == "plan" or not any(map(policy.usable, others))

    def _limits(self, agent: Definition) -> tuple[Limit, ...]:
        return (*self.assembly.limits(), *agent.limits())
