"""Google's generateContent format."""

import re
from collections.abc import Sequence
from itertools import groupby
from urllib.parse import quote

from mantlet.agent.models.errors import StaleReplay, Transient
from mantlet.agent.models.types import Json, Message, Stop, ToolCall, ToolSpec, Usage
from mantlet.agent.models.wire import (
    LOCAL_ID,
    Answer,
    Reader,
    Wire,
    arguments_object,
    arguments_text,
    present,
)

FOREIGN_SIGNATURE = "skip_thought_signature_validator"
STOPS: dict[str, Stop] = {"STOP": "end", "MAX_TOKENS": "length", "CONTINUATION": "length"}
BOTCHED = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "OTHER")


class GeminiReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._parts: list[Json] = []

    def count(self, event: Json) -> None:
        if usage := event.get("usageMetadata"):
            self.usage = Usage(
                usage.get("promptTokenCount", 0),
                usage.get("candidatesTokenCount", 0) + usage.get("thoughtsTokenCount", 0),
                usage.get("cachedContentTokenCount", 0),
            )

    def feed(self, event: Json) -> None:
        self.count(event)
        if (event.get("promptFeedback") or {}).get("blockReason"):
            self.stop = "refusal"
        for candidate in event.get("candidates") or ():
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._parts.append(part)
                self.add(**{"thinking" if part.get("thought") else "text": part.get("text")})
            self._finish(candidate)

    def _finish(self, candidate: Json) -> None:
        reason = candidate.get("finishReason")
        if reason in BOTCHED:
            raise Transient(f"the reply is unusable ({reason})")
        if reason == "MISSING_THOUGHT_SIGNATURE":
            raise StaleReplay(reason)
        if reason == "CONTINUATION":
            self.resume = present(continuationToken=candidate.get("continuationToken"))
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            self.stop = STOPS.get(reason, "refusal")

    def calls(self) -> list[ToolCall]:
        calls = (part["functionCall"] for part in self._parts if "functionCall" in part)
        return [ToolCall(c.get("id", ""), c["name"], arguments_text(c.get("args"))) for c in calls]

    def replay(self) -> list[Json]:
        """Runs of plain text are joined. A part with a signature must stay as it came."""
        parts: list[Json] = []
        for plain, run in groupby(self._parts, lambda part: part.keys() == {"text"}):
            if not plain:
                parts += run
            elif text := "".join(part["text"] for part in run):
                parts.append({"text": text})
        return parts


class Gemini(Wire):
    reader = GeminiReader
    history_field = "contents"

    def headers(self, key: str) -> dict[str, str]:
        return present(**{"x-goog-api-key": key})

    def _root(self, version: str) -> str:
        return self.base_url if re.search(r"/v1\w*$", self.base_url) else self.base_url + version

    def url(self, model: str) -> str:
        root = self._root("/v1beta" if re.search("-(latest|preview|exp)", model) else "/v1")
        name = quote(model.removeprefix("models/"), safe="")
        return f"{root}/models/{name}:streamGenerateContent?alt=sse"

    def models_url(self) -> str:
        return f"{self._root('/v1beta')}/models?pageSize=1000"

    def model_names(self, listing: Json) -> list[str]:
        return [model["name"].removeprefix("models/") for model in listing["models"]]

    def embeddings_url(self) -> None:
        return None

    def fields(self, model: str, system: str, tools: Sequence[ToolSpec]) -> Json:
        declarations = [
            {"name": t.name, "description": t.description, "parametersJsonSchema": t.parameters}
            for t in tools
        ]
        return present(
            systemInstruction=system and {"parts": [{"text": system}]},
            tools=declarations and [{"functionDeclarations": declarations}],
            generationConfig=present(
                maxOutputTokens=self.backend.max_output_tokens,
                thinkingConfig=present(thinkingLevel=self.backend.effort.upper()),
            ),
        )

    def assistant(self, message: Message, replay: list[Json]) -> list[Json]:
        calls: list[Json] = [
            {"functionCall": _naming(call) | {"args": arguments_object(call.arguments)}}
            for call in message.calls
        ]
        if calls:
            calls[0]["thoughtSignature"] = FOREIGN_SIGNATURE
        said = [{"text": message.text}] if message.text else []
        return [{"role": "model", "parts": replay or said + calls}]

    def user(self, answers: Sequence[Answer], text: str) -> list[Json]:
        results = [
            {"functionResponse": _naming(c) | {"response": {_field(m): m.text}}} for c, m in answers
        ]
        said = [{"text": text}] if text else []
        return [{"role": "user", "parts": parts} for parts in (results, said) if parts]


def _naming(call: ToolCall) -> Json:
    return present(id=not call.id.startswith(LOCAL_ID) and call.id, name=call.name)


def _field(result: Message) -> str:
    return "error" if result.is_error else "output"
