"""`mantlet policy schema`."""

import json

import click

from mantlet.policy.config.validation import json_schema


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of the config file."""
    click.echo(json.dumps(json_schema(), indent=2))
