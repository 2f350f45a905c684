"""The examples in rules/commands/ hold, and the data has no misspelt key, role or tag."""

import re
import tomllib
from pathlib import Path

import pytest

import mantlet.rules
from mantlet.policy.policy import Policy
from mantlet.rules.bash.knowledge import Entry, Knowledge, pack, tables

CHECKS = {
    "reads": lambda decision: decision.read_only and decision.verdict == "allow",
    "changes": lambda decision: decision.parsed and not decision.read_only,
    "runs": lambda decision: "Bash(marker:*)" in [each.rule for each in decision.commands],
    "opens": lambda decision: decision.rule == "Read(.env)",
    "edits": lambda decision: decision.rule == "Edit(src/x)" and not decision.read_only,
}


@pytest.mark.parametrize("kind", CHECKS)
def test_examples(project, kind):
    policy = Policy.load(project, "sandboxed", deny=["Bash(marker:*)", "Edit(src/x)"])
    examples = {example for _, table in tables() for example in table.get(kind, ())}
    wrong = [each for each in examples if not CHECKS[kind](policy.decide("Bash", each))]
    assert examples
    assert wrong == []


def test_the_data_uses_only_documented_words():
    readme = Path(mantlet.rules.__file__).with_name("commands") / "README.md"
    documented = set(re.findall(r"`(\w+)", readme.read_text()))
    knowledge = Knowledge(pack())
    names = [name for name, _ in tables()]
    assert len(names) == len(set(names))
    for name, table in tables():
        entry = knowledge.entry(name)
        assert set(table) <= {*vars(Entry), *CHECKS, "also", "inherits"}, name
        words = {word for _, role, tags in entry.options.values() for word in (role, *tags)}
        assert {*words, *entry.operands, entry.effect, *table} - {""} <= documented, name


def test_a_form_that_only_reads_knows_all_its_options():
    """`git clean -n --no-dry-run` removes files."""
    forms = {name: table for name, table in tables() if " -" in name}
    reading = [name for name, table in forms.items() if table.get("effect") == "read"]
    assert reading
    assert [name for name in reading if not forms[name].get("closed")] == []


def test_a_star_in_a_name_stands_at_one_end():
    """Anywhere else it would never match."""
    kinds = tomllib.loads(Path(mantlet.rules.__file__).with_name("names.toml").read_text())
    names = [name for patterns in kinds.values() for name in patterns]
    assert [name for name in names if not re.fullmatch(r"\*?[^*]+|[^*]+\*|", name)] == []
