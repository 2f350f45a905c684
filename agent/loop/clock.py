"""The time that counts towards time-outs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    """Stands still while the user thinks about a question."""

    def __init__(self) -> None:
        # One value, so that other threads never see half a change.
        self._state: tuple[float, float | None] = (0.0, None)

    def now(self) -> float:
        lost, stopped_at = self._state
        return time.monotonic() - lost if stopped_at is None else stopped_at

    @contextmanager
    def stopped(self) -> Iterator[None]:
        now = self.now()
        self._state = (0.0, now)
        try:
            yield
        finally:
            self._state = (time.monotonic() - now, None)
