"""The fields of subagents, skills and commands."""

import re
from typing import NamedTuple

from mantlet.agent.definitions import values
from mantlet.policy.modes import Mode
from mantlet.rules.rule import Verdict
from mantlet.rules.syntax import parse_rule
from mantlet.rules.tools import canonical_tool

MAX_TOOLS = 500


class Limit(NamedTuple):
    """The arguments of `Policy.narrowed`: all that an extension can say about permissions."""

    mode: str | None = None
    tools: tuple[str, ...] | None = None


class Definition(NamedTuple):
    """A subagent, a skill or a command. Its Kind says which fields a file can set."""

    name: str
    path: str
    body: str = ""
    inherited: tuple[Limit, ...] = ()  # from one that this replaces
    description: str = ""
    allowed_tools: tuple[str, ...] | None = None
    permission_mode: str | None = None
    max_turns: int | None = None
    system_prompt: str = ""
    target: str = ""
    context: str = "inline"
    agent: str = ""  # the subagent that a command's fork runs as

    def limits(self) -> tuple[Limit, ...]:
        return (*self.inherited, Limit(self.permission_mode, self.allowed_tools))

    def summary(self, most: int) -> str:
        line = " ".join((self.description or self.body.partition("\n")[0])[:1024].split())
        return line if len(line) <= most else line[: most - 1] + "…"


class Kind(NamedTuple):
    folder: str
    pattern: str  # of the files in it. The group gives the name, unless the file sets one.
    keys: values.Readers
    required: tuple[str, ...] = ()
    depth: int = 2  # the most parts of such a file's path


def _name(value: object) -> str:
    if not re.fullmatch(r"\w[\w.:-]{0,63}", text := "-".join(values.text(value).split())):
        raise ValueError("write up to 64 letters, digits, hyphens or underscores")
    return text.lower()


def _tools(value: object) -> tuple[str, ...]:
    if len(entries := values.names(value)) > MAX_TOOLS:
        raise ValueError(f"more than {MAX_TOOLS} tools")
    for entry in dict.fromkeys(entries):
        # Other agents have tools that mantlet lacks. Naming one grants nothing, so it may stay.
        if "(" in entry and canonical_tool(entry.partition("(")[0]):
            parse_rule(Verdict.ALLOW, entry, "")
    return entries


_SHARED: values.Readers = {"name": _name, "description": values.text, "allowed_tools": _tools}
SUBAGENT = Kind(
    "agents",
    r"(?:[^/]+/)?([^/]+)\.(?:toml|md)",
    {
        **_SHARED,
        "permission_mode": values.choice(*Mode),
        "max_turns": values.number(int),
        "system_prompt": values.text,
        "target": values.text,
    },
)
SKILL = Kind("skills", r"([^/]+)/skill\.md", _SHARED, required=("description",))
COMMAND = Kind(
    "commands",
    r"(.+)\.md",
    {**_SHARED, "context": values.choice("inline", "fork"), "agent": values.text},
    depth=5,
)
