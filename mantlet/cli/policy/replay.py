"""`mantlet policy replay`."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import click

from mantlet import advice
from mantlet.cli.audit.reader import Record, records
from mantlet.cli.hook.judge import judge as judge_hooked
from mantlet.cli.options import load_policy, policy_options, reported
from mantlet.cli.progress import progress
from mantlet.policy.decision import Decision
from mantlet.policy.policy import Policy
from mantlet.policy.text import shorten

MOST_SUGGESTIONS = 10
MOST_ASKS_TRIED = 200  # finding a rule that is enough costs many decisions
# With no rule, these sources mean that the Executor decided, and not the policy.
NOT_THE_POLICY = ("built in", "trusted config")


class Logged(NamedTuple):
    """A past call, with all that its verdict depended on."""

    tool: str
    subject: str
    cwd: str
    mode: str
    origin: str
    verdict: str
    source: str


@click.command("replay")
@click.argument("log", required=False, type=click.Path(exists=True, dir_okay=False))
@policy_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@reported()
def command(log: str | None, as_json: bool, **options: Any) -> None:
    """Show which verdicts in an audit log today's policy would change. Nothing is run."""
    policy = load_policy(**options)
    unsaved = load_policy(**options, saved=False)
    calls, skipped = _calls(records(log), policy.workspace, foreign=log is not None)
    changes: list[dict[str, Any]] = []
    asked: Counter[tuple[str, ...]] = Counter()
    tries = MOST_ASKS_TRIED
    for call, count in progress(calls.most_common(), "Judging", len(calls)):
        today = unsaved if call.origin.startswith("hook") else policy
        if not today.configured("permissions", "mode"):
            today = today.with_mode(call.mode)
        decision = _judge(today, call)
        verdict = decision.verdict if decision else "allow"
        if verdict != call.verdict:
            changes.append(
                {
                    "tool": call.tool,
                    "subject": call.subject,
                    "count": count,
                    "was": call.verdict,
                    "was_source": call.source,
                    "verdict": verdict,
                    "rule": decision.rule if decision else None,
                    "source": decision.source if decision else None,
                }
            )
        if decision and verdict == "ask" and tries:
            tries -= 1
            if rules := advice.narrowest_rules(today, decision, call.cwd):
                asked[tuple(rules)] += count
    report: dict[str, Any] = {
        "calls": calls.total(),
        "skipped": skipped,
        "changes": changes,
        "suggestions": [{"allow": r, "count": n} for r, n in asked.most_common(MOST_SUGGESTIONS)],
    }
    if as_json:
        click.echo(json.dumps(report))
    else:
        _show(**report)


def _calls(log: Iterable[Record], workspace: str, foreign: bool) -> tuple[Counter[Logged], int]:
    """This workspace's calls, and how many were too long to be logged whole.

    A `foreign` log may come from CI, where the project had another path. If it holds no call of
    this workspace, all of its calls count, as if they were made here.
    """
    own: Counter[Logged | None] = Counter()  # None counts the calls that were cut
    others: Counter[Logged | None] = Counter()
    for record in log:
        if record["event"] != "decision":
            continue
        if record["source"] in NOT_THE_POLICY and not record.get("rule"):
            continue
        if (there := record["workspace"]) == workspace or (foreign and not own):
            cwd, subject = str(record.get("cwd") or there), record["subject"]
            if there != workspace:
                whole = rf"(?<![\w./~-]){re.escape(there)}(?![\w.-])"
                cwd, subject = (workspace.join(re.split(whole, text)) for text in (cwd, subject))
            rest = (record[name] for name in ("mode", "origin", "verdict", "source"))
            call = None if record.get("cut") else Logged(record["tool"], subject, cwd, *rest)
            (own if there == workspace else others)[call] += 1
    if others and not own:
        click.echo("mantlet: the log is from another workspace; judging its calls here.", err=True)
    found = own or others
    return Counter({call: count for call, count in found.items() if call}), found[None]


def _judge(policy: Policy, call: Logged) -> Decision | None:
    if call.origin.startswith("hook"):
        return judge_hooked(policy, call.tool, call.subject, call.cwd)
    if call.origin == "exec":
        try:
            argv = shlex.split(call.subject)
        except ValueError:
            argv = call.subject.split()
        return policy.decide_exec(argv, call.cwd) if argv else None
    return policy.decide(call.tool, call.subject, cwd=call.cwd, exec_rules=True)


def _show(
    calls: int, skipped: int, changes: list[dict[str, Any]], suggestions: list[dict[str, Any]]
) -> None:
    changed = sum(change["count"] for change in changes)
    lines = [f"{changed} of {calls} call(s) would get another verdict."]
    if skipped:
        lines.append(f"{skipped} more were too long to be logged whole, and were not judged.")
    for change in changes:
        why = f"{change['rule']} from {change['source']}" if change["rule"] else change["source"]
        lines.append(
            f"{change['count']:6}x {change['was']} -> {change['verdict']}  {change['tool']} "
            f"{shorten(change['subject'], 200)}  [{why or 'no rule'}; was {change['was_source']}]"
        )
    if suggestions:
        lines += ["", "To stop the most frequent asks, add to allow under [permissions]:"]
    for suggestion in suggestions:
        rules = ", ".join(json.dumps(rule, ensure_ascii=False) for rule in suggestion["allow"])
        lines.append(f"    {rules},  # asked {suggestion['count']} time(s)")
    click.echo("\n".join(shorten(line, 2000) for line in lines))
