"""What an Executor and its views have in common: one sandbox, started again if it is lost."""

from __future__ import annotations

import _thread
import atexit
import os
from contextlib import contextmanager

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.session import Session
from mantlet.sandbox.start.machine import in_container

if TYPE_CHECKING:
    from collections.abc import Iterator

    from mantlet.policy.policy import Policy
    from mantlet.sandbox.drafts.store import Draft
    from mantlet.sandbox.gate import Gate

BYPASS = "bypassPermissions"


class Shared:
    def __init__(self, gate: Gate, draft: Draft | None, kept: list[str]) -> None:
        self.gate, self.draft = gate, draft
        self.protected: set[str] = set()
        self.notes: list[str] = []  # of sandboxes that have ended
        self._kept = kept
        self._session: Session | None = None
        self._lock = _thread.RLock()
        self._owner = os.getpid()
        self._workspace = os.stat(gate.policy.workspace)
        self._closed = False
        if draft:
            draft.sandbox_stopped = self._stopped
        atexit.register(self.close)

    def session(self) -> Session:
        with self._lock:
            if self._closed:
                raise SandboxError("This Executor is closed.")
            if self._owner != os.getpid():
                raise SandboxError("An Executor cannot be used after a fork. Make a new one.")
            if self._has_moved():
                raise SandboxError(
                    f"The workspace {self.gate.policy.workspace} has been moved, removed or "
                    "replaced. Make a new Executor."
                )
            if self._session and not self._session.alive:
                self.notes.append("The sandbox had ended, so this is a fresh one: /tmp is empty.")
                self.stop()
            if self._session is None:
                self._session = Session(self.gate, self.draft, self._kept, self.protected)
            return self._session

    def _has_moved(self) -> bool:
        """The sandbox would follow the folder, while its rules and sweeps stayed with the path."""
        try:
            return not os.path.samestat(self._workspace, os.stat(self.gate.policy.workspace))
        except OSError:
            return True

    def stop(self) -> None:
        with self._lock:
            session, self._session = self._session, None
            if session:
                self.notes += session.close()

    @contextmanager
    def _stopped(self) -> Iterator[None]:
        """Other threads' calls wait meanwhile."""
        with self._lock:
            self.stop()
            yield

    def close(self) -> None:
        with self._lock:
            if self._closed or self._owner != os.getpid():
                return
            self._closed = True
            atexit.unregister(self.close)
            try:
                self.stop()
            finally:
                self.gate.log.close()
                if self.draft:
                    self.draft.close()


def require_mode(policy: Policy) -> None:
    if policy.mode == BYPASS and not in_container():
        raise SandboxError(
            "The mode bypassPermissions runs only inside a container (Docker, Podman or "
            "Kubernetes), and this is none. Use --mode sandboxed, which also runs commands unasked."
        )


def unaccepted(gaps: dict[str, str], policy: Policy) -> dict[str, str]:
    accepted: set[str] = set(policy.settings["sandbox"]["accept"])
    if policy.mode == BYPASS:
        accepted.update(gaps.keys() - {"secrets"})
    return {name: why for name, why in gaps.items() if name not in accepted}


def require_guarantees(session: Session, policy: Policy) -> None:
    if missing := unaccepted(session.gaps(), policy):
        causes = " ".join(f"`{name}`: {why}." for name, why in missing.items())
        names = ", ".join(f'"{name}"' for name in missing)
        raise SandboxError(
            f"This machine cannot give every guarantee. {causes} `mantlet doctor` says how to fix "
            f"that. To run all the same, set accept = [{names}] under [sandbox] in your own config."
        )
