"""The tables of examples in docs/shell.md are true."""

import re
from pathlib import Path

from mantlet.policy.policy import Policy

PAGE = Path(__file__).resolve().parents[2] / "docs/shell.md"


def rows(heading):
    section = PAGE.read_text().partition(heading)[2].partition("\n#")[0]
    found = [line.split("|")[1:4] for line in section.splitlines() if line.startswith("| `Bash")]
    assert found
    return [[re.findall("`(.*?)`", cell) for cell in row] for row in found]


def test_wide_matches(project):
    for rules, stopped, spared in rows("### Deny and ask match widely"):
        policy = Policy.load(project, "sandboxed", deny=rules)
        assert [each for each in stopped + spared if policy.decide("Bash", each).rule] == stopped


def test_narrow_matches(project):
    for rules, covered, others in rows("### Allow matches narrowly"):
        policy = Policy.load(project, allow=rules)
        verdicts = {each: policy.decide("Bash", each).verdict for each in covered + others}
        assert [each for each, verdict in verdicts.items() if verdict == "allow"] == covered
