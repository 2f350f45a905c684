"""A group of commands, each of whose modules loads only when it is called."""

from importlib import import_module
from typing import Any

import click

from mantlet.rules.errors import suggestion


class LazyGroup(click.Group):
    def __init__(self, *args: Any, table: dict[str, tuple[str, str]], **options: Any) -> None:
        """`table` gives each command's module in this package, and its summary for --help."""
        super().__init__(*args, **options)
        self.table = table

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.table:
            return None
        command: click.Command = import_module(f"mantlet.cli.{self.table[cmd_name][0]}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.table and not ctx.resilient_parsing:
            prompt = "" if ctx.parent else " A prompt for the agent goes after -p."
            ctx.fail(f"There is no command {args[0]!r}.{suggestion(args[0], self.table)}{prompt}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in self.table.items()])
