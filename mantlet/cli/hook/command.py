"""`mantlet hook`."""

import os
import sys
from typing import Any

import click

from mantlet.cli.hook import respond
from mantlet.cli.hook.settings import hook_group, set_hook, settings_path
from mantlet.cli.options import policy_options, reported
from mantlet.policy.config.layer import checked_rule
from mantlet.policy.modes import parse_mode
from mantlet.policy.text import visible
from mantlet.rules.rule import Verdict


@click.command("hook")
@click.argument("host", type=click.Choice(list(respond.EVENTS), case_sensitive=False))
@click.option("--install", is_flag=True, help="Add the hook, with these options, to its settings.")
@click.option("--uninstall", is_flag=True, help="Take the hook out of its settings.")
@policy_options
def command(host: str, install: bool, uninstall: bool, **options: Any) -> None:
    """Judge another agent's tool call, read as JSON from standard input."""
    if install and uninstall:
        raise click.UsageError("Choose one of --install and --uninstall.")
    if not (install or uninstall):
        if os.isatty(0):
            raise click.UsageError(
                f"{host} runs this itself, after `mantlet hook {host} --install`."
            )
        sys.exit(respond.main(host, **options))
    with reported():
        changed = set_hook(host, hook_group(host, _arguments(options)) if install else None)
    path = visible(settings_path(host))
    if install:
        click.echo(f"Added the hook to {path}." if changed else f"{path} has the hook already.")
    else:
        click.echo(f"Removed the hook from {path}." if changed else f"{path} has no such hook.")
    if install and changed and host == "codex":
        click.echo("Codex skips it until you trust it: start codex and type /hooks.")


def _arguments(options: dict[str, Any]) -> list[str]:
    """The options as a command line, checked now: later a fault in one would block every call."""
    words = [f"--mode={parse_mode(options['mode'])}"] if options["mode"] else []
    for name in ("workspace", "config"):
        if options[name]:
            os.stat(options[name])
            words.append(f"--{name}={os.path.abspath(options[name])}")
    for verdict in Verdict:
        for text in options[verdict]:
            checked_rule(verdict, text, "command line")
            words.append(f"--{verdict}={text}")
    return words
