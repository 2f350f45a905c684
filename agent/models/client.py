"""A model behind an HTTP service, in whichever wire format."""

import os
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256

from mantlet.agent.models.encoder import Encoder, encode, sendable
from mantlet.agent.models.errors import StaleReplay, Transient
from mantlet.agent.models.framing import events
from mantlet.agent.models.service import Service
from mantlet.agent.models.types import Message, Reply, StreamEvent, ToolCall, ToolSpec, Usage
from mantlet.agent.models.wire import LOCAL_ID, Delta, Reader, textual
from mantlet.agent.waiting import iterate

LINGER_SECONDS = 0.5
MOST_CONTINUATIONS = 50


class RemoteModel:
    def __init__(self, service: Service, model: str) -> None:
        self.target = f"{model}@{service.backend.name}"
        self._service = service
        self._model = model
        self._encoder = Encoder(service.wire, self.target, service.redact)

    def stream(
        self,
        system: str,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        *,
        cancel: threading.Event | None = None,
    ) -> Iterator[StreamEvent]:
        service = self._service
        system = service.redact(system)
        attempts = service.retrying(lambda: self._attempt(system, messages, tools))
        with service.speaking_as(self.target):
            yield from iterate(attempts, cancel)

    async def _attempt(
        self, system: str, messages: Sequence[Message], tools: Sequence[ToolSpec]
    ) -> AsyncIterator[Delta | Reply]:
        wire = self._service.wire
        history = self._encoder.encode(sha256(encode([system, tools])).hexdigest(), messages)
        items = b",".join([*map(encode, wire.opening(system)), *history.items])
        fields = wire.fields(self._model, system, tools)
        reader = wire.reader()
        usage = Usage()
        for _ in range(MOST_CONTINUATIONS):
            head = encode(fields | reader.resume | {wire.history_field: []})
            body = b"%b%b]}" % (head.removesuffix(b"]}"), items)
            try:
                async for delta in self._read(body, reader):
                    yield delta
            except StaleReplay as error:
                if self._encoder.refuse(messages):
                    raise Transient(f"{error} (going on without earlier reasoning)", 0) from error
                raise
            usage = usage.plus(reader.usage)
            if not reader.resume:
                break
        yield self._reply(reader, usage, history.digest)

    async def _read(self, body: bytes, reader: Reader) -> AsyncIterator[Delta]:
        import asyncio

        wire = self._service.wire
        reader.stop, reader.resume, reader.usage = None, {}, Usage()
        async with self._service.request(wire.url(self._model), body) as chunks:
            stream = events(chunks, wire.server_sent_events)
            async for event in stream:
                reader.feed(event)
                while reader.news:
                    yield reader.news.pop(0)
                if reader.stop:
                    break
            else:
                raise Transient("the reply was cut off")
            # The reply is whole. Reading on brings late token counts and frees the connection.
            with suppress(Exception):
                async with asyncio.timeout(LINGER_SECONDS):
                    async for event in stream:
                        reader.count(event)

    def _reply(self, reader: Reader, usage: Usage, digest: str) -> Reply:
        text = "".join(reader.text)
        if reader.stop in ("length", "refusal"):
            # Its calls may be incomplete, and the vendor's form of it would still hold them.
            return Reply(Message("assistant", text), usage, reader.stop)
        calls: dict[str, ToolCall] = {}
        faithful = True
        for call in reader.calls():
            call = ToolCall(str(call.id or ""), textual(call.name), call.arguments.strip() or "{}")
            faithful &= call.id not in calls and sendable(call) == call
            if not call.id or call.id in calls:
                call = call._replace(id=LOCAL_ID + os.urandom(8).hex())
            calls[call.id] = call
        replay = self._encoder.stamp(reader.replay(), digest) if faithful else None
        message = Message("assistant", text, tuple(calls.values()), replay=replay)
        return Reply(message, usage, "tools" if calls else "end")
