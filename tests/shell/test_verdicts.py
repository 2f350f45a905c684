"""The model-labelled rows in verdicts/. None of them is run.

A line of JSON sets the policy for the rows below it. ⏎ is a newline.
"""

import json
from pathlib import Path

import pytest

SECTIONS = {
    f"{path.stem}-{n}": section
    for path in sorted(Path(__file__).with_name("verdicts").iterdir())
    for n, section in enumerate(path.read_text("utf-8").split("\n\n")[1:])
}


@pytest.mark.parametrize("name", SECTIONS)
def test_each_row_gets_its_verdict(name, misjudged, tmp_path):
    head, _, table = SECTIONS[name].partition("\n")
    keywords = json.loads(head)
    if "config" in keywords:
        (tmp_path / "policy.toml").write_text(keywords["config"])
        keywords["config"] = tmp_path / "policy.toml"
    wrong = misjudged(table, **keywords)
    assert not wrong, "\n".join(wrong)
