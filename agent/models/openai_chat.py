"""OpenAI's Chat Completions format, which Venice, LiteLLM, llama.cpp and vLLM speak too."""

from collections.abc import Sequence

from mantlet.agent.models.errors import Transient
from mantlet.agent.models.framing import DONE
from mantlet.agent.models.types import Json, Message, Stop, ToolCall, ToolSpec, Usage
from mantlet.agent.models.wire import Answer, Reader, Wire, arguments_text, present

FINISHED = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "tool_use")
SIGNATURES = ("thought_signature", "extra_content", "provider_specific_fields")


class ChatReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._finish = ""
        self._refused = False
        self._calls: list[Json] = []
        self._open: dict[object, Json] = {}
        self._extra: Json = {}
        self._reasoning: list[str] = []

    def feed(self, event: Json) -> None:
        if DONE in event:
            self.stop = self._stop()
        if usage := event.get("usage"):
            self.usage = Usage(
                usage.get("prompt_tokens") or 0,
                usage.get("completion_tokens") or 0,
                (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
            )
        for choice in event.get("choices") or ():
            self._finish = choice.get("finish_reason") or self._finish
            delta = choice.get("delta") or {}
            self._refused |= bool(delta.get("refusal"))
            self._reasoning.append(delta.get("reasoning_content") or "")
            thinking = delta.get("reasoning_content") or delta.get("reasoning")
            self.add(_text(delta.get("content") or delta.get("refusal")), thinking)
            self._extra |= _signatures(delta)
            if details := delta.get("reasoning_details"):
                self._extra.setdefault("reasoning_details", []).extend(details)
            for piece in delta.get("tool_calls") or ():
                self._add(piece)

    def _add(self, piece: Json) -> None:
        call = self._open.get(piece.get("index"))
        # Some servers give every call the same index, and tell them apart by id alone.
        if call is None or (call["id"] and piece.get("id") not in (None, "", call["id"])):
            call = {"id": "", "name": "", "arguments": [], "extra": {}}
            self._open[piece.get("index")] = call
            self._calls.append(call)
        function = piece.get("function") or {}
        call["id"] = piece.get("id") or call["id"]
        if function.get("name") not in (None, call["name"]):
            call["name"] += function["name"]
        call["arguments"].append(arguments_text(function.get("arguments") or ""))
        call["extra"] |= _signatures(piece)

    def _stop(self) -> Stop:
        # A gateway may close the stream properly after its upstream broke off.
        if self._finish == "error" or (self._calls and not self._finish):
            raise Transient("the reply was cut off")
        if self._refused or self._finish == "content_filter":
            return "refusal"
        return "end" if not self._finish or self._finish.lower() in FINISHED else "length"

    def calls(self) -> list[ToolCall]:
        return [ToolCall(c["id"], c["name"], "".join(c["arguments"])) for c in self._calls]

    def replay(self) -> list[Json]:
        """Further fields of the message, then of each call."""
        extra = self._extra | present(reasoning_content="".join(self._reasoning))
        return [extra, *(call["extra"] for call in self._calls)]


def _text(content: object) -> object:
    """Some servers send a list of parts, with the reasoning among them."""
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content


def _signatures(piece: Json) -> Json:
    return {name: piece[name] for name in SIGNATURES if piece.get(name)}


def function_tools(tools: Sequence[ToolSpec]) -> list[Json]:
    return [{"type": "function", "function": tool._asdict()} for tool in tools]


class Chat(Wire):
    reader = ChatReader

    def url(self, model: str) -> str:
        return f"{self.base_url}/chat/completions"

    def fields(self, model: str, system: str, tools: Sequence[ToolSpec]) -> Json:
        venice = self.backend.name == "venice" or "//api.venice.ai/" in self.base_url
        limit = "max_completion_tokens" if "//api.openai.com/" in self.base_url else "max_tokens"
        return present(
            model=model,
            stream=True,
            stream_options={"include_usage": True},
            tools=function_tools(tools),
            reasoning_effort=self.backend.effort,
            venice_parameters=venice and {"include_venice_system_prompt": False},
            **{limit: self.backend.max_output_tokens},
        )

    def opening(self, system: str) -> list[Json]:
        return [{"role": "system", "content": system}] if system else []

    def assistant(self, message: Message, replay: list[Json]) -> list[Json]:
        extra, *call_extras = replay or [{}] * (1 + len(message.calls))
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            | more
            for c, more in zip(message.calls, call_extras, strict=True)
        ]
        fields = {"role": "assistant", "content": message.text or None}
        return [fields | present(tool_calls=calls) | extra]

    def user(self, answers: Sequence[Answer], text: str) -> list[Json]:
        results = [{"role": "tool", "tool_call_id": c.id, "content": m.text} for c, m in answers]
        return results + ([{"role": "user", "content": text}] if text else [])
