"""Builds a sandbox from as much as this machine permits."""

from __future__ import annotations

import errno

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.start.helper import Helper, launch
from mantlet.sandbox.start.machine import Machine, can_inspect_children

if TYPE_CHECKING:
    from collections.abc import Callable

    from mantlet.sandbox.start.plan import Plan

_REFUSALS = (errno.EPERM, errno.EACCES, errno.ENOSYS)


class Startup:
    """Making one launches the helper, which loads while the plan is being worked out."""

    def __init__(self) -> None:
        self.helper: Helper = launch(namespaces=True)

    def build(
        self, plan_for: Callable[[Machine], Plan], journal: int, meanwhile: Callable[[], object]
    ) -> int | None:
        """Sets `machine` and `plan`. Returns the descriptor of supervised calls, if any."""
        namespaces, own_pids, refusal = True, True, ""
        while True:
            refused, landlock = self.helper.greet(namespaces)
            if not refused:
                supervised = can_inspect_children(namespaces)
                self.machine = Machine(namespaces, own_pids, landlock, supervised, refusal)
                self.plan = plan_for(self.machine)
                try:
                    listener = self.helper.build(self.plan, journal, meanwhile)
                except OSError as error:
                    refused = str(error.strerror or error)
                    if refused.startswith("mount draft"):
                        raise SandboxError(
                            f"A draft needs overlayfs, and it failed ({refused}). It cannot span "
                            "other mounts in the workspace, or keep its changes on a network or "
                            "overlay file system: point XDG_STATE_HOME at a local disk."
                        ) from error
                    if error.errno not in _REFUSALS or not namespaces:
                        raise
                else:
                    self.machine = self.machine._replace(supervised=listener is not None)
                    return listener
            # A container that masks parts of /proc forbids a fresh one, but may permit the rest.
            namespaces = own_pids and refused.startswith("mount proc")
            own_pids, refusal = False, refused
            self.close()
            self.helper = launch(namespaces)

    def close(self) -> None:
        self.helper.close()
