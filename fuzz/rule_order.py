"""Invariant: the order of rules changes neither the verdict nor the rule that is cited."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from fuzz import commands
from fuzz.harness import Check
from mantlet.policy.policy import Policy


@contextmanager
def target(workspace: Path) -> Iterator[Check]:
    def check(random: Random) -> None:
        mode, rules = random.choice(commands.MODES), commands.rules(random)
        shuffled = {key: random.sample(texts, len(texts)) for key, texts in rules.items()}
        policies = [Policy.load(workspace, mode, **each) for each in (rules, shuffled)]
        for _ in range(20):
            script = commands.command(random)
            one, other = (policy.decide("Bash", script) for policy in policies)
            assert (one.verdict, one.rule) == (other.verdict, other.rule), (script, mode, rules)

    yield check
