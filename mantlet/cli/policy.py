"""`mantlet policy`. Each subcommand's module loads only when it is called."""

from importlib import import_module

import click

# name: module in this package that defines `command`
_COMMANDS = {
    "explain": "policy_explain",
    "show": "policy_show",
    "lint": "policy_lint",
    "test": "policy_test",
    "replay": "replay",
    "import": "policy_import",
    "forget": "policy_forget",
    "schema": "policy_schema",
}


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        found: click.Command = import_module(f"mantlet.cli.{_COMMANDS[cmd_name]}").command
        return found


@click.group("policy", cls=_Group)
def command() -> None:
    """Explain, show, lint, test, replay and import rules."""
