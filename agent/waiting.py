"""Runs network work on one background event loop, so that any thread can abandon it at once."""

import queue
import threading
from collections.abc import AsyncIterator, Coroutine, Generator
from typing import TYPE_CHECKING, Any, TypeVar

from mantlet.rules.errors import MantletError

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

T = TypeVar("T")
POLL_SECONDS = 0.05

_lock = threading.Lock()
_loop: "asyncio.AbstractEventLoop | None" = None


class Cancelled(MantletError):
    """The caller's `cancel` event was set."""


def _event_loop() -> "asyncio.AbstractEventLoop":
    import asyncio

    global _loop
    with _lock:
        if _loop is None:
            _loop = loop = asyncio.new_event_loop()
            # With a frame of ours below them, libraries' tasks import nothing from the workspace.
            threading.Thread(target=lambda: loop.run_forever(), name="network", daemon=True).start()
        return _loop


def start(work: Coroutine[Any, Any, T]) -> "Future[T]":
    import asyncio

    return asyncio.run_coroutine_threadsafe(work, _event_loop())


def iterate(
    source: AsyncIterator[T], cancel: threading.Event | None = None
) -> Generator[T, None, None]:
    """Yield what `source` yields. Leaving early, in any way, cancels it."""
    items: queue.SimpleQueue[tuple[T] | None] = queue.SimpleQueue()

    async def pump() -> None:
        async for item in source:
            items.put((item,))

    task = start(pump())
    task.add_done_callback(lambda _: items.put(None))
    try:
        while not (cancel and cancel.is_set()):
            try:
                boxed = items.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if boxed is None:
                return task.result()
            yield boxed[0]
        raise Cancelled("Cancelled.")
    finally:
        task.cancel()


def wait(work: Coroutine[Any, Any, T], cancel: threading.Event | None = None) -> T:
    async def once() -> AsyncIterator[T]:
        yield await work

    if cancel and cancel.is_set():
        work.close()
        raise Cancelled("Cancelled.")
    (result,) = iterate(once(), cancel)
    return result
