"""Shows how far a long job has come."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def progress(
    items: Iterable[T], label: str, total: int, size: Callable[[T], int] = lambda item: 1
) -> Iterator[T]:
    """Yield `items`. Past a second, say on stderr what share of `total` their sizes make.

    With a `total` of 0, say their sum.
    """
    terminal = sys.stderr.isatty()
    due = time.monotonic() + 1
    done = 0
    shown = False
    try:
        for item in items:
            yield item
            done += size(item)
            if time.monotonic() >= due:
                share = f"{min(100, done * 100 // total)}%" if total else f"{done:,}"
                line = f"{label}: {share}"
                print(line, end="\r" if terminal else "\n", file=sys.stderr, flush=True)
                due = time.monotonic() + (0.2 if terminal else 5)
                shown = True
    finally:
        if shown and terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
