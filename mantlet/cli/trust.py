"""`mantlet trust`."""

import json
import os
import re
from collections.abc import Iterator

import click

from mantlet.cli.options import Failure, config_option, confirm, reported, workspace_option
from mantlet.policy.config import trust
from mantlet.policy.config.environment import dotenv_layers, read_dotenv
from mantlet.policy.config.files import controlled_by, read_config
from mantlet.policy.config.layer import file_layer, shipped_layer
from mantlet.policy.config.merge import Merged
from mantlet.policy.config.sources import outer_files, trust_name
from mantlet.policy.places import choose_workspace
from mantlet.policy.text import visible
from mantlet.rules.rule import Verdict


@click.command("trust")
@workspace_option
@config_option
@click.option("--yes", "-y", is_flag=True, help="Trust without asking.")
@click.option("--revoke", is_flag=True, help="End the trust in this workspace.")
def command(workspace: str | None, config: str | None, yes: bool, revoke: bool) -> None:
    """Show what this repository's files would loosen, and trust them as they are now."""
    with reported():
        folder = choose_workspace(workspace)
        if revoke:
            trust.revoke(folder)
            click.echo(f"{visible(folder)} is not trusted. Its config can only tighten.")
            return
        config = config or os.environ.get("MANTLET_CONFIG")
        outer = [path for path in outer_files() if os.path.exists(path)]
        paths = [*outer, os.path.abspath(config)] if config else outer
        inside = [trust_name(folder, path) for path in paths if controlled_by(folder, path)]
        # What is shown and what is recorded both come from this one reading.
        together, separate = trust.snapshot(folder, inside)
        files = {name: data for name, data in (together | separate).items() if data is not None}
        if missing := set(inside).difference(files):
            raise Failure(f"{missing.pop()} is not a file inside the workspace.")
        own = [path for path in outer if not controlled_by(folder, path)]
        lines = list(_review(files, own, inside))
        click.echo(visible(f"Trusting {folder} would apply:" if lines else "Nothing would loosen."))
        click.echo("".join(f"{visible(line, '')}\n" for line in lines), nl=bool(lines))
        if not yes:
            confirm("Trust these files?", "Nothing was trusted.")
        trust.grant(folder, together, separate)
    click.echo("Trusted, until they change. `mantlet trust --revoke` ends it.")


def _review(files: dict[str, bytes], own: list[str], configs: list[str]) -> Iterator[str]:
    below = [file_layer(path, read_config(path, path) or b"", True) for path in own]
    for name, content in files.items():
        text = content.decode("utf-8-sig", "replace")
        if name in trust.CONFIG_FILES or name in configs:
            merged = Merged([*below, file_layer(name, content, False)])
            lines = [line for withheld in merged.withheld for line in _loosening(*withheld)]
        elif name == trust.HOOKS_FILE:
            lines = text.splitlines()
        elif name == ".env":
            dotenv_layers(content)  # Once trusted, a bad setting there would stop every command.
            lines = [_variable(*pair) for pair in read_dotenv(content).items()]
        elif name.startswith((".mantlet/agents/", ".claude/agents/")):
            chosen = re.compile(r"target|model|permission.?mode", re.IGNORECASE)
            lines = [line for line in text.splitlines() if chosen.search(line)]
        else:
            lines = ["the hooks can run this; read it first"]
        if lines:
            yield f"\N{BULLET} {name}"
            yield from (f"    {line}" for line in lines)


def _loosening(key: str, value: object, source: str) -> Iterator[str]:
    line = f"line {source.rpartition(':')[2]}"
    if key == "permissions.presets":
        rules = shipped_layer(f"presets/{value}").rules
        allowed = [rule.text for rule in rules if rule.verdict == Verdict.ALLOW]
        yield f"{line}: the preset {value}, which allows"
        yield from ("    " + ", ".join(allowed[n : n + 3]) for n in range(0, len(allowed), 3))
    elif key == "permissions.allow":
        yield f"{line}: allow {value}"
    else:
        yield f"{line}: {key} = {json.dumps(value, ensure_ascii=False)}"


def _variable(name: str, value: str) -> str:
    """Values stay hidden, except those that change settings or say where the agent's calls go."""
    steers = name.startswith("MANTLET_") or name == "OLLAMA_HOST" or name.endswith("_BASE_URL")
    return f"{name}={value if steers else '***'}"
