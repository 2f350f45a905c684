"""`mantlet sessions`."""

import json
from datetime import datetime

import click

from mantlet.agent.loop.conversation import ConversationError, stored
from mantlet.cli.options import reported, workspace_option
from mantlet.policy.places import choose_workspace
from mantlet.policy.text import visible


@click.command("sessions")
@workspace_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON array.")
def command(workspace: str | None, as_json: bool) -> None:
    """List this workspace's conversations, the latest first. `mantlet --resume ID` opens one."""
    with reported():
        found = stored(choose_workspace(workspace))
    rows = []
    for one in found:
        try:
            title = one.title()
        except (ConversationError, OSError) as error:  # One bad file must not hide the others.
            title = str(error)
        updated = datetime.fromtimestamp(one.updated).astimezone()
        rows.append({**one._asdict(), "updated": updated.isoformat(), "title": title})
        if not as_json:
            click.echo(f"{one.id}  {updated:%Y-%m-%d %H:%M}  {visible(title)}")
    if as_json:
        click.echo(json.dumps(rows))
    elif not rows:
        click.echo("This workspace has no conversations.", err=True)
