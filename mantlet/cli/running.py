"""What `mantlet run` does once its options are read. It needs no click."""

from __future__ import annotations

import _signal
import os
import sys

from mantlet.policy.policy import Policy
from mantlet.policy.text import visible
from mantlet.rules.errors import MantletError
from mantlet.rules.lite import TYPE_CHECKING, Any
from mantlet.sandbox.errors import Denied
from mantlet.sandbox.executor import Executor
from mantlet.sandbox.result import FAILED, INTERRUPTED, REFUSED
from mantlet.sandbox.start.machine import require_linux

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import NoReturn

    from mantlet.policy.decision import Decision
    from mantlet.sandbox.result import Result

_KEYWORDS = "case coproc do done elif else esac fi for function if in select then time until while"


def script_of(words: Sequence[str]) -> str:
    """A script that runs exactly this argument list."""
    quoted = [word if word.isalnum() else _quote(word) for word in words]
    # Unquoted, bash would take these for syntax and not for a program.
    if quoted[0][0] != "'" and (quoted[0] in _KEYWORDS.split() or "=" in quoted[0]):
        quoted[0] = f"'{quoted[0]}'"
    return " ".join(quoted)


def _quote(word: str) -> str:
    import shlex

    return shlex.quote(word)


def run(
    script: str,
    timeout: float | None = None,
    yes: bool = False,
    as_json: bool = False,
    draft: bool = False,
    **options: Any,
) -> int:
    def start() -> Executor:
        return asking_executor(Policy.load(**options, default_mode="sandboxed"), yes, draft=draft)

    def work(executor: Executor) -> Result:
        policy, folder = executor.policy, starting_folder(executor)
        if as_json:
            stdin = None if os.isatty(0) else 0  # The terminal is for questions.
            return executor.run(script, timeout, input=stdin, cwd=folder)
        settings, limit = policy.settings["bash"], timeout
        if limit is None and policy.configured("bash", "timeout_ms"):
            limit = settings["timeout_ms"] / 1000
        capped = policy.configured("bash", "max_output_bytes")
        cap = settings["max_output_bytes"] if capped else None
        return executor.interact(script, limit, cwd=folder, cap=cap)

    return report(start, work, as_json)


def asking_executor(policy: Policy, yes: bool, hosts: bool = True, **options: Any) -> Executor:
    """One that puts its questions to the user, if there is a terminal. `hosts` includes those."""
    decided: set[str] = set()

    def approve(decision: Decision) -> bool:
        is_host = decision.tool == "Network"
        if yes and not is_host:
            return True
        # With its output piped, a running command holds the real terminal, and could answer.
        safe = os.isatty(1) or not decided
        if not (safe and os.isatty(0) and os.isatty(2) and (hosts or not is_host)):
            return False
        from mantlet.cli.question import ask

        return ask(decision, executor)

    executor = Executor(
        policy=policy,
        approve=approve,
        observe=lambda decision, _: decided.add(decision.tool),
        **options,
    )
    return executor


def starting_folder(executor: Executor) -> str | None:
    """The current folder, if it lies in the workspace."""
    try:
        folder = os.getcwd()
    except OSError:
        return None
    return folder if f"{folder}/".startswith(f"{executor.policy.workspace}/") else None


def report(
    start: Callable[[], Executor], work: Callable[[Executor], Result], as_json: bool = False
) -> int:
    """Do `work` in a new Executor, print its notes or its refusal, and return the exit status."""
    executor, notes, shown = None, [], None
    for number in (_signal.SIGTERM, _signal.SIGHUP):
        # The sweep must still happen.
        if _signal.getsignal(number) == _signal.SIG_DFL:
            _signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        require_linux()
        _open_standard_streams()
        with (executor := start()):
            result = work(executor)
            changed = executor.draft and executor.draft.changes()
        status, shown = result.exit_code, result.as_json
        notes = [] if as_json else result.notes
        if changed and executor.draft:
            notes.append(f"Draft {executor.draft.id} holds the changes. See `mantlet draft diff`.")
    except Denied as refusal:
        status, shown, notes = REFUSED, refusal.decision.as_json, [refusal.decision.reason]
        if refusal.decision.verdict == "ask":
            notes.append("Nobody approved it. Pass --yes to approve.")
    except MantletError as error:
        status, notes = FAILED, [str(error)]
    except KeyboardInterrupt:
        status = INTERRUPTED
    if executor:
        notes += executor.take_notes()
        if status == REFUSED or (status and notes):
            from mantlet import advice

            notes += advice.ignored(executor.policy)[:3]
    if as_json and shown:
        import json

        try:
            print(json.dumps(shown()), flush=True)
        except OSError as error:
            status, notes = FAILED, [*notes, f"The result could not be written: {error.strerror}."]
    sys.stderr.write("".join(f"mantlet: {visible(note)}\n" for note in notes))
    return status


def leave(status: int) -> NoReturn:
    """Exit without the interpreter's own clean-up, which takes longer than a short command."""
    try:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        if status == INTERRUPTED and _called_by_shell():
            # A shell leaves its loop or script only if the child died of the signal itself.
            _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
            os.kill(os.getpid(), _signal.SIGINT)
    finally:
        os._exit(status)


def _called_by_shell() -> bool:
    with open(f"/proc/{os.getppid()}/comm") as name:
        return name.read().strip().endswith("sh")


def _open_standard_streams() -> None:
    """A closed one would be taken by the next descriptor that mantlet opens."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)
