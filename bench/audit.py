"""Writing the audit log, and reading it back at the usual size and at ten times that."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.harness import Row, race, repository
from mantlet import Policy
from mantlet.sandbox.audit import AuditLog, log_paths

PARSE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"


def rows() -> Iterator[Row]:
    policy = Policy.load(workspace := repository(0))
    log, decision = AuditLog(policy), policy.decide("Bash", "pytest -q tests/test_app.py")
    with open(Path.home() / "plain.jsonl", "ab", buffering=0) as file:
        plain = lambda: file.write(json.dumps(decision.as_json()).encode() + b"\n")  # noqa: E731
        times = race({"ours": partial(log.decision, decision), "plain": plain}, 5000)
    yield Row(
        "Audit: one record",
        times["ours"] * 1000,
        "µs",
        "json.dumps and write",
        times["plain"] * 1000,
    )

    run = partial(subprocess.run, cwd=workspace, check=True, capture_output=True)
    for calls in (10_000, 100_000):
        os.unlink(path := log_paths()[1])
        for n in range(calls):  # one call in five is new
            call = log.decision(decision._replace(subject=f"pytest -q test_{n // 5}.py"))
            log.result(call, exit_code=0, ms=1.5)
        mantlet = [sys.executable, "-m", "mantlet"]
        commands = {
            "audit": [*mantlet, "audit"],
            "audit --summary": [*mantlet, "audit", "--summary"],
            "policy replay": [*mantlet, "policy", "replay"],
            "parse": [sys.executable, "-c", PARSE, path],
        }
        times = race({name: partial(run, words) for name, words in commands.items()}, 2)
        parse = times.pop("parse")
        for name, ours in times.items():
            yield Row(f"`{name}`, {calls:,} calls", ours, "ms", "parsing its JSON", parse)
    log.close()
