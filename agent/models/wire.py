"""What a wire format must supply. The formats do no I/O."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib import import_module
from typing import ClassVar

from mantlet.agent.models.backends import Backend
from mantlet.agent.models.types import (
    Json,
    Message,
    Stop,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolSpec,
    Usage,
)

Delta = TextDelta | ThinkingDelta
Answer = tuple[ToolCall, Message]
LOCAL_ID = "local_"  # starts the id that we give a call which came without one
WIRES = {
    "openai-chat": ("openai_chat", "Chat"),
    "openai-responses": ("openai_responses", "Responses"),
    "anthropic": ("anthropic", "Anthropic"),
    "gemini": ("gemini", "Gemini"),
    "ollama": ("ollama", "Ollama"),
}


class Reader(ABC):
    """Gathers one reply from the events of its stream."""

    def __init__(self) -> None:
        self.stop: Stop | None = None  # set by the format's end marker, and by nothing else
        self.usage = Usage()
        self.resume: Json = {}  # fields to send the same request again with, to get the rest
        self.news: list[Delta] = []  # for the client to take
        self.text: list[str] = []
        self.thinking: list[str] = []

    def add(self, text: object = None, thinking: object = None) -> None:
        """Take the next piece of the answer, or of the reasoning."""
        if thinking:
            self.thinking.append(textual(thinking))
            self.news.append(ThinkingDelta(self.thinking[-1]))
        if text:
            self.text.append(textual(text))
            self.news.append(TextDelta(self.text[-1]))

    @abstractmethod
    def feed(self, event: Json) -> None: ...

    def count(self, event: Json) -> None:  # noqa: B027
        """Take token counts from an event that follows the end marker."""

    @abstractmethod
    def calls(self) -> list[ToolCall]: ...

    @abstractmethod
    def replay(self) -> list[Json]:
        """What `Wire.assistant` needs, beyond text and calls, to send this reply back."""


class Wire(ABC):
    reader: ClassVar[type[Reader]]
    history_field: ClassVar[str] = "messages"
    server_sent_events: ClassVar[bool] = True  # otherwise one JSON object a line
    replay_binds_history: ClassVar[bool] = False

    def __init__(self, backend: Backend, base_url: str) -> None:
        self.backend = backend
        self.base_url = base_url

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def models_url(self) -> str:
        return f"{self.base_url}/models"

    def model_names(self, listing: Json) -> list[str]:
        return [model["id"] for model in listing["data"]]

    def embeddings_url(self) -> str | None:
        """Where the service takes requests in OpenAI's format for embeddings, if it does."""
        return f"{self.base_url}/embeddings"

    def opening(self, system: str) -> list[Json]:
        """The start of the history, for formats that keep the system prompt there."""
        return []

    @abstractmethod
    def url(self, model: str) -> str: ...

    @abstractmethod
    def fields(self, model: str, system: str, tools: Sequence[ToolSpec]) -> Json:
        """The request's body without its history."""

    @abstractmethod
    def assistant(self, message: Message, replay: list[Json]) -> list[Json]: ...

    @abstractmethod
    def user(self, answers: Sequence[Answer], text: str) -> list[Json]:
        """All that lies between two replies: the results of calls, then what the user said."""


def wire_of(backend: Backend, base_url: str) -> Wire:
    module, name = WIRES[backend.api]
    kind: type[Wire] = getattr(import_module(f"mantlet.agent.models.{module}"), name)
    return kind(backend, base_url)


def present(**fields: object) -> Json:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value}


def textual(value: object) -> str:
    """Anything else from a server would break the screen, or every later request."""
    if not isinstance(value, str):
        raise TypeError(f"{value!r} is not text")
    return value


def arguments_text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments or {})


def arguments_object(text: str) -> Json | None:
    """None unless `text` is a JSON object."""
    try:
        value = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
