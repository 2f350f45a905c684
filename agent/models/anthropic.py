"""Anthropic's Messages format."""

from collections import defaultdict
from collections.abc import Sequence

from mantlet.agent.models.errors import ContextOverflow, Transient
from mantlet.agent.models.types import Json, Message, Stop, ToolCall, ToolSpec, Usage
from mantlet.agent.models.wire import (
    Answer,
    Reader,
    Wire,
    arguments_object,
    arguments_text,
    present,
)

VERSION = "2026-10-21"
MAX_TOKENS = 32_000  # the field is required; every current model can write this many
STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "tool_use": "end",
    "stop_sequence": "end",
    "pause_turn": "end",
    "refusal": "refusal",
}


class AnthropicReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[int, list[str]] = defaultdict(list)
        self._counts: defaultdict[str, int] = defaultdict(int)
        self._reason = ""

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._count(event["message"])
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                self._add(event["index"], block)
            case "content_block_delta":
                self._add(event["index"], event["delta"])
            case "message_delta":
                self._reason = event["delta"].get("stop_reason") or self._reason
                self._count(event)
            case "message_stop":
                self.stop = self._stop()

    def _add(self, index: int, delta: Json) -> None:
        if "signature" in delta:
            self._blocks[index]["signature"] = delta["signature"]
        piece = delta.get("text") or delta.get("thinking") or delta.get("partial_json") or ""
        self._pieces[index].append(piece)
        self.add(delta.get("text"), delta.get("thinking"))

    def _count(self, holder: Json) -> None:
        counts = self._counts
        counts.update(present(**holder.get("usage") or {}))
        cached = counts["cache_read_input_tokens"]
        prompt = counts["input_tokens"] + counts["cache_creation_input_tokens"] + cached
        self.usage = Usage(prompt, counts["output_tokens"], cached)

    def _stop(self) -> Stop:
        if self._reason == "model_context_window_exceeded":
            raise ContextOverflow("the reply ran into the end of the context window")
        if self._reason in ("", "schema_enforcement_failed"):
            raise Transient(f"the reply is unusable ({self._reason or 'no stop reason'})")
        return STOPS.get(self._reason, "length")

    def _arguments(self, index: int) -> str:
        return "".join(self._pieces[index]) or arguments_text(self._blocks[index].get("input"))

    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(block["id"], block["name"], self._arguments(index))
            for index, block in self._blocks.items()
            if block["type"] == "tool_use"
        ]

    def replay(self) -> list[Json]:
        for index, block in self._blocks.items():
            if block["type"] in ("text", "thinking"):
                block[block["type"]] = "".join(self._pieces[index])
            elif block["type"] == "tool_use":
                block["input"] = arguments_object(self._arguments(index))
        # The service writes blank text blocks, but refuses to read them.
        return [b for b in self._blocks.values() if b["type"] != "text" or b["text"].strip()]


class Anthropic(Wire):
    reader = AnthropicReader
    replay_binds_history = True

    def headers(self, key: str) -> dict[str, str]:
        return super().headers(key) | {"anthropic-version": VERSION}

    def url(self, model: str) -> str:
        return f"{self.base_url.removesuffix('/v1')}/v1/messages"

    def models_url(self) -> str:
        return f"{self.base_url.removesuffix('/v1')}/v1/models?limit=1000"

    def embeddings_url(self) -> None:
        return None

    def fields(self, model: str, system: str, tools: Sequence[ToolSpec]) -> Json:
        cache = {"cache_control": {"type": "ephemeral"}}
        return cache | present(
            model=model,
            stream=True,
            max_tokens=self.backend.max_output_tokens or MAX_TOKENS,
            # A mark of its own keeps tools and system prompt cached when the history changes.
            system=system and [{"type": "text", "text": system} | cache],
            tools=[
                {"name": t.name, "description": t.description, "input_schema": t.parameters}
                for t in tools
            ],
            output_config=present(effort=self.backend.effort),
        )

    def assistant(self, message: Message, replay: list[Json]) -> list[Json]:
        calls = [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": arguments_object(c.arguments)}
            for c in message.calls
        ]
        return [{"role": "assistant", "content": replay or _text(message.text) + calls}]

    def user(self, answers: Sequence[Answer], text: str) -> list[Json]:
        results = [
            {"type": "tool_result", "tool_use_id": c.id}
            | present(content=m.text, is_error=m.is_error)
            for c, m in answers
        ]
        return [{"role": "user", "content": results + _text(text)}]


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []
