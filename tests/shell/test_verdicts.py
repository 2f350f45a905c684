"""The rows of verdicts.txt: each refusal beside a harmless near miss. None of them is run."""

import json
import re
from pathlib import Path

import pytest

_, *SECTIONS = re.split(r"\n\n", Path(__file__).with_name("verdicts.txt").read_text("utf-8"))


@pytest.mark.parametrize("section", SECTIONS, ids=range(len(SECTIONS)))
def test_each_row_gets_its_verdict(section, misjudged, tmp_path):
    head, _, table = section.partition("\n")
    keywords = json.loads(head)
    if "config" in keywords:
        (tmp_path / "policy.toml").write_text(keywords["config"])
        keywords["config"] = tmp_path / "policy.toml"
    wrong = misjudged(table, **keywords)
    assert not wrong, "\n".join(wrong)
