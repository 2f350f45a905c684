"""Failures of a model request. No message holds a key."""

from mantlet.rules.errors import MantletError


class ModelError(MantletError):
    """The backend gave no complete reply."""


class ContextOverflow(ModelError):
    """The conversation does not fit the model's context."""


class StaleReplay(ModelError):
    """The backend no longer accepts its own signatures or encrypted reasoning."""


class Transient(ModelError):
    """A failure that may pass. `delay` is how many seconds the service asked us to wait."""

    def __init__(self, message: str, delay: float | None = None) -> None:
        super().__init__(message)
        self.delay = delay
