"""`mantlet memory`: look at, search and prune what the agent remembers."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from mantlet.cli.options import config_option, load_policy, reported, workspace_option
from mantlet.policy.text import visible

if TYPE_CHECKING:
    from mantlet.agent.memory.search import Memory
    from mantlet.agent.memory.store import Entry

json_option = click.option("--json", "as_json", is_flag=True, help="Print one object a line.")


@contextmanager
def _opened(workspace: str | None, config: str | None) -> Iterator["Memory"]:
    from mantlet.agent.memory.search import Memory
    from mantlet.agent.models.targets import Targets

    policy = load_policy(workspace=workspace, config=config)
    if not policy.settings["memory"]["enabled"]:
        _tell("The agent does not use this memory: set enabled = true under [memory].")
    with reported(), closing((memory := Memory(policy, Targets.of(policy))).store):
        yield memory


def _tell(text: str) -> None:
    click.echo(visible(text), err=True)


def _show(entries: Iterable["Entry"], as_json: bool) -> None:
    for entry in entries:
        # Indented, a line of one memory cannot pass for the start of another.
        text = visible(str(entry)).replace("\n", "\n    ")
        click.echo(json.dumps(entry._asdict()) if as_json else text)


@click.group(invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Search and manage the agent's memory of this workspace. Alone, it lists the memories."""
    if context.invoked_subcommand is None:
        context.invoke(list_)


@command.command("list")
@click.option("--limit", type=click.IntRange(1, 10**9), help="Show only the newest N.")
@json_option
@workspace_option
@config_option
def list_(limit: int | None, as_json: bool, workspace: str | None, config: str | None) -> None:
    """List memories, the newest first."""
    with _opened(workspace, config) as memory:
        entries = memory.store.latest(limit or -1)
    _show(entries, as_json)
    if not entries:
        _tell("This workspace has no memories.")


@command.command()
@click.argument("query", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(1, 1000), default=8, show_default=True)
@json_option
@workspace_option
@config_option
def search(
    query: tuple[str, ...], limit: int, as_json: bool, workspace: str | None, config: str | None
) -> None:
    """Search as the agent does, the best match first."""
    with _opened(workspace, config) as memory:
        entries, warning = memory.search(" ".join(query), limit)
    _show(entries, as_json)
    if warning or not entries:
        _tell(warning or "No memory matches.")


@command.command()
@click.argument("text", nargs=-1, required=True)
@workspace_option
@config_option
def add(text: tuple[str, ...], workspace: str | None, config: str | None) -> None:
    """Save a note."""
    with _opened(workspace, config) as memory:
        click.echo(f"Saved as memory {memory.store.add([' '.join(text)])[0]}.")


@command.command()
@click.argument("ids", nargs=-1, required=True, type=click.IntRange(1, 2**62))
@workspace_option
@config_option
def forget(ids: tuple[int, ...], workspace: str | None, config: str | None) -> None:
    """Delete memories, by the numbers that `list` shows."""
    with _opened(workspace, config) as memory:
        memory.store.forget([*dict.fromkeys(ids)])


@command.command()
@workspace_option
@config_option
def reindex(workspace: str | None, config: str | None) -> None:
    """Embed every memory that the current embedding model has not seen."""
    from mantlet.cli.progress import progress

    with _opened(workspace, config) as memory:
        index = memory.index
        index.embed(["What size are the vectors?"])
        total = len(memory.store.lacking(index.model, -1))
        done = sum(progress(index.catch_up(), "Embedding", total, size=int))
    click.echo(f"Embedded {done} memories.")
