"""`mantlet policy lint`."""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import click

from mantlet.cli.options import load_policy, policy_options
from mantlet.cli.policy.bash_rules import runs_any_code
from mantlet.cli.policy.overlaps import Overlaps
from mantlet.cli.progress import progress
from mantlet.policy.places import home, is_within
from mantlet.policy.policy import Policy
from mantlet.policy.text import visible
from mantlet.rules.bash.pattern import CommandPattern
from mantlet.rules.hosts import HostPattern
from mantlet.rules.paths import foreign_syntax
from mantlet.rules.rule import Rule, Verdict


class Finding(NamedTuple):
    source: str
    kind: str  # shadowed, never-matches, any-code, any-host; or redundant, which does no harm
    rule: str
    message: str


@click.command("lint")
@policy_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(as_json: bool, **options: Any) -> None:
    """Find rules that are shadowed, can never match, or allow any code.

    The repository's config is read as if trusted. The exit status is 1 if there is a warning.
    """
    policy = load_policy(**options, assume_trust=True, saved=False)
    findings = list(lint(policy))
    warnings = sum(finding.kind != "redundant" for finding in findings)
    if as_json:
        click.echo(json.dumps({"findings": [finding._asdict() for finding in findings]}))
    else:
        for source, kind, rule, message in findings:
            level = "note" if kind == "redundant" else "warning"
            click.echo(visible(f"{source}: {level}: {rule} {message} [{kind}]", ""))
        checked = sum(not rule.shipped for rule in policy.rules)
        click.echo(f"{warnings} warning(s) in {checked} rule(s), not counting shipped ones.")
    sys.exit(1 if warnings else 0)


def lint(policy: Policy) -> Iterator[Finding]:
    order = {rule: position for position, rule in enumerate(policy.rules)}
    overlaps = Overlaps(policy.rules, policy.workspace)
    for rule in progress(policy.rules, "Checking", len(policy.rules)):
        if rule.shipped:
            continue
        for kind, message in _problems(rule, policy.workspace):
            yield Finding(rule.source, kind, rule.text, message)
        others = [other for other in overlaps.covering(rule) if other != rule]
        if stricter := next((o for o in others if o.verdict > rule.verdict), None):
            message = f"is shadowed by the {stricter.verdict} rule {_cited(stricter)}."
            yield Finding(rule.source, "shadowed", rule.text, f"{message} It never decides.")
            continue
        for other in others:
            twin = (other.tool, other.spec) == (rule.tool, rule.spec)
            alike = other.verdict == rule.verdict and (other.scripts or not rule.scripts)
            if alike and not other.shipped and not (twin and order[other] > order[rule]):
                yield Finding(rule.source, "redundant", rule.text, f"repeats {_cited(other)}.")
                break


def _cited(rule: Rule) -> str:
    return f"{rule.text} ({rule.source})"


def _problems(rule: Rule, workspace: str) -> Iterator[tuple[str, str]]:
    allows = rule.verdict == Verdict.ALLOW
    if rule.tool == "Bash" and allows and runs_any_code(CommandPattern(rule.spec or "*")):
        yield "any-code", "allows any code to run. Name the script or the subcommand."
    if rule.tool == "Network" and allows and not HostPattern.parse(rule.spec or "*").host:
        yield "any-host", "lets commands send the workspace to any host."
    if rule.tool not in ("Read", "Edit") or rule.spec is None:
        return
    spec = rule.spec
    top = "/" + spec[1:].partition("/")[0]
    if problem := foreign_syntax(spec):
        yield "never-matches", f"can never match: {problem}"
    elif spec[0] == "/" and top != "/" and os.path.isdir(top):
        meant = not allows and (is_within(spec, home()) or is_within(spec, workspace))
        if not meant and not os.path.lexists(workspace + top):
            yield "never-matches", f"starts at the workspace. For an absolute path write /{spec}."
