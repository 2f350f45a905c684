"""Deciding real agent commands, beside parsing them with plain bashlex. None of them is run."""

import json
import signal
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import bashlex

from bench.harness import Row, race, repository
from mantlet.policy.policy import Policy

CORPUS = Path(__file__).resolve().parents[2] / "shared/corpus/agent-commands.jsonl"


def _bashlex_parses(script: str) -> bool:
    signal.setitimer(signal.ITIMER_REAL, 1)  # it never returns on some input
    try:
        with suppress(Exception):
            bashlex.parse(script)
            return True
        return False
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _give_up(*_: object) -> None:
    raise TimeoutError


def _medians(runners: list[Callable[[str], object]], scripts: list[str]) -> list[float]:
    times: list[list[float]] = [[] for _ in runners]
    for n, script in enumerate(scripts):
        # Each takes its turn at going first, which costs the most.
        for which in [(n + k) % len(runners) for k in range(len(runners))]:
            start = time.perf_counter()
            runners[which](script)
            times[which].append(time.perf_counter() - start)
    return [statistics.median(each) * 1000 for each in times]


def _many_rules() -> dict[str, list[str]]:
    """1,000 rules, most of them about the programs that agents use most."""
    forms = ("tool{}:*", "git task{}:*", "cat file{}", "grep --option{}:*", "sed * name{}")
    texts = [f"Bash({forms[n % 5].format(n)})" for n in range(900)]
    texts += [f"{('Read', 'Edit')[n % 2]}(folder{n}/**)" for n in range(100)]
    return {verdict: texts[n::3] for n, verdict in enumerate(("allow", "ask", "deny"))}


def _corpus_rows(policy: Policy) -> Iterator[Row]:
    scripts = [json.loads(line)["command"] for line in CORPUS.open()]
    signal.signal(signal.SIGALRM, _give_up)
    decide = partial(policy.decide, "Bash")
    crowded = partial(Policy.load(policy.workspace, **_many_rules()).decide, "Bash")
    ours, theirs = _medians([decide, _bashlex_parses], scripts)
    yield Row("Median decision", ours, "ms", "bashlex.parse alone", theirs)
    many, few = _medians([crowded, decide], scripts)
    yield Row("Median decision, 1,000 more rules", many, "ms", "shipped rules", few)
    percent = 100 / len(scripts)
    parsed = sum(decide(script).parsed for script in scripts) * percent
    peer = sum(map(_bashlex_parses, scripts)) * percent
    yield Row("Agent commands parsed", parsed, "%", "bashlex.parse", peer)
    sandboxed = policy.with_mode("sandboxed")
    verdicts = Counter(sandboxed.decide("Bash", script).verdict for script in scripts)
    yield Row("Agent commands that ask in sandboxed", verdicts["ask"] * percent, "%")
    yield Row("Agent commands denied in sandboxed", verdicts["deny"] * percent, "%")
    allowed = outside = 0
    for script in scripts:
        refused = [part for part in policy.judge_script(script).walk() if part.verdict != "allow"]
        allowed += not refused
        outside += bool(refused) and all(part.access == "Read" and part.target for part in refused)
    yield Row("Agent commands allowed in default", allowed * percent, "%")
    yield Row("Agent commands that ask there only for reading outside", outside * percent, "%")


def rows() -> Iterator[Row]:
    policy = Policy.load(repository(100))
    if CORPUS.exists():
        yield from _corpus_rows(policy)
    line = "a line of text with a $variable in it\n"
    scripts = {
        "1 MB here-document": f"cat > out <<'E'\n{line * 27_000}E",
        "1 MB here-document with variables": f"cat > out <<E\n{line * 27_000}E",
        "10 MB here-document with variables": f"cat > out <<E\n{line * 270_000}E",
        "Script of 1,000 commands": "grep -n text README.md\n" * 1000,
        "Script of 10,000 commands": "grep -n text README.md\n" * 10_000,
        "Refusing 10,000 nested substitutions": "$(" * 10_000,
        "Refusing 1,000,000 commands": "a;" * 1_000_000,
    }
    runners = {name: partial(policy.decide, "Bash", text) for name, text in scripts.items()}
    yield from (Row(name, took) for name, took in race(runners, 5).items())
