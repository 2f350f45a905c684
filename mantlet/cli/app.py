"""The click application. Each subcommand's module loads only when it is called."""

from typing import Any

import click
from click.core import ParameterSource

from mantlet import __version__
from mantlet.cli.agent import command as agent
from mantlet.cli.lazy import LazyGroup

# name: (module in this package that defines `command`, summary for --help)
COMMANDS = {
    "run": ("run", "Run a command under the rules, in the sandbox."),
    "policy": ("policy.group", "Explain, show, lint, test, replay and import rules."),
    "init": ("init", "Write a config fitted to this project."),
    "trust": ("trust", "Review what this repository's files would loosen, and trust them."),
    "doctor": ("doctor", "Report the guarantees that this machine gives."),
    "draft": ("draft", "List, compare, apply and discard drafts."),
    "audit": ("audit.command", "Filter and summarise the audit log."),
    "sessions": ("sessions", "List the agent's conversations."),
    "memory": ("memory", "Search and manage the agent's memory."),
    "hook": ("hook.command", "Judge another agent's tool calls."),
    "wrap": ("wrap.command", "Run a whole agent inside the sandbox."),
    "serve": ("serve.command", "Offer the executor as an MCP server."),
    "version": ("version", "Print the version."),
}


@click.group(cls=LazyGroup, table=COMMANDS, params=[*agent.params], invoke_without_command=True)
@click.version_option(__version__, "--version", message="mantlet %(version)s")
@click.pass_context
def app(ctx: click.Context, /, **options: Any) -> None:
    """Let coding agents work in repositories that nobody trusts.

    With no command, start the agent: a REPL, or one run with -p or a prompt on standard input.
    """
    if ctx.invoked_subcommand is None:
        ctx.invoke(agent, **options)
    elif any(ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in options):
        # They would be ignored, and a --deny that does nothing is a hazard.
        raise click.UsageError(f"Put the options after `{ctx.invoked_subcommand}`.")
