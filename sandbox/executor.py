"""The Executor: every call is decided, logged, and then carried out in one warm sandbox."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, contextmanager

from mantlet.policy.places import is_within
from mantlet.policy.policy import Policy
from mantlet.policy.text import visible
from mantlet.rules.lite import TYPE_CHECKING, Any
from mantlet.rules.rule import Verdict
from mantlet.sandbox.audit import AuditLog
from mantlet.sandbox.calls.call import Call
from mantlet.sandbox.calls.capture import capture, share
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.files.tools import FileTools
from mantlet.sandbox.gate import Gate
from mantlet.sandbox.result import INTERRUPTED, KILLED, TIMED_OUT, Result
from mantlet.sandbox.shared import Shared, require_guarantees, require_mode
from mantlet.sandbox.start.machine import require_linux

if TYPE_CHECKING:
    import socket
    from collections.abc import Callable, Iterable, Iterator, Mapping
    from typing import Self

    from mantlet.policy.decision import Decision
    from mantlet.rules.rule import Rule
    from mantlet.sandbox.calls.call import Flag
    from mantlet.sandbox.calls.process import Process
    from mantlet.sandbox.drafts.store import Draft
    from mantlet.sandbox.gate import Approver, Observer
    from mantlet.sandbox.session import Session

_INHERIT: Any = object()
# These come from the sandbox, and are explained even if the script goes on to exit with 0.
_SURE_SIGNS = ("unable to unlink", "Invalid cross-device link", "Read-only file system")


class Executor(FileTools):
    """Safe to call from several threads. A refusal raises `Denied`."""

    def __init__(
        self,
        workspace: str | os.PathLike[str] | None = None,
        approve: Approver | None = None,
        *,
        draft: bool = False,
        policy: Policy | None = None,
        observe: Observer | None = None,
        kept: Iterable[str] = (),
        **options: Any,
    ) -> None:
        """Start the sandbox, or raise SandboxError. `options` are those of `Policy.load`.

        `approve` answers asks; `observe` hears of each decision and whether it let the call go on.
        `kept` names more folders of the private home that last for this workspace.
        """
        require_linux()
        policy = policy or Policy.load(workspace, **options)
        require_mode(policy)
        self._gate = Gate(policy, AuditLog(policy), approve, observe)
        overlay = None
        if draft:
            from mantlet.sandbox.drafts.store import Draft

            overlay = Draft.create(policy.workspace, policy.rules)
        self._shared = Shared(self._gate, overlay, [*kept])
        try:
            require_guarantees(session := self._shared.session(), policy)
            session.require_true_config()
        except BaseException:
            self._shared.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End every process that any call started. Closing a view does nothing."""
        if self._gate is self._shared.gate:
            self._shared.close()

    def restart(self) -> None:
        """End the sandbox. The next call gets a fresh one."""
        self._shared.stop()

    @property
    def policy(self) -> Policy:
        return self._gate.policy

    @property
    def draft(self) -> Draft | None:
        return self._shared.draft

    def take_notes(self) -> list[str]:
        """What the sandbox undid as it ended, which no result could carry."""
        notes, self._shared.notes = self._shared.notes, []
        return [visible(note, keep="") for note in notes]

    def set_policy(self, policy: Policy) -> None:
        """Decide later calls by `policy`. Its [sandbox] settings and limits wait for a restart."""
        self._require_fit(policy)
        self._gate.policy = policy
        if self._gate is self._shared.gate:
            self._shared.session().guard.follow(policy)

    def view(self, policy: Policy, approve: Approver | None = _INHERIT) -> Executor:
        """The same sandbox under a narrower policy."""
        self._require_fit(policy)
        gate = self._gate
        view = object.__new__(Executor)
        view._gate = Gate(
            policy, gate.log, gate.approve if approve is _INHERIT else approve, gate.observe
        )
        view._shared = self._shared
        return view

    def protect(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        """Make more paths of the workspace read-only, whether or not they exist yet."""
        absolute = {os.path.join(self.policy.workspace, path) for path in paths}
        if not absolute <= self._shared.protected:
            if self.draft:
                self.draft.protect(absolute)
            self._shared.protected |= absolute
            self._shared.session().guard.protect(absolute)

    def blanked(self) -> Mapping[str, Rule]:
        """Each path that has read as empty in this sandbox, with the rule that hid it."""
        return self._shared.session().guard.blanked

    def offer(self, serve: Callable[[socket.socket, Callable[[str], None]], object]) -> int:
        """Serve a free port of the sandbox's loopback. `serve` may leave notes."""
        session = self._shared.session()
        return session.doors.listen(lambda client: serve(client, session.workers.note_all))

    def authorize(
        self, tool: str, subject: str = "", *, preview: Callable[[], str] | None = None
    ) -> Decision:
        """Decide, ask and log for a tool that does its own work."""
        decision = self.policy.decide(tool, subject)._replace(preview=preview)
        self._gate.admit(decision)
        return decision

    def run(
        self,
        script: str,
        timeout: float | None = None,
        *,
        input: str | bytes | int | None = None,
        cwd: str | os.PathLike[str] | None = None,
        cancel: Flag | None = None,
        judged: bool = True,
    ) -> Result:
        """Run a bash script and capture its output.

        `input` is text, bytes or a descriptor. Setting the event `cancel` ends the command.
        `judged=False` is for commands from trusted config: the command line goes unjudged, and
        other commands cannot look into its processes.
        """
        settings = self.policy.settings["bash"]
        timeout = settings["timeout_ms"] / 1000 if timeout is None else timeout
        cap, folder = settings["max_output_bytes"], self._folder(cwd)
        stdin = os.fsencode(input) if isinstance(input, str) else input
        stdin = stdin if stdin is None or isinstance(stdin, int) else bytes(stdin)
        session, call = self._begin(script, folder, judged, timeout)
        with self._finishing(session, call), ExitStack() as stack:
            if isinstance(stdin, int):
                from mantlet.sandbox.calls.relay import as_input

                stdin = stack.enter_context(as_input(stdin))
            outputs = capture(
                session,
                call,
                script,
                cap=cap,
                timeout=timeout,
                folder=folder,
                stdin=stdin,
                cancel=cancel,
            )
        stdout, stderr = (data.decode(errors="replace") for data in share(cap, *outputs))
        result = self._result(session, call, f"{stdout[-4096:]}\n{stderr[-4096:]}", folder, timeout)
        if result.notes and stderr[-1:] not in ("", "\n"):
            stderr += "\n"
        stderr += "".join(f"mantlet: {note}\n" for note in result.notes)
        truncated = outputs[0].size + outputs[1].size > cap
        return result._replace(stdout=stdout, stderr=stderr, truncated=truncated)

    def interact(
        self,
        script: str,
        timeout: float | None = None,
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        cap: int | None = None,
    ) -> Result:
        """Run a script on this process's standard streams or terminal, capturing no output."""
        from mantlet.sandbox.calls.stream import Stream

        folder = self._folder(cwd)
        session, call = self._begin(script, folder, True, timeout)
        with self._finishing(session, call):
            seen = Stream(session, call, cap).run(script, folder, dict(env or {}), timeout)
        return self._result(session, call, seen.decode(errors="replace"), folder, timeout)

    def spawn(
        self, script: str, *, env: Mapping[str, str] | None = None, judged: bool = True
    ) -> Process:
        """Start a long-lived command with pipes. Nobody is asked on its behalf."""
        from mantlet.sandbox.calls.process import Process

        session, call = self._begin(script, self.policy.workspace, judged)
        return Process(session, call, script, dict(env or {}))

    def _session(self) -> Session:
        return self._shared.session()

    def _require_fit(self, policy: Policy) -> None:
        if policy.workspace != self.policy.workspace:
            raise SandboxError(f"That policy is for another workspace, {policy.workspace}.")
        require_mode(policy)

    def _folder(self, cwd: str | os.PathLike[str] | None) -> str:
        workspace = self.policy.workspace
        folder = workspace if cwd is None else os.path.realpath(os.path.join(workspace, cwd))
        if not is_within(folder, workspace):
            raise SandboxError(f"Commands start inside the workspace, and {folder} is outside it.")
        return folder

    def _begin(
        self, script: str, folder: str, judged: bool, timeout: float | None = None
    ) -> tuple[Session, Call]:
        if not isinstance(script, str):
            raise TypeError(f"A script is a str, not {script!r}. shlex.join makes one of a list.")
        if timeout is not None and not timeout > 0:
            raise SandboxError(f"A time-out must be a positive number of seconds, not {timeout}.")
        try:
            os.fsencode(script)
        except UnicodeEncodeError as error:
            raise SandboxError(f"The script is not valid text: {error}") from error
        policy = self.policy
        supervised = self._shared.session().machine.supervised
        decision = policy.decide("Bash", script, cwd=folder, exec_rules=supervised)
        if not judged and decision.parsed:
            decision = decision._replace(
                verdict=Verdict.ALLOW, rule=None, source="trusted config", reason="", commands=[]
            )
        number = self._gate.admit(decision, cwd=None if folder == policy.workspace else folder)
        call = Call(self._gate, decision, number, decision.read_only or policy.mode == "plan")
        call.apart = not judged
        session = self._shared.session()
        try:
            session.begin(call, lambda ready: require_guarantees(ready, policy))
        except OSError as error:
            raise SandboxError(f"The sandbox failed: {error}") from error
        return session, call

    @contextmanager
    def _finishing(self, session: Session, call: Call) -> Iterator[None]:
        try:
            try:
                yield
            finally:
                session.finish(call)
        except BaseException as error:
            self._gate.log.result(call.number, error=type(error).__name__)
            if isinstance(error, OSError):
                raise SandboxError(f"The sandbox failed: {error}") from error
            raise

    def _result(
        self, session: Session, call: Call, output: str, folder: str, timeout: float | None
    ) -> Result:
        assert call.decision
        timed_out = call.stopped == "time-out"
        code = {"time-out": TIMED_OUT, "cancel": INTERRUPTED, "now": KILLED}.get(call.stopped)
        code = code or call.exit_code or 0
        notes, call.notes = call.notes, []
        if timed_out:
            notes.append(f"The command was ended at its time-out of {timeout:g} s.")
        elif (code or any(sign in output for sign in _SURE_SIGNS)) and not call.stopped:
            from mantlet.sandbox.calls.hints import explain

            notes[:0] = explain(session, output, call.decision.subject, folder, call.read_only)
        if not call.apart:  # A hook's notes are about the hook alone. The rest can wait.
            notes += session.workers.take_notes() + self.take_notes()
        notes = [visible(note, keep="") for note in dict.fromkeys(notes)]
        milliseconds = round((time.monotonic() - call.started) * 1000, 1)
        self._gate.log.result(call.number, exit_code=code, ms=milliseconds, timed_out=timed_out)
        return Result(code, "", "", timed_out, False, call.decision, notes)
