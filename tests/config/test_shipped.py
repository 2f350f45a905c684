"""The shipped rules, the JSON Schema and the manual's examples."""

import json
import re
import shlex
from pathlib import Path

import pytest

from mantlet import Policy
from mantlet.cli.policy.examples import check_examples, matches
from mantlet.policy.config.building import preset_names
from mantlet.policy.config.layer import shipped_layer
from mantlet.policy.config.schema import keys
from mantlet.policy.config.toml_file import TomlFile
from mantlet.policy.config.validation import json_schema, validate
from mantlet.rules.rule import Verdict
from mantlet.rules.syntax import parse_rule
from tests.helpers import cli, write

ROOT = Path(__file__).resolve().parents[2]
SHIPPED = ["defaults", *(f"presets/{name}" for name in preset_names())]
PAGES = {name: (ROOT / f"docs/{name}.md").read_text() for name in ("rules", "configuration")}
EXAMPLES = re.findall(r"```toml\n(.*?)```", "".join(PAGES.values()), re.DOTALL)


def failures(policy):
    return [outcome for outcome in check_examples(policy) if outcome.failure]


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_rules_are_valid_and_carry_examples(name):
    toml = TomlFile(name, (ROOT / f"rules/{name}.toml").read_bytes())
    validate(toml.data, toml.source)
    assert all(
        table["reason"] and table["match"] and table["not_match"] for table in toml.data["rule"]
    )


def test_shipped_examples_hold(workspace, home):
    write(home, {"all.toml": f"permissions.presets = {preset_names()}"})
    assert failures(Policy.load(workspace, config=home / "all.toml")) == []


def test_each_default_has_an_example_of_its_own(workspace):
    layer = shipped_layer("defaults")
    policy = Policy.load(workspace)
    met = {
        rule
        for start, stop, subject, _, _ in layer.examples
        for rule in layer.rules[start:stop]
        if matches(rule, subject, policy)
    }
    assert met == set(layer.rules)


@pytest.mark.parametrize("name", [".husky", ".lefthook", ".mantlet", ".claude", "a/.vscode"])
def test_protected_folders_are_protected_whole(workspace, name):
    assert Policy.load(workspace).path_filter("Edit").rule_for(f"{workspace}/{name}", True)


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("git status", "allow"),
        ("python3 -m pytest -q", "allow"),
        ("echo 'a | b; c'", "allow"),
        ("perl -e 1", "deny"),
        ("rm a", "deny"),
        ("ls | wc", "deny"),
        ("ls\nls", "deny"),
        ("ls > a", "deny"),
        ("echo `ls`", "deny"),
    ],
)
def test_strict(workspace, home, script, verdict):
    write(home, {"strict.toml": 'permissions.presets = ["strict"]'})
    policy = Policy.load(workspace, "bypassPermissions", config=home / "strict.toml")
    assert policy.decide("Bash", script).verdict == verdict


def test_the_committed_schema_is_current():
    committed = json.loads((ROOT / "docs/config.schema.json").read_text())
    assert committed == json_schema(), "run: mantlet policy schema > docs/config.schema.json"


def test_the_manual_lists_every_key_with_its_default():
    for name, key in keys().items():
        assert f"| `{name}` | `{json.dumps(key.default)}` |" in PAGES["configuration"]


@pytest.mark.parametrize("text", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_manuals_examples_work(workspace, home, text):
    write(home, {"example.toml": text})
    if text.startswith("[[case]]"):
        assert cli(workspace, "policy", "test", home / "example.toml").returncode == 0
    else:
        assert failures(Policy.load(workspace, config=home / "example.toml")) == []


def test_the_manuals_explanation(workspace):
    line, _, shown = re.search(r"```console\n\$ (.*?)```", PAGES["rules"], re.S)[1].partition("\n")
    assert cli(workspace, *shlex.split(line)[1:]).stdout == shown


def test_the_manuals_command_patterns(workspace):
    table = PAGES["rules"].partition("| Does not match |\n")[2].partition("\n\n")[0]
    rows = [
        [re.findall("`(.*?)`", cell) for cell in row.split("|")[1:4]] for row in table.split("\n")
    ]
    assert len(rows) > 1
    for texts, matched, missed in rows:
        for text in texts:
            rule = parse_rule(Verdict.ALLOW, text, "")
            assert [
                s for s in matched + missed if matches(rule, s, Policy.load(workspace))
            ] == matched
