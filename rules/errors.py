"""The root of mantlet's exceptions."""

from collections.abc import Iterable


class MantletError(Exception):
    """A failure whose message names the cause and is fit to show to the user."""


class RuleError(MantletError):
    """A rule that cannot be read."""


class ConfigError(MantletError):
    """A broken config, rule, mode or workspace. The message gives the file and line."""


def character_name(character: str) -> str:
    from unicodedata import name

    return f"U+{ord(character):04X} ({name(character, 'control character').lower()})"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them if they are few."""
    from difflib import get_close_matches

    choices = {choice.lower(): choice for choice in known}
    if near := get_close_matches(word.lower()[:100], choices, n=1):
        return f" Did you mean {choices[near[0]]}?"
    return f" Use one of: {', '.join(choices.values())}." if 0 < len(choices) <= 20 else ""
