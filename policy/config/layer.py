"""One layer of config, as plain data that the cache can hold."""

import os
from collections.abc import Callable
from functools import cache

import mantlet.rules
from mantlet.policy.cache import cached
from mantlet.rules.errors import ConfigError, RuleError
from mantlet.rules.lite import Any, NamedTuple
from mantlet.rules.rule import Rule, Verdict

_VERDICTS = {verdict.value: verdict for verdict in Verdict}  # faster than calling Verdict
RULES_FOLDER = mantlet.rules.__path__[0]

Setting = tuple[str, Any, str]  # dotted key, value and source; one for each item of a list


class Layer(NamedTuple):
    values: list[Setting]
    rules: list[Rule]
    # For `policy test`: where a table's rules start and stop, a subject, whether they should match
    # it, and its source.
    examples: list[tuple[int, int, str, bool, str]]
    trusted: bool = True


def cached_layer(key: bytes, build: Callable[[], Layer]) -> Layer:
    def plain() -> tuple[Any, ...]:  # marshal takes no named tuples and no enums
        values, rules, examples, _ = build()
        return values, [(rule.verdict.value, *rule[1:]) for rule in rules], examples

    values, rules, examples = cached("config", key, plain)
    return Layer(values, [Rule(_VERDICTS[rule[0]], *rule[1:]) for rule in rules], examples)


@cache
def key_table() -> dict[str, tuple[Any, str]]:
    """Each dotted key's default, and what an untrusted layer may do with it."""

    def build() -> dict[str, tuple[Any, str]]:
        from mantlet.policy.config.schema import keys

        return {name: (key.default, key.untrusted) for name, key in keys().items()}

    return cached("config", b"keys", build)


@cache
def shipped_layer(name: str) -> Layer:
    """`defaults`, or `presets/NAME`. The tests validate these, so loading them need not."""

    def build() -> Layer:
        from mantlet.policy.config.building import build_layer
        from mantlet.policy.config.toml_file import TomlFile

        with open(f"{RULES_FOLDER}/{name}.toml", "rb") as file:
            toml = TomlFile(f"mantlet/rules/{name}.toml", file.read())
        layer = build_layer(toml.data, toml.source)
        return layer._replace(rules=[r._replace(shipped=True) for r in layer.rules])

    return cached_layer(f"shipped {name}".encode(), build)


def file_layer(name: str, content: bytes, trusted: bool) -> Layer:
    def build() -> Layer:
        from mantlet.policy.config.building import build_layer
        from mantlet.policy.config.toml_file import TomlFile
        from mantlet.policy.config.validation import validate

        toml = TomlFile(name, content)
        validate(toml.data, toml.source)
        return build_layer(toml.data, toml.source)

    key = b"file %s\0%s" % (os.fsencode(name), content)
    return cached_layer(key, build)._replace(trusted=trusted)


def checked_rule(verdict: Verdict, text: str, source: str) -> Rule:
    from mantlet.rules.syntax import parse_rule

    try:
        return parse_rule(verdict, text, source)
    except RuleError as error:
        raise ConfigError(f"{source}: {error}") from error
