"""`mantlet policy schema`."""

import json

import click


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of the config file."""
    from mantlet.policy.config.validation import json_schema

    click.echo(json.dumps(json_schema(), indent=2))
