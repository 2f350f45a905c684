"""`mantlet policy forget`."""

import click

from mantlet.cli.options import Failure, reported, workspace_option
from mantlet.policy.config import stored
from mantlet.policy.places import choose_workspace
from mantlet.policy.text import visible


@click.command("forget")
@workspace_option
@click.option("--all", "everything", is_flag=True, help="Forget every saved rule.")
@click.argument("rules", nargs=-1)
def command(workspace: str | None, everything: bool, rules: tuple[str, ...]) -> None:
    """Remove rules that were saved for this workspace by answering "always"."""
    with reported():
        folder = choose_workspace(workspace)
        saved = [rule.text for rule in stored.saved_rules(folder)]
        if not saved and not everything:
            raise Failure("No rules are saved for this workspace.")
        if not everything and not (rules and set(rules).issubset(saved)):
            raise Failure("\n  ".join(["Give --all, or rules from those saved:", *saved]))
        forgotten = saved if everything else list(rules)
        stored.forget_rules(folder, forgotten)
    click.echo("\n".join(f"Forgot {visible(text)}" for text in forgotten) or "Nothing was saved.")
