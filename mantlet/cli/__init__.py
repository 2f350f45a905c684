"""The `mantlet` command."""

import _signal
import atexit
import gc
import os
import sys


def main() -> None:
    # Imports make many objects and no garbage, and the last collection would only delay the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Left ignored by a parent, this would lose the exit status of each child.
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    _open_closed_streams()
    # click takes longer to import than these plain forms take to run.
    match sys.argv[1:]:
        case ["run", *rest]:
            from mantlet.sandbox.start.helper import launch_early

            launch_early()
            from mantlet.cli import running

            match rest:
                case ["--", *words] if words:
                    running.leave(running.run(running.script_of(words)))
                case ["-c", script]:
                    running.leave(running.run(script))
        case ["hook", "claude" | "codex" | "gemini" as host] if not os.isatty(0):
            from mantlet.cli.hook import respond

            sys.exit(respond.main(host))
    from mantlet.cli.app import app

    app(prog_name="mantlet")


def _open_closed_streams() -> None:
    """Else a file or socket of mantlet's own would get the number, and a command's output too."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            # A new descriptor takes the lowest free number, which is this one.
            setattr(sys, name, open(os.devnull, "w" if number else "r"))  # noqa: SIM115
            os.set_inheritable(number, True)
