"""`mantlet policy explain`."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import click

from mantlet import advice
from mantlet.cli.options import load_policy, policy_options, reported, tool_named
from mantlet.cli.policy.output import coloured, faint
from mantlet.policy.calls import shown_path
from mantlet.policy.decision import Decision, Part
from mantlet.policy.modes import Mode
from mantlet.policy.places import is_within
from mantlet.policy.policy import Policy
from mantlet.policy.text import shorten
from mantlet.policy.wording import SETTINGS, source_of
from mantlet.rules.tools import ACCESS

EXIT_CODES = {"allow": 0, "ask": 3, "deny": 4}

Node = dict[str, Any]


@click.command("explain")
@policy_options
@click.option("--tool", default="Bash", metavar="NAME", help="The tool called. Default: Bash.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.argument("words", nargs=-1, metavar="SUBJECT")
@reported()
def command(tool: str, as_json: bool, words: tuple[str, ...], **options: Any) -> None:
    """Say what the policy decides about a call, and why. Nothing is run.

    SUBJECT is a shell script, a path or a URL; `-` reads it from standard input. The exit status
    is 0 for allow, 3 for ask and 4 for deny.
    """
    name = tool_named(tool)
    subject = _subject(name, words)
    policy = load_policy(**options)
    cwd = _current_folder(policy.workspace)
    decision = policy.decide(name, subject, cwd=cwd)
    others = (policy.with_mode(mode) for mode in Mode if mode != policy.mode)
    verdicts = {each.mode: each.decide(name, subject, cwd=cwd).verdict for each in others}
    report = {
        **decision.as_json(),
        "mode": policy.mode,
        "parts": [_node(part, policy) for part in _parts(policy, decision, cwd)],
        "modes": {mode: verdicts.get(mode, decision.verdict) for mode in Mode},
        "narrowest_rules": advice.narrowest_rules(policy, decision, cwd),
        "ignored": advice.ignored(policy),
    }
    if as_json:
        import json

        click.echo(json.dumps(report))
    else:
        click.echo("\n".join(_lines(report, policy.workspace)))
    sys.exit(EXIT_CODES[decision.verdict])


def _subject(tool: str, words: Sequence[str]) -> str:
    if words == ("-",):
        text = os.fsdecode(sys.stdin.buffer.read())
        return text if tool == "Bash" else text.rstrip("\r\n")
    if len(words) > 1 and tool == "Bash":
        import shlex

        return shlex.join(words)
    if len(words) > 1 or (not words and tool in ("Bash", "WebFetch", "Network", *ACCESS)):
        raise click.UsageError("Give one SUBJECT, in quotes.")
    return "".join(words)


def _current_folder(workspace: str) -> str:
    cwd = os.getcwd()
    return cwd if is_within(cwd, workspace) else workspace


def _parts(policy: Policy, decision: Decision, cwd: str) -> Sequence[Part]:
    if decision.tool == "Bash":
        return policy.judge_script(decision.subject, cwd).parts
    return [policy.judge_call(decision.tool, decision.subject, cwd)]


def _node(part: Part, policy: Policy) -> Node:
    return {
        "text": part.text,
        "verdict": part.verdict,
        "overall": part.with_touched().verdict,
        "rule": part.rule_text,
        "source": source_of(part, policy),
        "setting": SETTINGS[part.basis].partition(".")[2] if part.basis in SETTINGS else None,
        "note": part.note,
        "access": part.access,
        "path": part.link or None,
        "resolved": part.target or None,
        "lost": [{"verdict": r.verdict, "rule": r.text, "source": r.source} for r in part.lost],
        "children": [_node(child, policy) for child in part.children],
    }


def _lines(report: Node, workspace: str) -> Iterator[str]:
    verdict = report["verdict"]
    yield f"{coloured(verdict, verdict.upper())}  {report['tool']}  {shorten(report['subject'])}"
    yield from _tree(report["parts"], "", workspace)
    yield ""
    rows = [("Why", report["reason"])]
    if report["rule"]:
        rows.append(("Rule", f"{shorten(report['rule'], 200)}  {shorten(report['source'], 300)}"))
    modes = [
        f"{f'[{mode}]' if mode == report['mode'] else mode} {coloured(outcome)}"
        for mode, outcome in report["modes"].items()
    ]
    rows.append(("Modes", ", ".join(modes)))
    if rules := report["narrowest_rules"]:
        from shlex import quote

        rows.append(("To allow", " ".join(f"--allow {shorten(quote(r), 5000)}" for r in rules)))
    rows += [("Untrusted", sentence) for sentence in report["ignored"]]
    for label, text in rows:
        yield f"{faint(f'{label:<10}')}{text}"


def _tree(nodes: list[Node], indent: str, workspace: str) -> Iterator[str]:
    for position, node in enumerate(nodes, 1):
        branch, below = ("└─ ", "   ") if position == len(nodes) else ("├─ ", "│  ")
        label = f"{node['access']} " if node["access"] else ""
        verdict = coloured(node["overall"], f"{node['overall']:<5}")
        cause = "  ".join(filter(None, (node["rule"] or node["setting"], node["source"])))
        cause = shorten(f"{node['note']}; {cause}" if node["note"] else cause, 600)
        if node["overall"] != node["verdict"]:
            cause = f"because of what is below; alone {node['verdict']}: {cause}"
        text = label + shorten(node["text"])
        yield f"{faint(indent + branch)}{verdict} {text}  {faint(f'({cause})')}"
        details = [f"overruled: {r['verdict']} {r['rule']}  {r['source']}" for r in node["lost"]]
        if node["resolved"] and shown_path(node["resolved"], workspace) != node["text"]:
            details.insert(0, f"resolves to {node['resolved']}")
        for detail in details:
            stem = "│     " if node["children"] else "      "
            yield faint(indent + below + stem + shorten(detail, 600))
        yield from _tree(node["children"], indent + below, workspace)
