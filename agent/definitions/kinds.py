"""The fields of subagents, skills and commands."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from mantlet.policy.errors import ConfigError
from mantlet.policy.modes import parse_mode
from mantlet.rules.errors import RuleError
from mantlet.rules.rule import Verdict
from mantlet.rules.syntax import parse_rule
from mantlet.rules.tools import canonical_tool

MAX_TOOLS = 500


class Limit(NamedTuple):
    """The arguments of `Policy.narrowed`: all that an extension can say about permissions."""

    mode: str | None = None
    tools: tuple[str, ...] | None = None


def split_names(value: object) -> object:
    """Part text at the commas and spaces that are outside parentheses."""
    if not isinstance(value, str):
        return value
    names, depth, start = [], 0, 0
    for mark in re.finditer(r"[(),\s]", value + ","):
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if depth == 0 and mark[0] not in "()":
            names.append(value[start : mark.start()])
            start = mark.end()
    if depth:
        raise ValueError("its parentheses do not match")
    return [name for name in names if name]


def _tools(entries: tuple[str, ...]) -> tuple[str, ...]:
    for entry in dict.fromkeys(entries):
        # Other agents have tools that mantlet lacks. Naming one grants nothing, so it may stay.
        if "(" in entry and canonical_tool(entry.partition("(")[0]):
            try:
                parse_rule(Verdict.ALLOW, entry, "")
            except RuleError as error:
                raise ValueError(error) from error
    return entries


def _mode(text: str) -> str:
    try:
        return parse_mode(text)
    except ConfigError as error:
        raise ValueError(error) from error


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.:-]{0,63}", text):
        raise ValueError("write up to 64 letters, digits, hyphens or underscores")
    return text.lower()


Tools = Annotated[
    tuple[str, ...],
    Field(max_length=MAX_TOOLS),
    BeforeValidator(split_names),
    AfterValidator(_tools),
]


class Definition(BaseModel):
    name: Annotated[str, AfterValidator(_name)]
    description: str = ""
    allowed_tools: Tools | None = None
    # A file cannot set these.
    path: str = Field(exclude=True)
    body: str = Field(default="", exclude=True)
    inherited: tuple[Limit, ...] = Field(default=(), exclude=True)  # from one that this replaces

    def limits(self) -> tuple[Limit, ...]:
        return (*self.inherited, Limit(tools=self.allowed_tools))

    def summary(self) -> str:
        return " ".join((self.description or self.body.partition("\n")[0])[:1024].split())


class Subagent(Definition):
    permission_mode: Annotated[str, AfterValidator(_mode)] | None = None
    max_turns: int | None = Field(default=None, ge=1)
    system_prompt: str = ""
    target: str = ""

    def limits(self) -> tuple[Limit, ...]:
        return (*self.inherited, Limit(self.permission_mode, self.allowed_tools))


class Skill(Definition):
    description: str = Field(min_length=1)


class Command(Definition):
    context: Annotated[Literal["inline", "fork"], BeforeValidator(lambda v: str(v).lower())] = (
        "inline"
    )
    agent: str = ""  # the subagent that a fork runs as
