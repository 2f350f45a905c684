"""A short, seeded run of each fuzz target, and of the rule index against plain search."""

import importlib
from random import Random

import pytest

from fuzz import commands
from fuzz.harness import TARGETS, explore, make_workspace
from mantlet.rules.bash.arguments import Invocation
from mantlet.rules.bash.index import BashRules
from mantlet.rules.bash.knowledge import Knowledge, pack
from mantlet.rules.rule import Rule, Verdict
from tests.helpers import require


@pytest.mark.parametrize("name", TARGETS)
def test_invariant(home, name):
    if name == "real_bash":
        require("namespaces")
    with importlib.import_module(f"fuzz.{name}").target(make_workspace(home)) as check:
        explore(check, 40, seeded=True)


def test_the_index_finds_what_trying_every_rule_finds():
    random = Random(1)
    texts = {text for _ in range(600) if (text := commands.rule(random)).startswith("Bash")}
    knowledge = Knowledge(pack())
    index = BashRules(
        [Rule(Verdict.DENY, text, "Bash", text[5:-1], "") for text in texts], knowledge
    )
    matches = 0
    for _ in range(400):
        call = Invocation(commands.command(random).split(), knowledge)
        tried = {rule for rule, pattern in index.guards if pattern.catches(call)}
        assert {rule for rule, _, _ in index.catching(call)} == tried, call.argv
        matches += len(tried)
    assert matches > 400
