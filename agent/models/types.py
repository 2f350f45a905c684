"""What the loop and the backends say to each other, in no vendor's format."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

Json = dict[str, Any]
Stop = Literal["end", "tools", "length", "refusal"]


class ToolSpec(NamedTuple):
    name: str
    description: str
    parameters: Json  # a JSON Schema of type "object"


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str  # JSON text as the model wrote it, so possibly malformed


class Message(NamedTuple):
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ToolCall, ...] = ()  # of an assistant
    call_id: str = ""  # of a tool: the call that this answers
    is_error: bool = False  # of a tool
    # Of an assistant: the reply in its vendor's form, with signatures and encrypted reasoning.
    # Only the target that wrote it reads it; any other uses `text` and `calls`.
    replay: Json | None = None

    def as_json(self) -> Json:
        fields = {**self._asdict(), "calls": [call._asdict() for call in self.calls]}
        return {name: value for name, value in fields.items() if value}

    @classmethod
    def from_json(cls, data: Json) -> "Message":
        calls = tuple(ToolCall(**call) for call in data.get("calls", ()))
        fields = {name: data[name] for name in cls._fields if name in data}
        return cls(**fields)._replace(calls=calls)


class Usage(NamedTuple):
    input_tokens: int = 0  # the whole prompt, cached or not
    output_tokens: int = 0  # reasoning included
    cached_tokens: int = 0  # the part of the prompt that was read from a cache

    def plus(self, other: "Usage") -> "Usage":
        return Usage(*(a + b for a, b in zip(self, other, strict=True)))


class TextDelta(NamedTuple):
    text: str


class ThinkingDelta(NamedTuple):
    text: str


class Retrying(NamedTuple):
    """The request starts again after `delay` seconds. Any text streamed so far is void."""

    reason: str
    delay: float
    attempt: int


class Reply(NamedTuple):
    """The last event of a stream. It has calls only if `stop` is "tools"."""

    message: Message
    usage: Usage = Usage()
    stop: Stop = "end"


StreamEvent = TextDelta | ThinkingDelta | Retrying | Reply


class Model(Protocol):
    @property
    def target(self) -> str:
        """MODEL@BACKEND."""

    def stream(
        self,
        system: str,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        *,
        cancel: threading.Event | None = None,
    ) -> Iterator[StreamEvent]:
        """Yield events and last a Reply, or raise ModelError. Several threads may call this."""
