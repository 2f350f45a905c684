"""`mantlet serve`."""

import signal
import sys
from typing import Any

import click

from mantlet import advice
from mantlet.cli.options import Failure, load_policy, policy_options
from mantlet.policy.text import visible
from mantlet.sandbox.errors import SandboxError


@click.command("serve")
@policy_options
@click.option("--yes", "-y", is_flag=True, help="Approve what asks, except new network hosts.")
@click.option("--draft", is_flag=True, help="Keep all changes in a draft until you apply it.")
def command(yes: bool, draft: bool, **options: Any) -> None:
    """Offer the shell and file tools as an MCP server on standard input and output."""
    if not (sys.stdin and sys.stdout):
        raise click.UsageError("serve needs standard input and output to be open.")
    policy = load_policy(**options)
    for sentence in advice.ignored(policy):
        _tell(sentence)

    import asyncio

    from mantlet.cli.serve.server import serve

    caught: list[int] = []

    async def until_signalled() -> None:
        def leave(number: int) -> None:
            if not caught:
                serving.cancel()
            caught.append(number)

        serving = asyncio.create_task(serve(policy, yes, draft, _tell))
        # Clients end a server with SIGTERM, and the sandbox's last sweep must still happen.
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # not under nohup
                asyncio.get_running_loop().add_signal_handler(number, leave, number)
        await serving

    try:
        asyncio.run(until_signalled())
    except asyncio.CancelledError:
        sys.exit(128 + caught[0])
    except SandboxError as error:
        Failure(error).show()
        sys.exit(125)
    except KeyboardInterrupt:
        sys.exit(130)


def _tell(sentence: str) -> None:
    click.echo(f"mantlet: {visible(sentence)}", err=True)
