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
    # click takes longer to import than these plain forms take to run.
    match sys.argv[1:]:
        case ["run", *rest]:
            from mantlet.sandbox.helper import launch_early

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
