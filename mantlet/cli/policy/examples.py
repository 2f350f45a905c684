"""`mantlet policy test`."""

import json
import os
import sys
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, NamedTuple

import click
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from mantlet.cli.options import Failure, load_policy, policy_options, reported, tool_named
from mantlet.cli.policy.bash_rules import rule_matches
from mantlet.policy.calls import judge_call
from mantlet.policy.config.toml_file import TomlFile
from mantlet.policy.modes import UNMATCHED, Mode
from mantlet.policy.policy import Policy
from mantlet.policy.rulebook import Rulebook, Terms
from mantlet.policy.text import visible
from mantlet.rules.rule import Rule, Verdict
from mantlet.rules.tools import canonical_tool

DEFAULT_CASES = ".mantlet/cases.toml"

_listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class Case(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tool: str = "Bash"
    subject: str
    expect: Annotated[list[Verdict], _listed, Field(min_length=1)]
    mode: Mode | None = None
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    # For the reader only.
    id: str | int = ""
    kind: str = ""
    why: str = ""


class Outcome(NamedTuple):
    source: str
    failure: str  # empty when it passed


@click.command("test")
@policy_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False))
def command(as_json: bool, files: tuple[str, ...], **options: Any) -> None:
    """Check each rule's `match` and `not_match`, and the cases in FILES. Nothing is run.

    A file holds [[case]] tables (TOML) or one case a line (JSON Lines); the default is
    .mantlet/cases.toml. The repository's config is read as if trusted. The exit status is 1 if a
    check fails.
    """
    options |= {"assume_trust": True, "saved": False}
    policy = load_policy(**options)
    default = os.path.join(policy.workspace, DEFAULT_CASES)
    if not files and os.path.isfile(default):
        files = (os.path.relpath(default),)
    with reported():
        cases = [case for name in files for case in _read_cases(name)]
    outcomes = [*check_examples(policy), *_check_cases(cases, options)]
    failures = [outcome for outcome in outcomes if outcome.failure]
    passed = len(outcomes) - len(failures)
    if as_json:
        click.echo(json.dumps({"passed": passed, "failures": [f._asdict() for f in failures]}))
    else:
        for source, failure in failures:
            click.echo(visible(f"{source}: {failure}", ""))
        click.echo(f"{passed} passed, {len(failures)} failed.")
    sys.exit(1 if failures else 0)


def check_examples(policy: Policy) -> Iterator[Outcome]:
    for layer in policy.merged.layers:
        for start, stop, subject, wanted, source in layer.examples:
            rules = layer.rules[start:stop]
            matching = [rule for rule in rules if matches(rule, subject, policy)]
            texts = ", ".join(rule.text for rule in matching or rules)
            failure = f"{texts} should {'match' if wanted else 'not match'} `{subject}`."
            yield Outcome(source, "" if bool(matching) == wanted else failure)


def matches(rule: Rule, subject: str, policy: Policy) -> bool:
    """Whether one rule matches an example. A path is taken as written; a final / marks a folder."""
    if rule.tool == "Bash":
        return rule_matches(rule, subject)
    workspace = policy.workspace
    book = Rulebook([rule], workspace)
    if rule.tool in ("Read", "Edit"):
        path = os.path.normpath(os.path.join(workspace, os.path.expanduser(subject)))
        return bool(book.for_path(rule.tool, path, path, subject.endswith("/")))
    tool = (canonical_tool(subject) or subject) if rule.tool == "mcp" else rule.tool
    if tool == "WebFetch" and "://" not in subject:
        subject = f"https://{subject}"
    part = judge_call(Terms(book, UNMATCHED[policy.mode]), tool, subject, workspace)
    return rule in (part.rule, *part.lost)


def _read_cases(name: str) -> Iterator[tuple[str, Case]]:
    records = list(_records(name))
    if not records:
        raise Failure(f"{name} holds no cases.")
    for source, fields in records:
        try:
            case = Case.model_validate(fields)
        except ValidationError as error:
            fault = error.errors()[0]
            raise Failure(": ".join([source, *map(str, fault["loc"][:1]), fault["msg"]])) from None
        yield source, case


def _records(name: str) -> Iterator[tuple[str, object]]:
    with open(name, "rb") as file:
        content = file.read()
    if name.lower().endswith(".toml"):
        toml = TomlFile(name, content)
        if set(toml.data) - {"case"} or not isinstance(toml.data.get("case", []), list):
            raise Failure(f"{name}: a file of cases holds only [[case]] tables.")
        yield from ((toml.source(("case", n)), c) for n, c in enumerate(toml.data.get("case", [])))
        return
    for number, line in enumerate(content.splitlines(), 1):
        try:
            if line.strip():
                yield f"{name}:{number}", json.loads(line)
        except (ValueError, RecursionError) as error:
            raise Failure(f"{name}:{number}: each line must be one JSON object.") from error


def _check_cases(cases: list[tuple[str, Case]], options: dict[str, Any]) -> Iterator[Outcome]:
    @cache
    def policy_with(**rules: tuple[str, ...]) -> Policy:
        return Policy.load(**options | {key: options[key] + more for key, more in rules.items()})

    for source, case in cases:
        with reported(f"{source}: "):
            tool = tool_named(case.tool)
            policy = policy_with(allow=case.allow, ask=case.ask, deny=case.deny)
        decision = policy.with_mode(case.mode or policy.mode).decide(tool, case.subject)
        failure = f"expected {' or '.join(case.expect)}, got {decision.verdict}: {decision.reason}"
        yield Outcome(source, "" if decision.verdict in case.expect else failure)
