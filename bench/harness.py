"""Side-by-side timing, and the scratch repositories that it needs."""

import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: float
    unit: str = "ms"
    peer: str = ""
    theirs: float | None = None


def race(
    runners: Mapping[str, Callable[[], object]], rounds: int, turn: int = 1
) -> dict[str, float]:
    """Median milliseconds of each runner. Turns alternate, so that noise hits all alike.

    In a `turn` of many calls, a runner pays for what it leaves to the background, and its peer
    does not.
    """
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds + 1):
        for name, run in runners.items():
            start = time.perf_counter()
            for _ in range(turn):
                run()
            times[name].append((time.perf_counter() - start) / turn)
    # The first round only warms caches.
    return {name: statistics.median(values[1:]) * 1000 for name, values in times.items()}


def repository(files: int) -> Path:
    """A committed tree of source files, 25 to a folder, in the benchmark's own home."""
    root = Path.home() / f"repo-{files}"
    if root.exists():
        return root
    root.mkdir()
    for n in range(files):
        folder = root / f"pkg{n // 1000}" / f"mod{n // 25}"
        folder.mkdir(parents=True, exist_ok=True)
        body = "".join(f"def step_{n}_{i}(value):\n    return value + {i}\n\n" for i in range(40))
        (folder / f"file{n}.py").write_text(body)
    for args in ("init -q", "add -A", "commit -q --allow-empty -m start"):
        subprocess.run(["git", "-c", "gc.auto=0", *args.split()], cwd=root, check=True)
    return root
