"""OpenAI's Responses format."""

import json
from collections.abc import Sequence
from hashlib import sha256

from mantlet.agent.models.errors import failure
from mantlet.agent.models.types import Json, Message, ToolCall, ToolSpec, Usage
from mantlet.agent.models.wire import Answer, Reader, Wire, present


class ResponsesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self.add(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.add(thinking=event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._end(event["response"], event["type"] == "response.completed")
            case "response.failed":
                raise failure(json.dumps(event["response"].get("error") or "the response failed"))

    def _end(self, response: Json, completed: bool) -> None:
        self._items = self._items or response.get("output") or []
        messages = [item for item in self._items if item["type"] == "message"]
        parts = [part for item in messages for part in item["content"]]
        if not self.text:
            self.add("".join(p.get("text") or p.get("refusal") or "" for p in parts))
        usage = response.get("usage") or {}
        self.usage = Usage(
            usage.get("input_tokens") or 0,
            usage.get("output_tokens") or 0,
            (usage.get("input_tokens_details") or {}).get("cached_tokens") or 0,
        )
        reason = (response.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter" or any(part["type"] == "refusal" for part in parts):
            self.stop = "refusal"
        elif completed and all(item.get("status") != "incomplete" for item in self._items):
            self.stop = "end"
        else:
            self.stop = "length"

    def calls(self) -> list[ToolCall]:
        calls = (item for item in self._items if item["type"] == "function_call")
        return [ToolCall(call["call_id"], call["name"], call["arguments"]) for call in calls]

    def replay(self) -> list[Json]:
        return self._items


class Responses(Wire):
    reader = ResponsesReader
    history_field = "input"

    def url(self, model: str) -> str:
        return f"{self.base_url}/responses"

    def fields(self, model: str, system: str, tools: Sequence[ToolSpec]) -> Json:
        return {"store": False} | present(
            model=model,
            stream=True,
            instructions=system,
            # Strict mode would make every optional argument required.
            tools=[{"type": "function", **tool._asdict(), "strict": False} for tool in tools],
            # Requests with the same key go to the machine that has their prefix cached.
            prompt_cache_key=sha256(system.encode(errors="replace")).hexdigest()[:32],
            max_output_tokens=self.backend.max_output_tokens,
            reasoning=present(effort=self.backend.effort),
        )

    def assistant(self, message: Message, replay: list[Json]) -> list[Json]:
        said = {"type": "message", "role": "assistant", "content": message.text}
        calls = [
            {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
            for c in message.calls
        ]
        return replay or ([said, *calls] if message.text else calls)

    def user(self, answers: Sequence[Answer], text: str) -> list[Json]:
        results = [
            {"type": "function_call_output", "call_id": c.id, "output": m.text} for c, m in answers
        ]
        return results + ([{"role": "user", "content": text}] if text else [])
