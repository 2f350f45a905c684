"""The runner confines itself once, then forks workers, which inherit all of that."""

from __future__ import annotations

import _signal
import _socket
import fcntl
import os
import struct

from mantlet.sandbox.inside import landlock, linux, mounts, processes, seccomp, worker
from mantlet.sandbox.inside.wire import Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mantlet.sandbox.start.plan import Plan

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


class Runner:
    def __init__(self, plan: Plan, wire: Wire) -> None:
        self.plan = plan
        self.wire = wire
        self.workers: set[int] = set()
        self.twin: int | None = None  # the mount namespace of read-only commands
        self.read_only_rules: int | None = None  # what stands in for it

    def build(self) -> dict[str, int]:
        """Make the mounts and bring loopback up. Returns what `mounts.build` does."""
        plan = self.plan
        if not plan["mounts"]:
            return {}
        try:
            with open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "wb") as lowest_port:
                lowest_port.write(b"0")
        except OSError:
            pass  # A container's /proc/sys is read-only. Ports below 1024 then stay closed.
        mounts.isolate()
        if plan["overlay"]:
            mounts.overlay(*plan["overlay"])
        lower = mounts.build(plan["mounts"], plan["own_pids"], plan["empty"])
        self.twin = mounts.read_only_twin(plan["read_only_in_twin"])
        probe = _socket.socket()
        fcntl.ioctl(probe, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        probe.close()
        return lower

    def confine(self) -> None:
        """Apply Landlock and seccomp, and hand the executor the supervisor's descriptor."""
        plan = self.plan
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        listener = seccomp.install_supervised(plan["filter"], plan["supervised"])
        if abi := plan["landlock"]:
            if not (mounted := bool(plan["mounts"])):
                self.read_only_rules = landlock.file_rules(abi, plan["read_only_grants"])
            brokered = listener is not None and not mounted
            landlock.restrict(landlock.sandbox_rules(abi, plan["grants"], mounted, brokered))
        self.wire.send("confined", [] if listener is None else [listener])
        if listener is not None:
            os.close(listener)

    def serve(self) -> None:
        """Answer the executor until it hangs up, or until a tree of processes cannot be ended."""
        while True:
            (request, argument), fds = self.wire.receive()
            self.workers.difference_update(processes.reap() or ())
            if request == "end":
                # That ends this worker's tree, and also what any dead worker had adopted.
                self.workers.discard(argument)
                if not processes.end_descendants(self.workers, patience=2):
                    return
                self.wire.send("ended")
            elif pid := os.fork():
                self.workers.add(pid)
                os.close(fds[0])
            else:
                try:
                    self._become_worker(Wire(fds[0]))
                finally:
                    os._exit(0)

    def _become_worker(self, wire: Wire) -> None:
        self.wire.close()
        (read_only, apart, walled), _ = wire.receive()
        if read_only and self.twin is not None:
            linux.call("setns", self.twin, linux.CLONE_NEWNS)
        elif read_only:
            seccomp.install(["read-only"])
            if self.read_only_rules is not None:
                landlock.restrict(self.read_only_rules)
        if walled and self.plan["landlock"]:
            landlock.restrict(landlock.wall())
        linux.drop_capabilities(marked=apart and self.twin is not None)
        os.umask(self.plan["umask"])
        # So that a command's `kill -- -1` or `pkill` spares it.
        _signal.pthread_sigmask(_signal.SIG_SETMASK, worker.CATCHABLE_SIGNALS)
        worker.serve(wire, self.plan["shell"], self.plan["environment"])
