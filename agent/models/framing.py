"""Cuts a stream of bytes into JSON events: server-sent ones, or one a line."""

import json
from collections.abc import AsyncIterator

from mantlet.agent.models.errors import ModelError, Transient, failure
from mantlet.agent.models.types import Json

DONE = "[DONE]"  # not JSON on the wire; it becomes an event with this key


async def events(chunks: AsyncIterator[bytes], server_sent: bool) -> AsyncIterator[Json]:
    lines = _lines(chunks)
    async for payload in _payloads(lines) if server_sent else lines:
        text = payload.decode(errors="replace").strip()
        if not text:
            continue
        try:
            event = {DONE: True} if text == DONE else json.loads(text)
        except ValueError:
            raise Transient("the reply was cut off, or is not JSON") from None
        if event.get("error") or "error" in (event.get("type"), event.get("object")):
            raise failure(text)
        yield event


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    # httpx2's own line reader also cuts at U+2028 and the like, which JSON may hold unescaped.
    pending: list[bytes] = []
    async for chunk in chunks:
        *whole, rest = chunk.split(b"\n")
        for line in whole:
            yield b"".join([*pending, line]).removesuffix(b"\r")
            pending.clear()
        pending.append(rest)
    yield b"".join(pending)


async def _payloads(lines: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    data: list[bytes] = []
    stray: list[bytes] = []
    async for line in lines:
        field, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        if field == b"data":
            data.append(value)
        elif not line:
            yield b"\n".join(data)
            data.clear()
        elif field not in (b"", b"event", b"id", b"retry"):
            stray.append(line)
    yield b"\n".join(data)
    # Gemini, for one, ends a failed stream with a bare JSON error.
    text = b"\n".join(stray).decode(errors="replace").strip()
    if '"error"' in text:
        raise failure(text)
    if text.startswith(("{", "<", "[")):
        raise ModelError(f"the answer is not an event stream; check api and base_url: {text[:200]}")
