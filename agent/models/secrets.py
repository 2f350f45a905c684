"""The keys and tokens that this process holds, and their removal from text."""

import json
from collections.abc import Iterable, Iterator

from mantlet.agent.models.types import Message, StreamEvent, TextDelta, ThinkingDelta

# Local servers take any key. What people set for them occurs in ordinary text, and is no secret.
SHORTEST = 8
PLACEHOLDERS = ("anything", "whatever", "placeholder", "not-needed", "lm-studio")


class Secrets:
    def __init__(self) -> None:
        # Replaced whole, so threads need no lock. The longest first, since one may hold another.
        self._marks: dict[str, str] = {}

    def add(self, values: Iterable[str], mark: str) -> None:
        new = {v: mark for v in values if len(v) >= SHORTEST and v.lower() not in PLACEHOLDERS}
        self._marks = dict(sorted((new | self._marks).items(), key=lambda pair: -len(pair[0])))

    def redact(self, text: str) -> str:
        for value, mark in self._marks.items():
            text = text.replace(value, mark)
        return text

    def clean(self, reply: Message) -> Message:
        """A server knows its key. One that it echoes must not be stored."""
        calls = tuple(call._replace(arguments=self.redact(call.arguments)) for call in reply.calls)
        clean = reply._replace(text=self.redact(reply.text), calls=calls)
        replay = json.dumps(reply.replay)
        return (
            reply
            if clean == reply and self.redact(replay) == replay
            else clean._replace(replay=None)
        )

    def clean_stream(self, events: Iterable[StreamEvent]) -> Iterator[StreamEvent]:
        """Nor may it be shown. Text that could be the start of one waits for what follows."""
        held: TextDelta | ThinkingDelta = TextDelta("")
        for event in events:
            if held.text and type(event) is not type(held):
                yield held
                held = TextDelta("")
            if isinstance(event, TextDelta | ThinkingDelta):
                text = self.redact(held.text + event.text)
                sure = self._unfinished(text)
                event, held = event._replace(text=text[:sure]), event._replace(text=text[sure:])
                if not sure:
                    continue
            yield event

    def _unfinished(self, text: str) -> int:
        """Where a secret may begin that `text` does not hold whole, or else its length."""
        starts = (
            start
            for value in self._marks
            for start in range(max(len(text) - len(value), 0), len(text))
            if value.startswith(text[start:])
        )
        return min(starts, default=len(text))
