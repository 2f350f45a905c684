"""`mantlet run`."""

from typing import Any

import click

from mantlet.cli.options import policy_options
from mantlet.sandbox.result import FAILED


class RunCommand(click.Command):
    """Bad usage exits with 125, since the usual 2 could be the command's own status."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.show()
            ctx.exit(FAILED)


@click.command("run", cls=RunCommand, context_settings={"allow_interspersed_args": False})
@click.option("-c", "script", metavar="SCRIPT", help="A bash script to run.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="SECONDS",
    help="End the command, and all that it started, after this long.",
)
@click.option("--yes", "-y", is_flag=True, help="Approve what asks, except new network hosts.")
@click.option("--json", "as_json", is_flag=True, help="Capture the output; print one JSON object.")
@click.option("--draft", is_flag=True, help="Keep all changes in a draft until you apply it.")
@policy_options
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[-- PROGRAM [ARGUMENT]...]")
def command(script: str | None, words: tuple[str, ...], **options: Any) -> None:
    """Run a command under the rules, in the sandbox. The mode is `sandboxed` unless one is set.

    Exits with the command's status, 124 on a time-out, 125 if mantlet cannot go on, and 126 if
    the command is refused.
    """
    if (script is None) != bool(words):
        ctx = click.get_current_context()
        click.UsageError("Give either -c SCRIPT or -- PROGRAM [ARGUMENT...].", ctx).show()
        ctx.exit(FAILED)
    from mantlet.cli import running

    running.leave(running.run(running.script_of(words) if script is None else script, **options))
