"""Parses TOML and finds the line of each key and list item, which tomllib does not tell."""

import re
import tomllib
from collections.abc import Callable
from typing import Any

from mantlet.policy.config.files import decode
from mantlet.rules.errors import ConfigError, character_name

Location = tuple[str | int, ...]  # the keys and indexes that lead to a value
Source = Callable[[Location], str]  # says where that value was written

MAX_DEPTH = 16

_TOKEN = re.compile(
    r'''"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}|\'\'\'.*?(?:'{3,5}|\Z)'''
    r"""|"(?:[^"\\\n]++|\\.)*+"?|'[^'\n]*+'?|#[^\n]*+|[^\s"'#=,.\[\]{}]++|[^ \t\r]""",
    re.DOTALL,
)


class TomlFile:
    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        text = decode(name, content)
        # This runs first because it bounds the nesting, on which tomllib's cost depends.
        self._lines = _Scanner(name, text).lines
        try:
            self.data: dict[str, Any] = tomllib.loads(text)
        except ValueError as error:
            line, problem = _fault(text, str(error))
            raise ConfigError(f"{name}:{line}: this is not valid TOML: {problem}.") from error

    def source(self, location: Location) -> str:
        """`file:line` of a value, or of the nearest one that holds it."""
        while location and location not in self._lines:
            location = location[:-1]
        return f"{self.name}:{self._lines.get(location, 1)}"


def _fault(text: str, message: str) -> tuple[int, str]:
    """The line and the cause in a message of tomllib's."""
    problem, _, place = message.partition(" (at ")
    if not (found := re.match(r"line (\d+), column (\d+)", place)):
        return text.rstrip().count("\n") + 1, problem
    line, column = map(int, found.groups())
    met = text.replace("\r\n", "\n").split("\n")[line - 1][column - 1 : column]
    # A curly quote or a no-break space looks like the right character.
    plain = met.isascii() and met.isprintable()
    return line, problem if plain else f"{problem}, at {character_name(met)}"


class _Scanner:
    """Follows the structure of valid TOML, and gets through anything else without harm."""

    def __init__(self, name: str, text: str) -> None:
        self.lines: dict[Location, int] = {}
        self._name = name
        self._tokens = (found[0] for found in _TOKEN.finditer(text) if found[0][0] != "#")
        self._token, self._line = "", 1
        self._arrays: dict[Location, int] = {}
        table: Location = ()
        while self._advance():
            if self._token == "[":
                table = self._header()
            elif self._token != "\n":
                self._value(self._key(table))

    def _advance(self) -> str:
        self._line += self._token.count("\n")
        self._token = next(self._tokens, "")
        return self._token

    def _note(self, location: Location) -> None:
        if len(location) > MAX_DEPTH:
            raise ConfigError(f"{self._name}:{self._line}: nested more than {MAX_DEPTH} deep.")
        self.lines.setdefault(location, self._line)

    def _header(self) -> Location:
        if self._advance() != "[":
            return self._key(())
        self._advance()
        array = self._key(())
        self._arrays[array] = index = self._arrays.get(array, -1) + 1
        self._note((*array, index))
        self._advance()
        return (*array, index)

    def _key(self, location: Location) -> Location:
        while self._token not in ("=", "]", "\n", ""):
            if self._token != ".":
                location += (self._token.strip("\"'"),)
                self._note(location)
            self._advance()
        if self._token == "=":
            self._advance()
        return location

    def _value(self, location: Location) -> None:
        """Read a value, and stop on the token after it."""
        self._note(location)
        if self._token in ("[", "{"):
            closer = "]" if self._token == "[" else "}"
            index = 0
            self._advance()
            while self._token not in (closer, ""):
                if self._token in (",", "\n", "]", "}"):
                    self._advance()
                else:
                    self._value((*location, index) if closer == "]" else self._key(location))
                    index += 1
        while self._token not in (",", "\n", "") and self._advance() not in ("]", "}"):
            pass
