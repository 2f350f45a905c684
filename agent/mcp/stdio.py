"""Carries MCP messages over the pipes of a process in the sandbox."""

import asyncio
import io
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from mantlet.sandbox.calls.process import Process

LONGEST_MESSAGE = 64 << 20
KEPT_ERRORS = 2000  # bytes from the end of standard error
Incoming = SessionMessage | Exception
Streams = tuple[MemoryObjectReceiveStream[Incoming], MemoryObjectSendStream[SessionMessage]]


class Pipes:
    """The pipes block, so each has a thread. A server that stalls holds up nothing else."""

    def __init__(self, process: Process, ended: Callable[[], None]) -> None:
        self._process = process
        self._ended = ended
        self._errors = b""
        self._listener = _thread(self._listen)

    def last_words(self) -> str:
        self._listener.join(1)
        return self._errors.decode(errors="replace").strip()

    def _listen(self) -> None:
        with suppress(OSError, ValueError), self._process.stderr as pipe:
            while chunk := pipe.read(1 << 16):
                self._errors = (self._errors + chunk)[-KEPT_ERRORS:]

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Streams]:
        loop = asyncio.get_running_loop()
        deliver, incoming = anyio.create_memory_object_stream[Incoming]()
        outgoing, collect = anyio.create_memory_object_stream[SessionMessage]()
        _thread(lambda: self._read(deliver, loop))
        _thread(lambda: self._write(collect, loop))
        with incoming, outgoing:
            yield incoming, outgoing

    def _read(
        self, deliver: MemoryObjectSendStream[Incoming], loop: asyncio.AbstractEventLoop
    ) -> None:
        with (
            suppress(OSError, ValueError, anyio.BrokenResourceError),
            io.BufferedReader(self._process.stdout) as pipe,
        ):
            while line := pipe.readline(LONGEST_MESSAGE):
                if len(line) == LONGEST_MESSAGE:
                    self._errors = b"It sent a message of over %d MB." % (LONGEST_MESSAGE >> 20)
                    break
                try:
                    message = jsonrpc_message_adapter.validate_json(line)
                except ValueError:
                    continue  # many servers print a banner or a log line here
                sending = deliver.send(SessionMessage(message))
                asyncio.run_coroutine_threadsafe(sending, loop).result()
        loop.call_soon_threadsafe(self._ended)  # before any call can fail of it
        loop.call_soon_threadsafe(deliver.close)

    def _write(
        self, collect: MemoryObjectReceiveStream[SessionMessage], loop: asyncio.AbstractEventLoop
    ) -> None:
        with (
            suppress(OSError, ValueError, anyio.EndOfStream),
            io.BufferedWriter(self._process.stdin) as pipe,
        ):
            while True:
                item = asyncio.run_coroutine_threadsafe(collect.receive(), loop).result()
                line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                pipe.write(line.encode() + b"\n")
                pipe.flush()
        loop.call_soon_threadsafe(collect.close)


def _thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="mcp pipe", daemon=True)
    thread.start()
    return thread
