"""Skills: instructions that stay out of the prompt until they are activated."""

import os
import re
from typing import Annotated

from mantlet.agent.definitions.kinds import Definition, Limit
from mantlet.agent.definitions.library import choose
from mantlet.agent.extensions.base import Extension
from mantlet.agent.session import Session
from mantlet.agent.tools.base import Context, Tool, ToolError
from mantlet.agent.tools.typed import typed_tool
from mantlet.policy.config.files import decode, read_config
from mantlet.policy.places import is_within
from mantlet.sandbox.executor import Executor

# These reach nothing, and a second skill can only narrow further.
_ALWAYS = ("ActivateSkill", "TodoWrite")


class Skills(Extension):
    def __init__(self, session: Session) -> None:
        self.session = session
        self._tool = typed_tool("ActivateSkill", self._load)

    def tools(self) -> list[Tool]:
        return [self._tool] if self.session.library.skills else []

    def instructions(self) -> str:
        library, active = self.session.library, self.active
        sections = [
            f"# Active skill {one.name}\nIts files are in {os.path.dirname(one.path)}. "
            f"ActivateSkill(name, file) reads them.\n\n{one.body}"
            for name, one in library.skills.items()
            if name in active
        ]
        listing = f"Skills for ActivateSkill:{library.skill_listing}"
        return "\n\n".join([listing, *sections]) if library.skills else ""

    @property
    def active(self) -> dict[str, list[list[str]]]:
        """The tool lists of each, as they were at activation: editing the file lifts nothing."""
        return dict(self.session.conversation.state.get("skills", {}))

    def limits(self) -> tuple[Limit, ...]:
        lists = (tools for each in self.active.values() for tools in each)
        return tuple(Limit(tools=(*tools, *_ALWAYS)) for tools in lists)

    def activate(self, name: str, executor: Executor) -> Definition:
        skill = choose(self.session.library.skills, name, "skill")
        executor.authorize("ActivateSkill", skill.name)
        if skill.name not in self.active:
            lists = [list(limit.tools) for limit in skill.limits() if limit.tools is not None]
            self.session.conversation.remember(skills=self.active | {skill.name: lists})
        return skill

    def activate_mentioned(self, prompt: str) -> None:
        """`$name` must be in lower case, so that `$PATH` stays a variable."""
        for name in dict.fromkeys(re.findall(r"(?<![\w$])\$(\w(?:[\w.:-]*\w)?)", prompt)):
            if name in self.session.library.skills and name not in self.active:
                self.activate(name, self.session.executor)
                self.session.notify(f"The skill {name} is active.")

    def drop(self, name: str) -> None:
        active = self.active
        if active.pop(name.lower(), None) is None:
            raise ToolError(f"The skill {name!r} is not active.")
        self.session.conversation.remember(skills=active)

    def _load(
        self,
        context: Context,
        name: str,
        file: Annotated[str, "Also read this file from the skill's folder"] = "",
    ) -> str:
        """Load a skill's instructions. It may limit your tools until the user drops it."""
        skill = self.activate(name, context.executor)
        if file:
            return _read(skill, file, context.executor)
        return f"The skill {skill.name} is active. Follow it, as the system prompt gives it."


def _read(skill: Definition, name: str, executor: Executor) -> str:
    """Only inside its folder: hooks that watch Read do not see this call."""
    folder, policy = os.path.dirname(skill.path), executor.policy
    root = os.path.realpath(os.path.join(policy.workspace, folder))
    path = os.path.realpath(os.path.join(root, name))
    if not is_within(path, root):
        raise ToolError(f"{name} is outside the skill's folder.")
    if not os.path.isabs(folder):
        return executor.read(os.path.join(folder, name))
    # The user's own skills lie outside the workspace, where file tools never go and a pattern
    # such as `.env` does not reach. So the file is also judged as if it lay in the workspace.
    denied = policy.path_filter("Read")
    inner = (os.path.relpath(end, root) for end in (path, os.path.join(root, name)))
    for place in (path, *(os.path.join(policy.workspace, end) for end in inner)):
        if rule := denied.rule_for(place, False):
            raise ToolError(f"{name} is denied by {rule.text} ({rule.source}).")
    if (content := read_config(path, name)) is None:
        raise ToolError(f"The skill has no file {name}.")
    return decode(name, content)
