"""The root of mantlet's exceptions."""


class MantletError(Exception):
    """A failure whose message names the cause and is fit to show to the user."""


class RuleError(MantletError):
    """A rule that cannot be read."""
