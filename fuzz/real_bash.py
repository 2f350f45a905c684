"""Invariant: each program that real bash runs was listed in the decision, or flagged opaque.

Only scripts from the grammar of harmless stubs are run, and only inside the sandbox.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from fuzz import grammar
from fuzz.harness import Check
from mantlet.sandbox.executor import Executor


@contextmanager
def target(workspace: Path) -> Iterator[Check]:
    (workspace / "bin").mkdir()
    for name in grammar.STUBS:
        (workspace / "bin" / name).write_text(f'#!/bin/sh\necho {name} >> "$STUB_LOG"\n')
        (workspace / "bin" / name).chmod(0o755)

    with Executor(workspace, mode="sandboxed") as executor:

        def check(random: Random) -> None:
            script = grammar.script(random)
            judgement = executor.policy.judge_script(script)
            parts = list(judgement.walk())
            commands = [part for part in parts if part.kind == "command"]
            if judgement.deciding.verdict != "allow":
                return
            if any(part.kind == "opaque" for part in parts) or not all(p.program for p in commands):
                return
            # A log of its own, since a process substitution can outlast its script.
            log = workspace / f"{random.getrandbits(64)}.log"
            (workspace / "case.sh").write_text(script)
            executor.run(f'STUB_LOG={log} PATH="$PWD/bin:$PATH" bash case.sh', timeout=20)
            if log.exists():
                listed = {os.path.basename(part.program or "") for part in commands}
                ran = set(log.read_text().split())
                log.unlink()
                assert ran <= listed, script

        yield check
