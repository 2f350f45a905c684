"""Failures of a model request. No message holds a key."""

from mantlet.rules.errors import MantletError


class ModelError(MantletError):
    """The backend gave no complete reply."""


class ContextOverflow(ModelError):
    """The conversation does not fit the model's context."""
