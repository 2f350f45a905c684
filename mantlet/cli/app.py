"""The click application. Each subcommand's module loads only when it is called."""

from importlib import import_module

import click

# name: (module in this package that defines `command`, summary for --help)
COMMANDS = {
    "run": ("run", "Run a command under the rules, in the sandbox."),
    "policy": ("policy", "Explain, show, lint, test, replay and import rules."),
    "init": ("init", "Write a config fitted to this project."),
    "trust": ("trust", "Review what this repository's files would loosen, and trust them."),
    "doctor": ("doctor", "Report the guarantees that this machine gives."),
    "draft": ("draft", "List, compare, apply and discard drafts."),
    "audit": ("audit", "Filter and summarise the audit log."),
    "sessions": ("sessions", "List the agent's conversations."),
    "memory": ("memory", "Search and manage the agent's memory."),
    "hook": ("hook", "Judge another agent's tool calls."),
    "wrap": ("wrap", "Run a whole agent inside the sandbox."),
    "serve": ("serve", "Offer the executor as an MCP server."),
    "version": ("version", "Print the version."),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"mantlet.cli.{COMMANDS[cmd_name][0]}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=LazyGroup)
def app() -> None:
    """Let coding agents work in repositories that nobody trusts."""
