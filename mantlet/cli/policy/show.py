"""`mantlet policy show`."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import click

from mantlet.advice import ignored_sentence
from mantlet.cli.options import load_policy, policy_options
from mantlet.cli.policy.output import coloured, faint
from mantlet.policy.policy import Policy
from mantlet.policy.text import visible
from mantlet.rules.rule import Verdict
from mantlet.sandbox.redact import MARK, redact

# These keys are listed as rules.
_RULE_KEYS = ("permissions.allow", "permissions.ask", "permissions.deny", "network.allow")


@click.command("show")
@policy_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(as_json: bool, **options: Any) -> None:
    """Print the merged policy, with the origin of each rule and setting."""
    policy = load_policy(**options)
    report = {
        "workspace": policy.workspace,
        "mode": policy.mode,
        "trusted": policy.trusted,
        "settings": {
            key: {"value": _masked(value), "sources": policy.merged.origins.get(key, ["default"])}
            for key, value in policy.merged.values.items()
            if key not in _RULE_KEYS
        },
        "rules": [
            {
                "verdict": rule.verdict,
                "rule": rule.text,
                "source": rule.source,
                "reason": rule.reason,
                "scripts": rule.scripts,
                "except": rule.exceptions,
            }
            for rule in policy.rules
        ],
        "ignored": [ignored_sentence(each) for each in policy.merged.withheld],
    }
    click.echo(json.dumps(report) if as_json else "\n".join(_lines(report, policy)))


def _masked(value: Any) -> Any:
    """Leave out what often holds a key: a server's variables and headers, a URL's password."""
    if isinstance(value, dict):
        return {
            name: dict.fromkeys(item, MARK) if name in ("env", "headers") else _masked(item)
            for name, item in value.items()
        }
    if isinstance(value, list):
        # An option's name, in the item before, may be all that marks its value as a key.
        return [
            MARK if redact(f" {before} {item}", []).endswith(f" {MARK}") else _masked(item)
            for before, item in pairwise(["", *value])
        ]
    return redact(value, []) if isinstance(value, str) else value


def _lines(report: dict[str, Any], policy: Policy) -> Iterator[str]:
    yield f"Workspace  {visible(policy.workspace, '')}"
    changed = ", ".join(policy.trust.changed)
    state = "yes" if policy.trusted else "no"
    if changed:
        state += f", since {changed} changed"
    yield f"Trusted    {visible(state, '')}"
    yield f"Mode       {policy.mode}\n\nSettings"
    for key, setting in report["settings"].items():
        sources = ", ".join(dict.fromkeys(setting["sources"]))
        yield _row(f"{key} = {json.dumps(setting['value'], ensure_ascii=False)}", sources)
    for verdict in reversed(Verdict):
        rules = [rule for rule in policy.rules if rule.verdict == verdict]
        yield f"\n{coloured(verdict)}" + ("" if rules else "\n  nothing")
        # The user's own rules matter most, so they come before the long shipped list.
        for rule in sorted(rules, key=lambda rule: rule.shipped):
            remarks = "" if rule.scripts else "  command line only"
            remarks += f"  except {', '.join(rule.exceptions)}" if rule.exceptions else ""
            yield _row(rule.text, rule.source + remarks)
    if report["ignored"]:
        yield "\nWaiting for trust"
        yield from (f"  {sentence}" for sentence in report["ignored"])


def _row(text: str, source: str) -> str:
    return f"  {visible(text, ''):<48} {faint(visible(source, ''))}"
