"""Turns a decision into a yes or a no: it logs, and asks where the policy says to."""

from __future__ import annotations

from collections.abc import Callable

from mantlet.policy.decision import Decision
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.rule import Verdict
from mantlet.sandbox.audit import UNLOGGED, AuditLog
from mantlet.sandbox.errors import Denied

if TYPE_CHECKING:
    from mantlet.policy.policy import Policy

Approver = Callable[[Decision], bool]
Observer = Callable[[Decision, bool], object]


def overruled(decision: Decision, reason: str) -> Decision:
    """A refusal by the sandbox itself, of what the rules would let pass."""
    return decision._replace(verdict=Verdict.DENY, rule=None, source="built in", reason=reason)


class Gate:
    def __init__(
        self, policy: Policy, log: AuditLog, approve: Approver | None, observe: Observer | None
    ) -> None:
        self.policy, self.log, self.approve, self.observe = policy, log, approve, observe

    def admit(
        self, decision: Decision, *, may_ask: bool = True, cwd: str | None = None, **fields: object
    ) -> int:
        """The call's number in the log, or raise Denied."""
        call = self.log.decision(decision, cwd=cwd, mode=self.policy.mode, **fields)
        if call == UNLOGGED and decision.verdict is not Verdict.DENY:
            reason = "This command has filled its share of the audit log; split it into several."
            decision = overruled(decision, reason)
        permitted = decision.verdict is Verdict.ALLOW
        if decision.verdict is Verdict.ASK:
            try:
                permitted = bool(may_ask and self.approve and self.approve(decision))
            finally:
                self.log.approval(call, permitted)
        if self.observe:
            self.observe(decision, permitted)
        if not permitted:
            raise Denied(decision)
        return call
