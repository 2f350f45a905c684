"""`mantlet policy`."""

import click

from mantlet.cli.lazy import LazyGroup

COMMANDS = {
    "explain": ("policy.explain", "Say what the policy decides about a call, and why."),
    "show": ("policy.show", "Print the merged policy, with origins."),
    "lint": ("policy.lint", "Find rules that are shadowed, never match, or allow any code."),
    "test": ("policy.examples", "Check the rules' examples, and files of cases."),
    "replay": ("policy.replay", "Show which logged verdicts today's policy would change."),
    "import": ("policy.importer", "Convert Claude Code's or Codex's rules."),
    "forget": ("policy.forget", "Remove rules that were saved for this workspace."),
    "schema": ("policy.schema", "Print the JSON Schema of the config file."),
}


@click.group("policy", cls=LazyGroup, table=COMMANDS)
def command() -> None:
    """Explain, show, lint, test, replay and import rules."""
