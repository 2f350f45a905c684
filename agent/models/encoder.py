"""Encodes a conversation for one target, doing the work only for what is new."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

from mantlet.agent.models.types import Json, Message, ToolCall
from mantlet.agent.models.wire import Answer, Wire, arguments_object

MISSING = Message("tool", "This call has no result.", is_error=True)


class Encoded(NamedTuple):
    start: str  # digest of the system prompt and the tools
    messages: list[Message]
    items: list[bytes]
    digest: str  # of `start` and of all items
    ids: set[str]


def encode(value: object) -> bytes:
    # Services refuse a lone surrogate, and one in the history would spoil every later request.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def sendable(call: ToolCall) -> ToolCall:
    """The call in a form that every service takes back. A model can write one that none does."""
    arguments = "{}" if arguments_object(call.arguments) is None else call.arguments
    return ToolCall(call.id, re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "_", arguments)


class Encoder:
    def __init__(self, wire: Wire, target: str, redact: Callable[[str], str]) -> None:
        self._wire = wire
        self._target = target
        self._redact = redact
        self._refused: set[str] = set()
        # Replaced whole and never changed, so threads need no lock.
        self._settled: Encoded | None = None

    def encode(self, start: str, messages: Sequence[Message]) -> Encoded:
        messages = list(messages)
        done = self._settled
        if not (done and done.start == start and _continues(messages, done.messages)):
            done = Encoded(start, [], [], start, set())
        *earlier, last = _steps(messages[len(done.messages) :])
        # The last step may still grow: the user can add to it before any reply comes.
        done = self._settled = self._extend(done, earlier)
        return self._extend(done, [last])

    def stamp(self, replay: list[Json], digest: str) -> Json:
        """The `replay` of a message that answered the history with this digest."""
        return {"target": self._target, "after": digest, "items": replay}

    def refuse(self, messages: Sequence[Message]) -> bool:
        """Send these messages without their replay from now on. False if that changes nothing."""
        digests = {message.replay["after"] for message in messages if message.replay}
        news = digests - self._refused
        self._refused |= news
        self._settled = None
        return bool(news)

    def _extend(self, done: Encoded, steps: list[list[Message]]) -> Encoded:
        messages, items, ids = done.messages.copy(), done.items.copy(), done.ids.copy()
        digest = done.digest
        for step in steps:
            new = [encode(item) for item in self._step(step, digest, ids)]
            digest = sha256(b"".join([digest.encode(), *new])).hexdigest()[:32]
            messages += step
            items += new
        return Encoded(done.start, messages, items, digest, ids)

    def _step(self, step: list[Message], digest: str, ids: set[str]) -> Iterator[Json]:
        results = {message.call_id: message for message in step if message.role == "tool"}
        answers: list[Answer] = []
        if step and _is_reply(reply := step[0]):
            replay = self._replay(reply, digest)
            for call in reply.calls:
                result = results.get(call.id, MISSING)
                sent = sendable(call)
                # Another service's ids may repeat, or hold characters that this one refuses.
                if not replay and (call.id in ids or not re.fullmatch(r"(?a)[\w-]{1,40}", call.id)):
                    sent = sent._replace(id=f"call_{digest[:16]}_{len(answers)}")
                ids.add(sent.id)
                answers.append((sent, result._replace(text=self._redact(result.text))))
            calls = tuple(call for call, _ in answers)
            yield from self._wire.assistant(reply._replace(calls=calls), replay)
        said = "\n\n".join(m.text for m in step if m.role == "user" and m.text.strip())
        if answers or said:
            yield from self._wire.user(answers, self._redact(said))

    def _replay(self, message: Message, digest: str) -> list[Json]:
        replay = message.replay
        if not replay or replay["target"] != self._target or replay["after"] in self._refused:
            return []
        if self._wire.replay_binds_history and replay["after"] != digest:
            return []
        items: list[Json] = replay["items"]
        return items


def _is_reply(message: Message) -> bool:
    """Services refuse an empty reply in the history, so one is left out."""
    return message.role == "assistant" and bool(message.calls or message.text.strip())


def _continues(messages: list[Message], settled: list[Message]) -> bool:
    size = len(settled)
    return len(messages) > size and _is_reply(messages[size]) and messages[:size] == settled


def _steps(messages: list[Message]) -> list[list[Message]]:
    """Cut before each reply."""
    steps: list[list[Message]] = [[]]
    for message in messages:
        if _is_reply(message) and steps[-1]:
            steps.append([])
        steps[-1].append(message)
    return steps
