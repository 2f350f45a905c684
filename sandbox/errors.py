"""Failures of the Executor."""

from mantlet.policy.decision import Decision
from mantlet.rules.errors import MantletError


class Denied(MantletError):
    """The policy refused a call, or it asked and nobody approved."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return self.decision.reason


class SandboxError(MantletError):
    """The sandbox cannot start or go on. The message says how to fix it."""


class FileToolError(MantletError):
    """A permitted file operation failed."""
