"""Runs network work on one background event loop, so that any thread can abandon it at once."""

import threading
import time
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from mantlet.rules.errors import MantletError

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
POLL_SECONDS = 0.05

_lock = threading.Lock()
_loop: "asyncio.AbstractEventLoop | None" = None


class Cancelled(MantletError):
    """The caller's `cancel` event was set."""


def event_loop() -> "asyncio.AbstractEventLoop":
    import asyncio

    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="network", daemon=True).start()
        return _loop
