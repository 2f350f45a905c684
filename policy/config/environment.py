"""Config from MANTLET_* variables: `[bash] timeout_ms` is MANTLET_BASH_TIMEOUT_MS."""

import re
from collections.abc import Mapping

from mantlet.policy.cache import cached
from mantlet.policy.config.layer import Layer, cached_layer, key_table
from mantlet.rules.errors import ConfigError
from mantlet.rules.lite import Any

_SHORT_NAMES = {
    "MANTLET_MODE": "permissions.mode",
    "MANTLET_ALLOW": "permissions.allow",
    "MANTLET_ASK": "permissions.ask",
    "MANTLET_DENY": "permissions.deny",
    "MANTLET_TARGET": "default_target",
    "MANTLET_MAX_TURNS": "agent.max_turns",
}
_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def variable_layers(environ: Mapping[str, str], suffix: str = "") -> list[Layer]:
    """A layer for each variable that names a key. `suffix` follows its name in sources."""
    given = sorted(name for name in environ if name.startswith("MANTLET_") and environ[name])
    if not given:
        return []
    keys = {"MANTLET_" + key.replace(".", "_").upper(): key for key in key_table()} | _SHORT_NAMES
    return [_layer(name + suffix, keys[name], environ[name]) for name in given if name in keys]


def read_dotenv(content: bytes) -> dict[str, str]:
    """Nothing is interpolated, so the file cannot copy the user's own variables into its values."""
    from io import StringIO

    from dotenv.parser import parse_stream

    found = {}
    stream = StringIO(content.decode("utf-8-sig", "replace"))
    for name, value, (text, line), failed in parse_stream(stream):
        if name and value is not None:
            found[name] = value
        # Other lines are other programs' business, but a lost deny rule would go unnoticed.
        elif failed and "MANTLET_" in text:
            line += text.count("\n", 0, len(text) - len(text.lstrip()))  # blank lines before it
            raise ConfigError(f".env:{line}: write NAME=value, and close each quote.")
    return found


def dotenv_layers(content: bytes) -> list[Layer]:
    def build() -> dict[str, str]:
        return {k: v for k, v in read_dotenv(content).items() if k.startswith("MANTLET_")}

    if b"MANTLET_" not in content:
        return []
    return variable_layers(cached("config", b"dotenv " + content, build), " in .env")


def _layer(source: str, key: str, text: str) -> Layer:
    def build() -> Layer:
        from mantlet.policy.config.building import build_layer
        from mantlet.policy.config.validation import validate

        try:
            data = _convert(key, text.strip())
        except (ValueError, KeyError) as error:
            raise ConfigError(f"{source}: cannot read {text[:100]!r} as {key}.") from error
        for name in reversed(key.split(".")):
            data = {name: data}
        validate(data, lambda _: source)
        return build_layer(data, lambda _: source)

    return cached_layer(ascii(("variable", source, text)).encode(), build)


def _convert(key: str, text: str) -> Any:
    default = key_table()[key][0]
    if isinstance(default, bool):
        return _BOOLEANS[text.lower()]
    if not isinstance(default, list | dict):
        return type(default)(text)
    if text.startswith(("[", "{")):
        import tomllib

        return tomllib.loads(f"value = {text}")["value"]
    # A comma inside a rule's parentheses belongs to the rule.
    items = [item.strip() for item in re.findall(r"(?:\(.*?\)(?=\s*(?:,|$))|[^,])+", text)]
    return [int(item) if item.isdigit() else item for item in items if item]
