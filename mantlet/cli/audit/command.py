"""`mantlet audit`."""

import json
import os
import re
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta

import click

from mantlet.cli.audit.reader import Record, records
from mantlet.cli.options import reported, tool_named
from mantlet.policy.places import choose_workspace
from mantlet.policy.text import shorten
from mantlet.sandbox.audit import log_paths

SHOWN_BY_DEFAULT = 50
UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _moment(ctx: click.Context, param: click.Parameter, text: str | None) -> str:
    """An age or a date, spelled as the log spells times, so that text order is time order."""
    if text is None:
        return ""
    try:
        if age := re.fullmatch(r"(\d+) *([smhdw])", text.lower()):
            moment = datetime.now(UTC) - timedelta(**{UNITS[age[2]]: int(age[1])})
        else:
            moment = datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is neither an age (90m, 2h, 7d) nor a date (2027-01-31, 2027-01-31T14:00)."
        ) from None
    return moment.isoformat(timespec="milliseconds").removesuffix("+00:00")


@click.command("audit")
@click.argument("log", required=False, type=click.Path(exists=True, dir_okay=False))
@click.option("--workspace", metavar="DIR", help="Show this workspace's calls.")
@click.option("--all", "everywhere", is_flag=True, help="Show the calls of every workspace.")
@click.option("--since", callback=_moment, metavar="WHEN", help="An age (2h, 7d) or an ISO date.")
@click.option("--tool", "tools", multiple=True, metavar="NAME", help="Bash, Read, Network...")
@click.option(
    "--verdict", "verdicts", multiple=True, type=click.Choice(["allow", "ask", "deny"], False)
)
@click.option("--session", default="", metavar="ID", help="A session's id, or its start.")
@click.option("--grep", "text", default="", help="Text in the subject or the rule.")
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only the last N calls.")
@click.option("--summary", is_flag=True, help="Count the calls instead of listing them.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON lines, as the log holds them.")
@click.option("--path", "show_path", is_flag=True, help="Print where the log is.")
@reported()
def command(
    log: str | None,
    workspace: str | None,
    everywhere: bool,
    since: str,
    tools: tuple[str, ...],
    verdicts: tuple[str, ...],
    session: str,
    text: str,
    last: int | None,
    summary: bool,
    as_json: bool,
    show_path: bool,
) -> None:
    """Filter and summarise the audit log: this workspace's calls, or all those of the file LOG."""
    if show_path:
        click.echo(log_paths()[1])
        return
    if workspace is not None:
        workspace = os.path.realpath(workspace)
    elif log is None and not everywhere:
        with reported(suffix=" --all shows every workspace."):
            workspace = choose_workspace(None)
    names = {tool_named(tool).lower() for tool in tools}

    def wanted(call: Record) -> bool:
        return (
            workspace in (None, call["workspace"])
            and call["time"] >= since
            and (not names or call["tool"].lower() in names)
            and (not verdicts or call["verdict"] in verdicts)
            and call["session"].startswith(session)
            and (text in call["subject"] or text in str(call.get("rule") or ""))
        )

    found: Iterable[Record] = _select(records(log), wanted)
    if not (summary or as_json):
        _list(*_last(found, last or SHOWN_BY_DEFAULT), hint=workspace is not None)
        return
    if last:
        found = [record for call in _last(found, last)[0] for record in call]
    if summary:
        _show_counts(_count(found), as_json)
    else:
        lines = (json.dumps(record, separators=(",", ":")) + "\n" for record in found)
        sys.stdout.writelines(lines)


def _select(log: Iterable[Record], wanted: Callable[[Record], bool]) -> Iterator[Record]:
    """The wanted decisions, with the approvals and results that follow them."""
    chosen: defaultdict[str, set[int]] = defaultdict(set)
    for record in log:
        if record["event"] == "decision" and wanted(record):
            chosen[record["session"]].add(record["call"])
        if record["call"] in chosen.get(record["session"], ()):
            yield record


def _last(found: Iterable[Record], count: int) -> tuple[list[list[Record]], int]:
    """The records of each of the last `count` calls, and the number of all calls."""
    calls: OrderedDict[tuple[str, int], list[Record]] = OrderedDict()
    total = 0
    for record in found:
        key = record["session"], record["call"]
        if record["event"] == "decision":
            total += 1
            calls[key] = [record]
            if len(calls) > count:
                calls.popitem(last=False)
        elif key in calls:
            calls[key].append(record)
    return list(calls.values()), total


def _list(calls: list[list[Record]], total: int, hint: bool) -> None:
    for call, *later in calls:
        about = [*filter(None, map(_outcome, later))]
        if call.get("rule"):
            about.append(f"{call['rule']} from {call['source']}")
        elif call["verdict"] == "deny":
            about.append(call["source"])
        if call["origin"] != "executor":
            about.append(f"via {call['origin']}")
        when = call["time"][:19].replace("T", " ")
        line = f"{when}Z {call['session'][:6]} {call['verdict']:5} {call['tool']:8} "
        line += shorten(call["subject"], 200) + (f"  [{'; '.join(about)}]" if about else "")
        click.echo(shorten(line, 1000))
    if not total:
        click.echo("No calls match." + (" --all shows every workspace." if hint else ""))
    elif total > len(calls):
        click.echo(f"The last {len(calls)} of {total} calls; --last N shows more.")


def _outcome(record: Record) -> str:
    if record["event"] == "approval":
        return "approved" if record.get("approved") else "not approved"
    if record.get("timed_out"):
        return "timed out"
    if "exit_code" in record:
        return f"exit {record['exit_code']}"
    return "failed" if record.get("error") else ""


def _count(found: Iterable[Record]) -> dict[str, Counter[str]]:
    titles = ("verdicts", "tools", "outcomes", "denied", "asked", "hosts")
    counts = {title: Counter[str]() for title in titles}
    for record in found:
        if record["event"] != "decision":
            if outcome := _outcome(record):
                counts["outcomes"][outcome] += 1
            continue
        counts["verdicts"][record["verdict"]] += 1
        counts["tools"][record["tool"]] += 1
        if record["tool"] == "Network":
            counts["hosts"][record["subject"]] += 1
        if record["verdict"] != "allow":
            cause = str(record.get("rule") or f"{record['tool']} {shorten(record['subject'], 200)}")
            counts["asked" if record["verdict"] == "ask" else "denied"][cause] += 1
    return counts


def _show_counts(counts: dict[str, Counter[str]], as_json: bool) -> None:
    calls = counts["verdicts"].total()
    if as_json:
        click.echo(
            json.dumps({"calls": calls} | {k: dict(v.most_common()) for k, v in counts.items()})
        )
        return
    click.echo(f"{calls} call(s)")
    for title, counter in counts.items():
        if counter:
            click.echo(f"\n{title.capitalize()}")
        for name, count in counter.most_common(10):
            click.echo(f"{count:8}  {shorten(name, 300)}")
        if len(counter) > 10:
            click.echo(f"{'':8}  and {len(counter) - 10} more")
