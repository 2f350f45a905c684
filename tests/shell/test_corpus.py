"""Real commands, other people's data. They are judged and never run."""

import json

import pytest

from mantlet.policy.policy import Policy
from tests.helpers import SHARED

CORPUS = SHARED / "corpus"
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is not beside the checkout")


@pytest.mark.parametrize("name", ["agent-commands", "one-liners"])
def test_every_row_parses_with_all_its_programs(workspace, name):
    policy = Policy.load(workspace, "sandboxed")
    shipped = {rule.text for rule in policy.rules}
    rows = [json.loads(line) for line in (CORPUS / f"{name}.jsonl").open()]
    asked = 0
    for row in rows:
        decision = policy.decide("Bash", row["command"])
        assert decision.parsed, decision.reason
        assert set(row["programs"]) <= {each.program for each in decision.commands}, row
        assert decision.verdict == "allow" or decision.rule in shipped, decision.reason
        asked += decision.verdict == "ask"
    assert asked <= len(rows) / 100
