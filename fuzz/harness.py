"""What the targets share. Each has `target(workspace)`, a context that gives its check."""

import subprocess
from collections.abc import Callable
from pathlib import Path
from random import Random

from hypothesis import HealthCheck, given, settings, strategies

TARGETS = ("any_text", "rule_order", "deny_tightens", "paths", "real_bash")
Check = Callable[[Random], None]


def explore(check: Check, cases: int, *, seeded: bool) -> None:
    configure = settings(
        max_examples=cases,
        deadline=None,
        database=None,
        derandomize=seeded,
        suppress_health_check=list(HealthCheck),
    )

    @configure
    @given(strategies.randoms(use_true_random=True))
    def run(random: Random) -> None:
        check(random)

    run()


def make_workspace(home: Path) -> Path:
    """A repository with secrets, and with links that lead in, out and round."""
    root = home / "fuzzed"
    for name in ("src/deep/app.py", "README.md", ".env", "secrets/key", "../outside/file"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("text\n")
    links = {
        "out": "../outside",
        "in": "src/deep",
        "src/up": "..",
        "src/deep/far": "../../out/file",
        "loop": "loop",
        "dangling": "../outside/new",
        "env": ".env",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    subprocess.run(["git", "init", "-q", str(root)], check=True)
    return root
