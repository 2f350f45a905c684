"""`mantlet wrap`."""

import os
from typing import Any

import click

from mantlet.cli.options import policy_options
from mantlet.cli.run import RunCommand
from mantlet.cli.wrap.profiles import PROFILES


@click.command("wrap", cls=RunCommand, context_settings={"allow_interspersed_args": False})
@click.option(
    "--profile",
    "names",
    multiple=True,
    type=click.Choice(list(PROFILES), case_sensitive=False),
    help="Give it this agent's hosts, state and key. Default: by the program's name.",
)
@click.option("--yes", "-y", is_flag=True, help="Approve what asks, except new network hosts.")
@click.option("--draft", is_flag=True, help="Keep all changes in a draft until you apply it.")
@policy_options
@click.argument("words", nargs=-1, required=True, metavar="-- AGENT [ARGUMENT]...")
def command(names: tuple[str, ...], words: tuple[str, ...], **options: Any) -> None:
    """Run a whole agent, or any interactive program, inside the sandbox. Exits as `run` does."""
    from mantlet.cli import running
    from mantlet.cli.wrap.launch import wrap

    names = names or tuple({os.path.basename(words[0])} & PROFILES.keys())
    running.leave(wrap(words, {name: PROFILES[name] for name in names}, **options))
