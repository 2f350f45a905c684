"""One layer of config, as plain data that the cache can hold."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import mantlet.rules
from mantlet.policy.cache import cached
from mantlet.rules.errors import ConfigError, RuleError, suggestion
from mantlet.rules.paths import split_pattern
from mantlet.rules.rule import Rule, Verdict
from mantlet.rules.syntax import MAX_RULE_LENGTH, parse_rule

MAX_RULES = 10_000
MAX_VALUES = 5_000
MAX_PATTERN_PIECES = 50_000

Source = Callable[[tuple[str | int, ...]], str]

_VERDICTS = {verdict.value: verdict for verdict in Verdict}
_RULES_FOLDER = mantlet.rules.__path__[0]


class Layer(NamedTuple):
    values: list[tuple[str, Any, str]]  # dotted key, value, source; one for each item of a list
    rules: list[Rule]
    examples: list[tuple[int, int, str, bool, str]]  # rules[start:stop], subject, matches, source
    trusted: bool = True


def cached_layer(key: bytes, build: Callable[[], Layer]) -> Layer:
    def plain() -> tuple[Any, ...]:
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


def preset_names() -> list[str]:
    return sorted(name.removesuffix(".toml") for name in os.listdir(f"{_RULES_FOLDER}/presets"))


@cache
def shipped_layer(name: str) -> Layer:
    """`defaults`, or `presets/NAME`. The tests validate these, so loading them need not."""

    def build() -> Layer:
        from mantlet.policy.config.toml_file import TomlFile

        with open(f"{_RULES_FOLDER}/{name}.toml", "rb") as file:
            toml = TomlFile(f"mantlet/rules/{name}.toml", file.read())
        layer = build_layer(toml.data, toml.source)
        return layer._replace(rules=[r._replace(shipped=True) for r in layer.rules])

    return cached_layer(f"shipped {name}".encode(), build)


def file_layer(name: str, content: bytes, trusted: bool) -> Layer:
    def build() -> Layer:
        from mantlet.policy.config.toml_file import TomlFile
        from mantlet.policy.config.validation import validate

        toml = TomlFile(name, content)
        validate(toml.data, toml.source)
        return build_layer(toml.data, toml.source)

    key = b"file %s\0%s" % (os.fsencode(name), content)
    return cached_layer(key, build)._replace(trusted=trusted)


def build_layer(data: dict[str, Any], source: Source) -> Layer:
    """Turn data that fits the schema into a layer, with the checks that a schema cannot make."""
    layer = Layer([], [], [])
    for key, value, where in _values(data, source):
        if len(layer.values) > MAX_VALUES:
            raise ConfigError(
                f"{where}: a file may hold at most {MAX_VALUES:,} values besides rules."
            )
        section, _, name = key.partition(".")
        if section == "permissions" and name in _VERDICTS:
            layer.rules.append(checked_rule(_VERDICTS[name], value, where))
        elif key == "network.allow":
            layer.rules.append(checked_rule(Verdict.ALLOW, f"Network({value})", where))
        else:
            _check_value(key, value, where)
            layer.values.append((key, value, where))
    for index, table in enumerate(data.get("rule", ())):
        _add_long_rule(layer, table, index, source)
    _check_size(layer.rules)
    return layer


def checked_rule(verdict: Verdict, text: str, source: str) -> Rule:
    try:
        return parse_rule(verdict, text, source)
    except RuleError as error:
        raise ConfigError(f"{source}: {error}") from error


def _check_size(rules: list[Rule]) -> None:
    """Bound the work that a file can add to each decision."""
    pieces = 0
    for count, rule in enumerate(rules, 1):
        if rule.tool in ("Read", "Edit"):
            patterns = "/".join((rule.spec or "", *rule.exceptions))
            # A long name costs as much to read as several short ones.
            pieces += sum(map(patterns.count, "/*?")) + len(patterns) // 64
            # A class may meet every name in the workspace, and a wide range is slow to compile.
            if classes := patterns.count("["):
                pieces += 50 * classes + (0 if patterns.isascii() else 200 * patterns.count("-"))
        if count > MAX_RULES or pieces > MAX_PATTERN_PIECES:
            raise ConfigError(
                f"{rule.source}: a file may hold at most {MAX_RULES:,} rules, with "
                f"{MAX_PATTERN_PIECES:,} slashes and wildcards in their paths. "
                "A [class] counts as 50 or more."
            )


def _values(data: dict[str, Any], source: Source) -> Iterator[tuple[str, Any, str]]:
    for key in key_table():
        location = tuple(key.split("."))
        value = (data.get(location[0], {}) if len(location) > 1 else data).get(location[-1])
        if isinstance(value, list):
            yield from ((key, item, source((*location, n))) for n, item in enumerate(value))
        elif isinstance(value, dict):
            yield from ((key, {n: item}, source((*location, n))) for n, item in value.items())
        elif value is not None:
            yield key, value, source(location)


def _check_value(key: str, value: Any, source: str) -> None:
    problem = ""
    if key == "permissions.presets" and value not in preset_names():
        problem = f"there is no preset {value[:60]!r}.{suggestion(value, preset_names())}"
    elif key == "permissions.drop":
        names = ["defaults", *(f"presets/{name}" for name in preset_names())]
        shipped = [rule.text for name in names for rule in shipped_layer(name).rules]
        if value not in shipped:
            problem = f"{value[:200]!r} is not a shipped rule.{suggestion(value, shipped)}"
    elif key == "mcp.servers":
        (name,) = value
        # Otherwise `mcp__a__*` would also cover the tools of a server `a__b`.
        if "__" in name + "_" or not name.replace("-", "").replace("_", "").isalnum():
            problem = f"name the server {name[:60]!r} with letters, digits, - and single inner _."
    elif key.startswith("sandbox.") and (not value.strip() or "\0" in value):
        problem = f"an item of {key} is empty or holds a NUL."
    if problem:
        raise ConfigError(f"{source}: {problem}")


def _add_long_rule(layer: Layer, table: dict[str, Any], index: int, source: Source) -> None:
    verdicts = [name for name in _VERDICTS if table.get(name, []) != []]
    if len(verdicts) != 1:
        raise ConfigError(f"{source(('rule', index))}: a [[rule]] needs one of allow, ask or deny.")
    verdict = verdicts[0]
    exceptions = tuple(table.get("except", ()))
    start = len(layer.rules)
    texts = table[verdict]
    reason, scripts = table.get("reason", ""), table.get("scripts", True)
    for n, text in enumerate([texts] if isinstance(texts, str) else texts):
        rule = checked_rule(_VERDICTS[verdict], text, source(("rule", index, verdict, n)))
        layer.rules.append(rule._replace(reason=reason, scripts=scripts, exceptions=exceptions))
    for_paths = all(rule.tool in ("Read", "Edit") for rule in layer.rules[start:])
    for n, pattern in enumerate(exceptions):
        try:
            if not for_paths or not 0 < len(pattern) <= MAX_RULE_LENGTH:
                raise RuleError("it takes path patterns, for Read and Edit rules only.")
            split_pattern(pattern)
        except RuleError as error:
            raise ConfigError(f"{source(('rule', index, 'except', n))}: except: {error}") from error
    for key in "match", "not_match":
        for n, subject in enumerate(table.get(key, ())):
            where = source(("rule", index, key, n))
            layer.examples.append((start, len(layer.rules), subject, key == "match", where))
