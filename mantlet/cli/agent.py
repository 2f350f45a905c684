"""`mantlet` with no subcommand: the agent."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from mantlet.cli.options import Failure, load_policy, policy_options, reported

if TYPE_CHECKING:
    from mantlet.agent.session import Session

MAX_PROMPT_BYTES = 16 << 20
INPUT_WAIT_SECONDS = 3


@click.command("mantlet")
@click.option("-p", "--prompt", help="Run this prompt once, and print the answer.")
@click.option("--target", metavar="MODEL@BACKEND", help="The model.")
@click.option("--list-targets", is_flag=True, help="List the models that each backend offers.")
@click.option("--system", default="", metavar="TEXT", help="Add to the system prompt.")
@click.option("--max-turns", type=click.IntRange(1), metavar="N", help="Most replies to a prompt.")
@click.option("--yes", "-y", is_flag=True, help="Approve what asks, except new network hosts.")
@click.option("--yolo", is_flag=True, help="The same as --mode bypassPermissions.")
@click.option("--draft", is_flag=True, help="Keep all changes in a draft until you apply it.")
@click.option("--trace", is_flag=True, help="Show each decision and whole results.")
@click.option(
    "--resume",
    is_flag=False,
    flag_value="",
    metavar="[ID]",
    help="Go on with a conversation. Default: the latest.",
)
@click.option("--json", "as_json", is_flag=True, help="Run once, and print events as JSON Lines.")
@policy_options
def command(list_targets: bool, yolo: bool, **given: Any) -> None:
    """Start the agent: a REPL, or one run with -p or a prompt on standard input."""
    from mantlet.sandbox.errors import SandboxError

    if yolo:
        if given["mode"] not in (None, "bypassPermissions"):
            raise Failure(f"--yolo means --mode bypassPermissions, not --mode {given['mode']}.")
        given["mode"] = "bypassPermissions"
    with reported():
        try:
            status = _list_targets(given) if list_targets else _start(**given)
        except SandboxError as error:
            Failure(error).show()
            status = 125
        except KeyboardInterrupt:
            status = 130
    sys.exit(status)


def _start(prompt: str | None, as_json: bool, **given: Any) -> int:
    import io
    import signal

    from mantlet.sandbox.start.helper import launch_early

    launch_early()
    from mantlet.agent.session import Options, Session

    options = Options(**{name: given.pop(name) for name in Options._fields})
    policy = load_policy(**given)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # An answer outlives an ASCII locale.
    # Leaving in good order ends the commands, and lets the sandbox check what they left behind.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # not under nohup
            signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    interactive = prompt is None and not as_json and os.isatty(0) and os.isatty(1)
    text = None if interactive else _whole_prompt(prompt)
    with Session(policy, options, progress=_resuming) as session:
        status = _run(session, text, as_json)
    for note in session.executor.take_notes():
        click.echo(f"mantlet: {note}", err=True)
    return status


def _resuming(lines: Iterable[bytes], size: int) -> Iterable[bytes]:
    from mantlet.cli.progress import progress

    return progress(lines, "Resuming", size, len)


def _run(session: "Session", prompt: str | None, as_json: bool) -> int:
    status = 0
    if prompt is None:
        from mantlet.agent.terminal.repl import repl

        repl(session)
    else:
        from mantlet.agent.terminal.once import once

        status = once(session, prompt, as_json)
    if (draft := session.executor.draft) and draft.changes():
        click.echo(f"Draft {draft.id} holds the changes. See `mantlet draft diff`.", err=True)
    return status


def _whole_prompt(prompt: str | None) -> str:
    """The -p text, followed by whatever is piped in."""
    import select

    from mantlet.agent.commands.slash import refuse_if_lasting

    piped = b""
    if sys.stdin and not sys.stdin.isatty():
        # A caller may leave a pipe open and never write to it.
        if prompt in (None, "-") or select.select([sys.stdin], [], [], INPUT_WAIT_SECONDS)[0]:
            piped = sys.stdin.buffer.read(MAX_PROMPT_BYTES + 1)
        else:
            click.echo("mantlet: nothing came on standard input, so it is left unread.", err=True)
    if len(piped) > MAX_PROMPT_BYTES:
        raise Failure(f"Standard input holds more than {MAX_PROMPT_BYTES >> 20} MiB.")
    parts = ["" if prompt == "-" else prompt or "", piped.decode("utf-8-sig", "replace")]
    if not (text := "\n\n".join(parts).strip()):
        raise Failure("There is no prompt. Pass -p PROMPT, pipe one in, or start in a terminal.")
    if not parts[0].strip():
        refuse_if_lasting(text)
    return text


def _list_targets(given: dict[str, Any]) -> int:
    from mantlet.agent.models.targets import Targets
    from mantlet.policy.text import visible

    policy = load_policy(workspace=given["workspace"], config=given["config"])
    for backend, found in Targets.of(policy).available():
        for line in [f"@{backend.name}: {found}"] if isinstance(found, str) else found:
            click.echo(visible(line, keep=""))
    return 0
