"""The one reader of what users write: Markdown with front matter, YAML and TOML."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from mantlet.agent.definitions.values import Readers, fold
from mantlet.policy.config.toml_file import TomlFile
from mantlet.rules.errors import ConfigError, MantletError

MAX_FIELD_CHARS = 65_536
MAX_KEYS = 200  # An alias can repeat a long list under each.
_SYNONYMS = {"tools": "allowed_tools"}

# Other agents accept a colon in these lines, which YAML does not, so files in the wild have them.
_PROSE = re.compile(
    r"""(?im)^(description: +(?![\["'{|>])|argument.hint: +)(\S.*)$(?!\n+[ \t]+\S)"""
)
_FRONT_MATTER = re.compile(r"(?ms)\A(\s*)---[ \t]*$(.*?)(^(?:---|\.\.\.)[ \t]*$|\Z)")
_LATE_FRONT_MATTER = re.compile(
    r"(?i)((?:.*\n){1,5}?)---[ \t]*\n(?:.*\n){0,9}?(?:allowed.?)?tools:"
)


class Field(NamedTuple):
    key: str
    value: Any
    line: int


class Fields(NamedTuple):
    """One mapping in a file."""

    path: str
    line: int
    fields: list[Field]

    def parse(
        self, readers: Readers, required: Iterable[str], *, foreign: bool = False, **defaults: str
    ) -> dict[str, Any]:
        """With `foreign`, keys that other agents define are passed over, but no near miss is."""
        values = {}
        fields = {name: Field(name, value, self.line) for name, value in defaults.items()}
        for name, field in (fields | self._named(readers, foreign)).items():
            try:
                values[name] = readers[name](field.value)
            except (ValueError, MantletError) as error:
                why = f"{error}{'.' * (str(error)[-1] not in '.?')}"
                raise self._error(f"{field.key}: {why}", field.line) from error
        for name in required:
            if not values.get(name):
                raise self._error(f"{name} is missing.", self.line)
        return values

    def _named(self, readers: Readers, foreign: bool) -> dict[str, Field]:
        names = {fold(name): name for name in readers}
        names |= {other: name for other, name in _SYNONYMS.items() if name in readers}
        known: dict[str, Field] = {}
        for field in self.fields:
            if (name := names.get(fold(field.key))) in known:
                raise self._error(f"{field.key} is set twice.", field.line)
            if name:
                known[name] = field
        for field in (field for field in self.fields if fold(field.key) not in names):
            from difflib import get_close_matches

            # Passed over, it would leave the very tools that it takes away.
            if fold(field.key) == "disallowedtools":
                advice = "List the tools that remain, as allowed_tools."
                raise self._error(f"{field.key} is not supported. {advice}", field.line)
            # Beside `description`, `description-de` is no slip of the finger.
            near = [names[one] for one in get_close_matches(fold(field.key), names, 1, 0.8)]
            if near and near[0] not in known:
                raise self._error(f"Unknown key {field.key}. Did you mean {near[0]}?", field.line)
            if not foreign:
                keys = ", ".join(readers)
                raise self._error(f"Unknown key {field.key}. The keys are {keys}.", field.line)
        return known

    def _error(self, message: str, line: int) -> ConfigError:
        return ConfigError(f"{self.path}:{line}: {message}")


def _syntax(path: str, text: str, line: int, why: str) -> ConfigError:
    """Quoting the line shows what an editor does not, such as a no-break space."""
    row = "".join(text.split("\n")[line - 1 : line])
    return ConfigError(f"{path}:{line}: {why}, in {row[:80]!r}.")


def _clean(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def markdown(path: str, text: str) -> tuple[Fields, str]:
    """The front matter, which may be absent, and the body."""
    text = _clean(text)
    found = _FRONT_MATTER.match(text)
    if not found:
        # Taken for the body, it would lose its list of tools without a word.
        if late := _LATE_FRONT_MATTER.match(text):
            line = late[1].count("\n") + 1
            raise ConfigError(f"{path}:{line}: front matter must come first. Move it to the top.")
        return Fields(path, 1, []), text.strip()
    line = found[1].count("\n") + 1
    if not found[3]:
        raise ConfigError(f"{path}:{line}: the front matter has no closing --- line.")
    head = _PROSE.sub(lambda m: m[1] + json.dumps(m[2].strip(), ensure_ascii=False), found[2])
    node = _compose(path, found[1] + head)
    return _mapping(path, node) if node else Fields(path, line, []), text[found.end() :].strip()


def toml(path: str, text: str) -> Fields:
    file = TomlFile(path, _clean(text).encode(errors="replace"))
    lines = {key: int(file.source((key,)).rpartition(":")[2]) for key in file.data}
    return Fields(path, 1, [Field(key, value, lines[key]) for key, value in file.data.items()])


def yaml_list(path: str, text: str, key: str) -> Iterator[Fields]:
    """The mappings of a file that holds one list, at its top or under `key`."""
    node = _compose(path, _clean(text))
    if node and node.id == "mapping" and [fold(str(k.value)) for k, _ in node.value] == [key]:
        node = node.value[0][1]
    if node and node.value:
        if node.id != "sequence":
            line = node.start_mark.line + 1
            raise ConfigError(
                f"{path}:{line}: expected a list, at the top or under `{key}:` alone."
            )
        yield from (_mapping(path, item) for item in node.value)


def _compose(path: str, text: str) -> Any:
    import yaml

    if len(text) > MAX_FIELD_CHARS:
        raise ConfigError(f"{path}:1: more than {MAX_FIELD_CHARS:,} characters of YAML.")
    try:
        # Nodes hold only text: no tag runs code, `no` stays a word, and aliases are not expanded.
        return yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        # An unclosed quote or bracket is noticed far from where it is.
        unclosed = "flow" in (error.context or "") or "scanning" in (error.context or "")
        mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
        why = ", ".join(filter(None, [error.context, error.problem]))
        line = mark.line + 1 if mark else 1
        if (odd := text.find(":\xa0")) >= 0:  # So is this, which comes with text from web pages.
            line, why = text.count("\n", 0, odd) + 1, "a no-break space follows the colon"
        raise _syntax(path, text, line, f"bad YAML: {why}") from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _syntax(path, text, line, f"bad YAML: {error.reason}") from error
    except RecursionError:
        raise ConfigError(f"{path}:1: nested too deeply.") from None


def _mapping(path: str, node: Any) -> Fields:
    line = node.start_mark.line + 1
    if node.id != "mapping" or any(key.id != "scalar" for key, _ in node.value):
        raise ConfigError(f"{path}:{line}: expected lines of the form `key: value`.")
    if len(node.value) > MAX_KEYS:
        raise ConfigError(f"{path}:{line}: more than {MAX_KEYS} keys.")
    fields = [Field(key.value, _value(item), key.start_mark.line + 1) for key, item in node.value]
    return Fields(path, line, fields)


def _value(node: Any) -> object:
    """Text, or a list of texts. Nothing takes a deeper shape, so any other is an empty mapping."""
    if node.id == "sequence":
        return [item.value if item.id == "scalar" else {} for item in node.value]
    return node.value if node.id == "scalar" else {}
