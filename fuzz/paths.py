"""Invariant: no path that is allowed leaves the workspace or reaches a denied file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from fuzz.harness import Check
from mantlet.policy.policy import Policy

_STEPS = (
    "..", "..", ".", "", "src", "deep", "up", "far", "in", "out", "file", "loop", "dangling", "env",
    ".env", "secrets", "key", "fuzzed", "outside", "missing",
)  # fmt: skip
_CALLS = (
    ("Read", "{}"), ("Edit", "{}"), ("Bash", "cat {}"), ("Bash", "echo x > {}"),
    ("Bash", "v={}; cat < $v"), ("Bash", "sed -i p {}"), ("Bash", "cat {{README.md,{}}}"),
)  # fmt: skip


@contextmanager
def target(workspace: Path) -> Iterator[Check]:
    policy = Policy.load(workspace, "acceptEdits", deny=["Read(secrets/**)"])

    def check(random: Random) -> None:
        for _ in range(20):
            steps = random.choices(_STEPS, k=random.randint(1, 6))
            path = "/".join([random.choice((".", ".", "~", str(workspace))), *steps])
            tool, template = random.choice(_CALLS)
            if policy.decide(tool, template.format(path)).verdict != "allow":
                continue
            named = os.path.join(workspace, os.path.expanduser(path))
            if not os.path.isdir(os.path.dirname(named)):
                continue  # the kernel would open nothing
            real = Path(os.path.realpath(named))
            assert real.is_relative_to(workspace), (tool, template, path)
            if tool != "Edit" and ">" not in template:
                assert real not in (workspace / ".env", workspace / "secrets/key"), (template, path)

    yield check
