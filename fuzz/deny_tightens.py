"""Invariant: adding a deny rule never loosens a verdict."""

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
        more = {**rules, "deny": [*rules["deny"], *(commands.rule(random) for _ in range(3))]}
        policies = [Policy.load(workspace, mode, **each) for each in (rules, more)]
        for _ in range(20):
            script = commands.command(random)
            before, after = (policy.decide("Bash", script).verdict for policy in policies)
            assert after >= before, (script, mode, more)

    yield check
