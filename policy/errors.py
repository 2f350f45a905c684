"""Failures of loading a policy."""

from mantlet.rules.errors import MantletError


class ConfigError(MantletError):
    """A broken config, rule, mode or workspace. The message gives the file and line."""
