"""Standard input and output on the event loop.

The MCP library's own transport crosses to a thread three times for each call, which takes longer
than most tools do.
"""

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator
from typing import Any

LONGEST_LINE = 256 << 20


async def pipes() -> tuple[Any, Any]:
    """The arguments for `stdio_server`. None stands for a file or terminal, which it handles."""
    loop = asyncio.get_running_loop()
    modes = (os.fstat(fd).st_mode for fd in (0, 1))
    if os.path.sameopenfile(0, 1) or not all(stat.S_ISFIFO(m) or stat.S_ISSOCK(m) for m in modes):
        return None, None
    reader = asyncio.StreamReader(LONGEST_LINE)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    transport, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)
    return _lines(reader), _Output(transport)


async def _lines(reader: asyncio.StreamReader) -> AsyncIterator[str]:
    async for line in reader:
        yield line.decode(errors="replace")


class _Output:
    def __init__(self, transport: asyncio.WriteTransport) -> None:
        self._transport = transport

    async def write(self, text: str) -> None:
        self._transport.write(text.encode())

    async def flush(self) -> None:
        while self._transport.get_write_buffer_size():
            await asyncio.sleep(0.001)
