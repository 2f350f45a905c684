"""What the agent reports. The terminal draws these, and `--json` prints them."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from mantlet.agent.models.types import (
    Json,
    Message,
    Retrying,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    Usage,
)
from mantlet.policy.decision import Decision

Ending = Literal["done", "length", "refusal", "max_turns", "timed_out", "interrupted", "error"]


class Started(NamedTuple):
    id: str
    target: str
    workspace: str
    mode: str


class Replied(NamedTuple):
    """The model finished one reply."""

    text: str
    target: str
    usage: Usage


class ToolStarted(NamedTuple):
    call: ToolCall


class ToolFinished(NamedTuple):
    call: ToolCall
    text: str
    is_error: bool
    seconds: float


class Decided(NamedTuple):
    decision: Decision
    permitted: bool


class Compacted(NamedTuple):
    summary: str
    kept: int  # how many of the latest messages follow the summary


class Notice(NamedTuple):
    text: str


class Printed(NamedTuple):
    """The answer to a slash command."""

    text: str
    is_diff: bool = False


class Ended(NamedTuple):
    reason: Ending
    text: str = ""  # the model's last words
    error: str = ""  # why the work is not done
    usage: Usage = Usage()


Event = (
    Started
    | TextDelta
    | ThinkingDelta
    | Retrying
    | Replied
    | ToolStarted
    | ToolFinished
    | Decided
    | Compacted
    | Notice
    | Printed
    | Ended
)
Emit = Callable[[Event], None]

_TYPES: dict[type, str] = {
    Started: "start",
    TextDelta: "text",
    ThinkingDelta: "thinking",
    Retrying: "retry",
    Replied: "reply",
    ToolStarted: "tool_call",
    ToolFinished: "tool_result",
    Decided: "decision",
    Compacted: "summary",
    Notice: "notice",
    Printed: "output",
    Ended: "end",
    Message: "message",
}


def as_json(event: Event | Message, agent: str = "") -> Json:
    """One flat object. `agent` names the subagent that the event came from."""
    record: Json = {"type": _TYPES[type(event)], **({"agent": agent} if agent else {})}
    if isinstance(event, Message):
        return record | event.as_json()
    for name, value in event._asdict().items():
        if isinstance(value, Decision):
            record |= value.as_json()
        elif isinstance(value, ToolCall):
            record |= value._asdict()
        else:
            record[name] = value._asdict() if isinstance(value, Usage) else value
    return record
