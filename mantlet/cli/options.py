"""The options that choose a policy, shared by every command that loads one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import click

from mantlet.policy.text import visible
from mantlet.rules.errors import MantletError, suggestion
from mantlet.rules.tools import TOOLS, canonical_tool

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


def _modes(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from mantlet.policy.modes import Mode

    return [mode for mode in Mode if mode.startswith(start)]


_OPTIONS = [
    workspace_option,
    config_option,
    click.option(
        "--mode",
        metavar="MODE",
        shell_complete=_modes,
        help="plan, default, acceptEdits, sandboxed or bypassPermissions.",
    ),
    click.option("--allow", multiple=True, metavar="RULE", help="Add an allow rule."),
    click.option("--ask", multiple=True, metavar="RULE", help="Add an ask rule."),
    click.option("--deny", multiple=True, metavar="RULE", help="Add a deny rule."),
]


def policy_options(function: F) -> F:
    """Add the options that `Policy.load` takes, under the same names."""
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


class Failure(click.ClickException):
    """Bad usage or config."""

    exit_code = 2

    def __init__(self, error: object) -> None:
        super().__init__(visible(str(error)))


@contextmanager
def reported(prefix: str = "", suffix: str = "") -> Iterator[None]:
    """End the command in status 2, with a message, on a broken config or a file out of reach."""
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has seen enough, as with `| head`, and click ends quietly
    except (MantletError, OSError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.filename:
            cause = f"{error.filename}: {error.strerror}."
        raise Failure(f"{prefix}{cause}{suffix}") from error


def confirm(question: str, otherwise: str) -> None:
    """End the command in status 1 unless the user answers yes."""
    with suppress(click.Abort):  # Ctrl-C, or no input
        if click.confirm(question, err=True):
            return
    raise click.ClickException(f"{otherwise} Answer y, or pass --yes.")


def tool_named(name: str) -> str:
    """mantlet's name for a tool that the user named."""
    if (tool := canonical_tool(name)) is None:
        raise MantletError(f"There is no tool {name!r}.{suggestion(name, TOOLS)}")
    return tool


def load_policy(**options: Any) -> "Policy":
    from mantlet.policy.policy import Policy

    with reported():
        return Policy.load(**options)
