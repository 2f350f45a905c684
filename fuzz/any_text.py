"""Invariant: any text gets a decision in bounded time, and what cannot be read is denied."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from fuzz import commands, grammar
from fuzz.harness import Check
from mantlet.policy.policy import Policy

CPU_SECONDS = 3
_SCRAPS = (
    *"\\'\"`$(){}[]<>|&;#!*?=~\n\t ,/-@0\0\r\u00e9\u0663\ud800\udc80",
    "${",
    "$((",
    "<<",
    "\\\n",
)


def _text(random: Random) -> str:
    text = random.choice((grammar.script, commands.command))(random)
    for _ in range(random.randrange(5)):
        start = random.randint(0, len(text))
        end = start + random.randrange(6)
        repeats = random.choice((2,) * 200 + (70, 70, 5000))
        patch = random.choice(("", random.choice(_SCRAPS), text[start:end] * repeats))
        text = text[:start] + patch + text[random.choice((start, end)) :]
    return text


@contextmanager
def target(workspace: Path) -> Iterator[Check]:
    policy = Policy.load(workspace, allow=["Bash(git * x)"], deny=["Bash(stub1 -f x:*)"])

    def check(random: Random) -> None:
        for _ in range(10):
            text = _text(random)
            start = time.process_time()
            try:
                decision = policy.decide("Bash", text)
            except Exception as error:
                raise AssertionError(ascii(text[:300])) from error
            assert time.process_time() - start < CPU_SECONDS, ascii(text[:300])
            assert decision.parsed or decision.verdict == "deny", ascii(text)
            assert decision.reason.isprintable(), ascii(text)

    yield check
