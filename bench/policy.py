"""Loading a policy, deciding on paths, and a cold `policy explain` and `--help`."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from bench.harness import Row, race, repository
from mantlet import Policy


def rows() -> Iterator[Row]:
    root = repository(100)
    config = Path.home() / "many-rules.toml"
    forms = ("Read(data{}/**)", "Read(*.ext{})", "Read(**/key{}-*.pem)", "Read(name{})")
    config.write_text(f"permissions.deny = {[forms[n % 4].format(n) for n in range(1000)]}")
    few, many = Policy.load(root), Policy.load(root, config=config)
    fresh = count()

    def reads(policy: Policy) -> None:
        for _ in range(100):
            policy.decide("Read", f"pkg0/mod0/file{next(fresh)}.py")

    times = race({"many": lambda: reads(many), "few": lambda: reads(few)}, 30)
    yield Row(
        "Decide a Read, 1,000 rules", times["many"] / 100, "ms", "defaults", times["few"] / 100
    )

    def load(path: Path | None) -> None:
        Policy.load(root, config=path).decide("Read", "README.md")

    times = race({"many": lambda: load(config), "few": lambda: load(None)}, 30)
    yield Row("Load and first decision, 1,000 rules", times["many"], "ms", "defaults", times["few"])

    environ = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}

    def cold(*args: str) -> None:
        subprocess.run(
            [sys.executable, *args], cwd=root, env=environ, check=True, capture_output=True
        )

    commands = {
        "policy explain": ("policy", "explain", "git status && cat README.md | wc -l"),
        "--help": ("--help",),
    }
    runners = {name: partial(cold, "-m", "mantlet", *words) for name, words in commands.items()}
    times = race({**runners, "click": partial(cold, "-c", "import click")}, 30)
    for name in commands:
        yield Row(f"Cold `{name}`", times[name], "ms", "import click", times["click"])
