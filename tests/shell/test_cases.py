"""The calls in decisions.jsonl, with model-labelled verdicts. Many come from public bug reports."""

import json
from pathlib import Path

from mantlet.policy.policy import Policy


def test_every_case_gets_its_verdict(project):
    lines = Path(__file__).with_name("decisions.jsonl").read_text().splitlines()
    wrong = []
    for case in map(json.loads, lines):
        policy = Policy.load(project, case["mode"], case["allow"], case["ask"], case["deny"])
        decision = policy.decide(case["tool"], case["subject"])
        if decision.verdict not in case["expect"]:
            wrong.append(f"{case['id']}: {case['why']} {decision.reason}")
    assert len(lines) == 224
    assert wrong == []
