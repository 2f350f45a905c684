"""Ollama's own chat format. Its OpenAI-compatible one cannot set the size of the context."""

from collections.abc import Sequence

from mantlet.agent.models.openai_chat import function_tools
from mantlet.agent.models.types import Json, Message, ToolCall, ToolSpec, Usage
from mantlet.agent.models.wire import (
    Answer,
    Reader,
    Wire,
    arguments_object,
    arguments_text,
    present,
)


class OllamaReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._calls: list[ToolCall] = []

    def feed(self, event: Json) -> None:
        message = event.get("message") or {}
        self.add(message.get("content"), message.get("thinking"))
        for call in message.get("tool_calls") or ():
            function = call["function"]
            arguments = arguments_text(function.get("arguments"))
            self._calls.append(ToolCall(call.get("id", ""), function["name"], arguments))
        if event.get("done"):
            self.usage = Usage(event.get("prompt_eval_count", 0), event.get("eval_count", 0))
            self.stop = "length" if event.get("done_reason") == "length" else "end"

    def calls(self) -> list[ToolCall]:
        return self._calls

    def replay(self) -> list[Json]:
        return [present(thinking="".join(self.thinking))]


class Ollama(Wire):
    reader = OllamaReader
    server_sent_events = False

    def _root(self) -> str:
        return self.base_url.removesuffix("/v1").removesuffix("/api")

    def url(self, model: str) -> str:
        return f"{self._root()}/api/chat"

    def models_url(self) -> str:
        return f"{self._root()}/api/tags"

    def model_names(self, listing: Json) -> list[str]:
        return [model.get("name") or model["model"] for model in listing["models"]]

    def embeddings_url(self) -> str:
        return f"{self._root()}/v1/embeddings"

    def fields(self, model: str, system: str, tools: Sequence[ToolSpec]) -> Json:
        backend = self.backend
        # By default the server drops old messages that do not fit, and says nothing.
        return {"truncate": False, "shift": False} | present(
            model=model,
            stream=True,
            tools=function_tools(tools),
            think=backend.effort,
            options=present(num_ctx=backend.context_tokens, num_predict=backend.max_output_tokens),
        )

    def opening(self, system: str) -> list[Json]:
        return [{"role": "system", "content": system}] if system else []

    def assistant(self, message: Message, replay: list[Json]) -> list[Json]:
        calls = [
            {"id": c.id, "function": {"name": c.name, "arguments": arguments_object(c.arguments)}}
            for c in message.calls
        ]
        fields = {"role": "assistant", "content": message.text} | present(tool_calls=calls)
        return [fields | (replay[0] if replay else {})]

    def user(self, answers: Sequence[Answer], text: str) -> list[Json]:
        results = [
            {"role": "tool", "tool_name": c.name, "tool_call_id": c.id, "content": m.text}
            for c, m in answers
        ]
        return results + ([{"role": "user", "content": text}] if text else [])
