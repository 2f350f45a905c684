"""`mantlet draft`."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click

from mantlet.cli.options import confirm, load_policy, policy_options, workspace_option
from mantlet.cli.progress import progress
from mantlet.policy.places import choose_workspace
from mantlet.policy.text import visible
from mantlet.rules.errors import MantletError
from mantlet.sandbox.drafts.refusals import describe, explain
from mantlet.sandbox.drafts.store import Draft
from mantlet.sandbox.drafts.survey import Change, DraftError, is_folder

id_argument: Callable[..., Any] = click.argument("draft_id", metavar="[ID]", required=False)


@click.group("draft")
def command() -> None:
    """List, compare, apply and discard drafts. With no ID, the latest is meant."""


@command.command("list")
@workspace_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON array.")
def list_drafts(workspace: str | None, as_json: bool) -> None:
    """List this workspace's drafts, the latest last."""
    rows = []
    with _reported():
        for draft in Draft.all(choose_workspace(workspace)):
            started = datetime.fromtimestamp(draft.started).astimezone()
            try:
                summary = _summary(draft.changes(progress))
            except DraftError as error:  # One broken draft must not hide the others.
                summary = str(error)
            rows.append({"id": draft.id, "started": started.isoformat(), "summary": summary})
            if not as_json:
                click.echo(f"{draft.id}  {started:%Y-%m-%d %H:%M}  {visible(summary)}")
    if as_json:
        click.echo(json.dumps(rows))
    elif not rows:
        click.echo("This workspace has no draft.", err=True)


@command.command()
@id_argument
@policy_options
def diff(draft_id: str | None, **options: Any) -> None:
    """Show what a draft would change, as a patch."""
    policy = load_policy(**options)
    with _reported():
        patch = Draft.find(policy.workspace, draft_id).diff(policy, progress)
        # On a terminal or in a pager, the patch itself shows the progress.
        unseen = sys.stdout.seekable() or not sys.stderr.isatty()
        for text in progress(patch, "Writing the patch", 0) if unseen else patch:
            # A terminal shows a change of line ends. `git apply` needs them as they are.
            lines = [text] if sys.stdout.isatty() else text.split("\r\n")
            click.echo("\r\n".join(map(visible, lines)), nl=False)


@command.command()
@id_argument
@policy_options
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@click.option("--partial", is_flag=True, help="Apply all but the refused paths; keep the draft.")
def apply(draft_id: str | None, yes: bool, partial: bool, **options: Any) -> None:
    """Carry a draft's changes into the workspace."""
    policy = load_policy(**options, default_mode="sandboxed")
    with _reported():
        draft = Draft.find(policy.workspace, draft_id)
        refused = draft.refusals(policy, progress) if partial or not yes else {}
        if refused and not partial:
            raise DraftError(explain(refused))
        if refused:
            click.echo(f"These stay in the draft:\n{describe(refused)}", err=True)
        if not yes:
            summary = _summary(draft.changes(progress))
            confirm(f"Apply draft {draft.id} ({summary})?", "Nothing was applied.")
        try:
            applied = draft.apply(policy, partial, progress)
        finally:
            for note in draft.notes:
                click.echo(f"mantlet: {visible(note, keep='')}", err=True)
    click.echo(f"Applied {'part of ' * bool(refused)}draft {draft.id}: {_summary(applied)}.")


@command.command()
@id_argument
@workspace_option
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
def discard(draft_id: str | None, workspace: str | None) -> None:
    """Forget a draft. The workspace stays as it is."""
    with _reported():
        draft = Draft.find(choose_workspace(workspace), draft_id)
        draft.discard(progress)
    click.echo(f"Discarded draft {draft.id}.")


def _summary(changes: list[Change]) -> str:
    kinds = Counter(
        "in git" if change.in_git else change.kind
        for change in changes
        if not all(is_folder(side) for side in (change.old, change.new) if side)
    )
    counts = ", ".join(f"{count:,} {kind}" for kind, count in sorted(kinds.items()))
    return counts or ("folders only" if changes else "no changes")


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except MantletError as error:
        raise click.ClickException(visible(str(error))) from error
