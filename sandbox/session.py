"""One warm sandbox, from its set-up to its last sweep."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, contextmanager, nullcontext, suppress

from mantlet.policy.config.files import try_inside
from mantlet.policy.config.trust import CONFIG_FILES, HOOKS_FILE
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.calls.call import Call
from mantlet.sandbox.calls.capture import capture
from mantlet.sandbox.calls.strays import Strays, private_folders
from mantlet.sandbox.calls.workers import Workers
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.protect.covers import Covers
from mantlet.sandbox.protect.gitview import GitView
from mantlet.sandbox.protect.guard import Guard
from mantlet.sandbox.protect.upkeep import Upkeep
from mantlet.sandbox.protect.watcher import Watcher
from mantlet.sandbox.start import own_code
from mantlet.sandbox.start.layout import Layout
from mantlet.sandbox.start.machine import Machine, gaps
from mantlet.sandbox.start.plan import make_plan
from mantlet.sandbox.start.rundir import INSIDE, RunDir
from mantlet.sandbox.start.settings import write_settings
from mantlet.sandbox.start.startup import Startup
from mantlet.sandbox.supervise.doors import Doors
from mantlet.sandbox.supervise.execs import ExecRules
from mantlet.sandbox.supervise.limits import Limits
from mantlet.sandbox.supervise.loop import Loop
from mantlet.sandbox.supervise.supervisor import supervise

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from mantlet.sandbox.drafts.store import Draft
    from mantlet.sandbox.files.closer import Closer
    from mantlet.sandbox.files.searchers import Searchers
    from mantlet.sandbox.gate import Gate
    from mantlet.sandbox.start.plan import Plan
    from mantlet.sandbox.supervise.broker import Broker

_GIT_CAP, _GIT_TIMEOUT_S = 256 << 20, 60
_CALLERS_PATIENCE_S = 2


class Session:
    """Making one starts the sandbox. The Executor checks `gaps` before each command."""

    def __init__(
        self, gate: Gate, draft: Draft | None, kept: list[str], protected: set[str]
    ) -> None:
        self._gate = gate
        self._captured = 0
        self._made_secrets: set[str] = set()
        self._closer: Closer | None = None
        self._searchers: Searchers | None = None
        try:
            with ExitStack() as undo:
                self._undo = undo
                self._connect(self._build(draft, kept, protected))
                self._undo = undo.pop_all()
        except OSError as error:
            raise SandboxError(f"The sandbox could not start: {error}") from error

    def _build(self, draft: Draft | None, kept: list[str], protected: set[str]) -> int | None:
        policy, undo = self._gate.policy, self._undo
        undo.callback((startup := Startup()).close)
        self._view = view = GitView(policy.workspace)
        undo.callback(view.close)
        self.layout = layout = Layout(policy, view.repository, draft is not None)
        self._run = run = RunDir(policy.workspace)
        undo.callback(run.remove)
        self._own_code = own_code.keep_from(layout.writable)
        self.guard = guard = Guard(policy, layout, view, run, {*protected, *self._own_code})

        def plan_for(machine: Machine) -> Plan:
            if draft and not machine.namespaces:
                raise SandboxError(
                    f"A draft needs user namespaces, and there are none ({machine.refusal}). "
                    "`mantlet doctor` says how to enable them."
                )
            layout.hide(startup.helper.root_only)
            overlay = (policy.workspace, draft.upper, draft.work) if draft else None
            outside = [path for path in guard.targets.hidden if not guard.targets.is_writable(path)]
            return make_plan(policy, layout, machine, run, kept, overlay, outside)

        def meanwhile() -> None:
            """While the kernel works, do what the first call would otherwise wait for."""
            policy.judge_script("true")
            guard.note_users_commits()

        listener = startup.build(plan_for, run.lock, meanwhile)
        self._helper, self.machine, self.plan = startup.helper, startup.machine, startup.plan
        self._loop = Loop()
        self.workers = Workers(self._helper, self._loop)
        self.doors = Doors(self._helper, self._loop, self.workers)
        for close in self.workers.close, self.doors.close, self._loop.close:
            undo.callback(close)
        self._limits = Limits(policy.settings["limits"], self._helper.runner_pid, self._on_breach)
        undo.callback(self._limits.close)
        undo.callback(self._helper.stop)
        self._helper.fork_ahead()
        return listener

    def _connect(self, listener: int | None) -> None:
        """Join the sandbox to this process: its supervised calls, its ports and its covers."""
        helper, layout, machine, undo = self._helper, self.layout, self.machine, self._undo
        sockets = None
        if machine.namespaces and machine.landlock < 9:
            from mantlet.sandbox.protect.host_sockets import HostSockets

            sockets = HostSockets(layout, self.guard.targets.sockets)
        self._exec_rules = ExecRules(self.workers)
        if listener is not None:
            supervise(self._loop, listener, self._exec_rules, self._make_broker())
        network = self._gate.policy.settings["network"]
        self.workers.variables = self.doors.open_proxy(network["allow"], self.plan["environment"])
        self.doors.open_ports(network["lend"], network["publish"], machine.namespaces)
        private = private_folders(layout) if machine.namespaces else []
        _, fds = helper.ask("open", [layout.workspace, os.devnull, *private])
        for fd in fds:
            undo.callback(os.close, fd)
        self.root, self.no_input, *listings = fds
        self._strays = Strays(dict(zip(private, listings, strict=True)))
        covers = None
        if machine.namespaces:
            covers = Covers(
                layout, self._view, self._run, lambda some: helper.ask("cover", some)[0]
            )
            covers.also_hidden = layout.hidden + (sockets.new() if sockets else [])
        else:
            self._run.announce(layout.writable)
        self.guard.use(covers)
        inside = INSIDE if machine.namespaces else self._run.path
        self.private_git = f"{self._run.path}/git"
        write_settings(self.private_git, layout.home, self._view, f"{inside}/shown/ignore")
        self._upkeep = Upkeep(self.guard, self._run, helper, self.workers, self._confined_git)
        self._upkeep.settle()
        self._watcher = Watcher(self._upkeep, sockets, helper.stop)

    def _make_broker(self) -> Broker | None:
        if self.machine.own_pids:
            return None
        from mantlet.sandbox.supervise.broker import Broker

        grants = self.plan["grants"]
        folders = [path for access, path in grants if access == "write" and os.path.isdir(path)]
        shm = f"{self._run.path}/shm"
        broker = Broker(self._helper.runner_pid, folders, shm, self.doors.ports)
        self.doors.is_own = broker.serves
        self._undo.callback(broker.close)
        return broker

    def gaps(self) -> dict[str, str]:
        """The guarantees that are missing now, each with its reason."""
        exposed = [] if self.machine.own_pids else self.guard.exposed_secrets()
        exposed = [path for path in exposed if path not in self._made_secrets]
        return gaps(self.machine, exposed, self._own_code)

    def require_true_config(self) -> None:
        """Without mounts, the policy may have been read while another sandbox's command ran."""
        trust, holdings = self._gate.policy.trust, self.guard.lookout.holdings
        for name in () if self.machine.namespaces else (*CONFIG_FILES, HOOKS_FILE):
            if (true := holdings.saved_file(f"{trust.workspace}/{name}")) is None:
                true = try_inside(trust.workspace, name)
            if trust.files.get(name, true) != true:
                why = (
                    f"{name} has changed since it was read, or a command of another run has "
                    "changed it. Start again once that command has ended."
                )
                raise SandboxError(" ".join([why, *self.workers.take_notes()]))

    @property
    def alive(self) -> bool:
        return self._helper.alive

    def open_terminal(self) -> list[int]:
        return self._helper.ask("terminal", None)[1]

    def open_root(self) -> int:
        """A descriptor of the workspace as commands see it. In a draft, no path leads there."""
        with suppress(OSError):
            root = os.dup(self.root)
            if not self._upkeep.closed:  # Else another thread may have reused the number.
                return root
            os.close(root)
        raise SandboxError("The sandbox is closed, or this process can open no more files.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """For a file tool. Once its sandbox has ended, a draft may be applied and emptied."""
        with self.guard.lock if self.layout.draft else nullcontext():
            if self.layout.draft and self._upkeep.closed:
                raise SandboxError("The sandbox was closed meanwhile, so nothing was written.")
            yield

    def close_later(self, fd: int) -> None:
        """Close a file that has been replaced, without the caller's waiting for the disk."""
        with self.guard.lock, suppress(RuntimeError):  # There may be no thread to spare.
            if not (self._closer or self._upkeep.closed):
                from mantlet.sandbox.files.closer import Closer

                self._closer = Closer()
                self._undo.callback(self._closer.close)
            if self._closer and not self._upkeep.closed:
                self._closer.take(fd)
                return
        os.close(fd)

    def searchers(self) -> Searchers:
        from mantlet.sandbox.files.searchers import Searchers

        with self.guard.lock:
            if self._upkeep.closed:
                raise SandboxError("The sandbox is closed.")
            if self._searchers is None:
                self._searchers = Searchers()
                self._undo.callback(self._searchers.close)
            return self._searchers

    def is_reused(self) -> bool:
        """Whether this sandbox has served a plain captured call before, and so will serve more."""
        self._captured += 1
        # Without Landlock, no wall keeps commands out of a spare shell.
        return self._captured > 1 and bool(self.plan["landlock"])

    def settle(self) -> None:
        """Bring the covers up to date."""
        self._upkeep.settle()

    def begin(self, call: Call, check: Callable[[Session], None]) -> None:
        """`check` may refuse, on what has just been found in the workspace."""
        # Read-only mounts, with Landlock to bar the way round them, leave nothing to sweep.
        is_harmless = call.read_only and self.machine.namespaces and self.plan["landlock"]
        with self.guard.lock:
            self._exec_rules.watch(call.gate.policy)
            self._upkeep.begin(call, not is_harmless, lambda: check(self))

    def release(self, call: Call) -> None:
        """End the call's tree, unless it finished by itself."""
        self.workers.release(call, lambda: self._upkeep.settle(after_call=True))

    def finish(self, call: Call) -> None:
        try:
            if call.exit_code:
                self._limits.check()
            self.release(call)
        finally:
            with self.guard.lock:
                self._upkeep.finish(call)
                if not self._upkeep.closed:
                    self.workers.notes += self._strays.notes()
                if not (self.machine.namespaces or call.is_server):
                    self._made_secrets.update(self.guard.exposed_secrets())

    def close(self) -> list[str]:
        """End every process, and sweep once more. Returns the notes that no result has carried."""
        with self._undo:
            self._watcher.close()
            with self.guard.lock:  # A sweep that is under way adds its notes first.
                self._upkeep.closed = True
            notes = self.workers.take_notes()
            self._helper.stop()
            notes += self.guard.finish()
            # Other threads' calls now see their workers gone, and let go of them.
            deadline = time.monotonic() + _CALLERS_PATIENCE_S
            while self._upkeep.active and time.monotonic() < deadline:
                time.sleep(0.001)
        return notes

    def _confined_git(self, folder: str, arguments: list[str], data: bytes) -> bytes:
        import shlex

        if self._view.git.program is None:
            return b""
        script = shlex.join(
            [self._view.git.program, "--literal-pathspecs", "-C", folder, *arguments]
        )
        read_only = arguments[0] != "add" or self.layout.draft or self._gate.policy.mode == "plan"
        call = Call(self._gate, None, 0, read_only)
        if not read_only:
            self._run.mark(busy=True)
        try:
            stdout, _ = capture(
                self, call, script, cap=_GIT_CAP, timeout=_GIT_TIMEOUT_S, stdin=data
            )
        finally:
            self.release(call)
        return stdout.shown(_GIT_CAP) if call.exit_code == 0 and stdout.size <= _GIT_CAP else b""

    def _on_breach(self, message: str, pid: int) -> None:
        call = self.workers.call_of(pid) if pid else None
        if call is None:
            self.workers.note_all(message)
            return
        call.note(message)
        call.stop("now")
        if call.released and call.worker:
            self._helper.end_worker(call.worker.inner_pid)
