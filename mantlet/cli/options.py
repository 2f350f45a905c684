"""The options that choose a policy, shared by every command that loads one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from mantlet.policy.policy import Policy

F = TypeVar("F", bound=Callable[..., Any])

workspace_option = click.option(
    "--workspace",
    type=click.Path(),
    metavar="DIR",
    help="The project's folder. Default: the git top level, else the current folder.",
)
config_option = click.option(
    "--config", type=click.Path(), metavar="FILE", help="One more config file, above the others."
)

_OPTIONS = [
    workspace_option,
    config_option,
    click.option(
        "--mode",
        metavar="MODE",
        help="plan, default, acceptEdits, sandboxed or bypassPermissions.",
    ),
    click.option("--allow", multiple=True, metavar="RULE", help="Add an allow rule."),
    click.option("--ask", multiple=True, metavar="RULE", help="Add an ask rule."),
    click.option("--deny", multiple=True, metavar="RULE", help="Add a deny rule."),
]


def policy_options(function: F) -> F:
    """Pass `workspace`, `config`, `mode`, `allow`, `ask` and `deny`, as `Policy.load` takes them."""
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


class Failure(click.ClickException):
    """Bad usage or config."""

    exit_code = 2

    def __init__(self, error: object) -> None:
        from mantlet.policy.text import visible

        super().__init__(visible(str(error)))


def load_policy(**options: Any) -> "Policy":
    """`Policy.load`, with a broken config ending the command in status 2."""
    from mantlet.policy.policy import Policy
    from mantlet.rules.errors import MantletError

    try:
        return Policy.load(**options)
    except MantletError as error:
        raise Failure(error) from error
