"""Turns data that fits the schema into a layer, with the checks that a schema cannot make."""

import os
from collections.abc import Iterator
from typing import Any

from mantlet.policy.config.layer import (
    RULES_FOLDER,
    Layer,
    Setting,
    checked_rule,
    key_table,
    shipped_layer,
)
from mantlet.policy.config.toml_file import Source
from mantlet.rules.errors import ConfigError, RuleError, suggestion
from mantlet.rules.paths import split_pattern
from mantlet.rules.rule import Rule, Verdict
from mantlet.rules.syntax import MAX_RULE_LENGTH

MAX_RULES = 10_000
MAX_VALUES = 5_000
MAX_PATTERN_PIECES = 50_000


def preset_names() -> list[str]:
    return sorted(name.removesuffix(".toml") for name in os.listdir(f"{RULES_FOLDER}/presets"))


def build_layer(data: dict[str, Any], source: Source) -> Layer:
    layer = Layer([], [], [])
    for key, value, where in _values(data, source):
        if len(layer.values) > MAX_VALUES:
            raise ConfigError(
                f"{where}: a file may hold at most {MAX_VALUES:,} values besides rules."
            )
        section, _, name = key.partition(".")
        if section == "permissions" and name in list(Verdict):
            layer.rules.append(checked_rule(Verdict(name), value, where))
        elif key == "network.allow":
            layer.rules.append(checked_rule(Verdict.ALLOW, f"Network({value})", where))
        else:
            _check_value(key, value, where)
            layer.values.append((key, value, where))
    for index, table in enumerate(data.get("rule", ())):
        _add_long_rule(layer, table, index, source)
    _check_size(layer.rules)
    return layer


def _check_size(rules: list[Rule]) -> None:
    """Bound the work that a file can add to each decision."""
    pieces = 0
    for count, rule in enumerate(rules, 1):
        if rule.tool in ("Read", "Edit"):
            pieces += _cost("/".join((rule.spec or "", *rule.exceptions)))
        if count > MAX_RULES or pieces > MAX_PATTERN_PIECES:
            raise ConfigError(
                f"{rule.source}: a file may hold at most {MAX_RULES:,} rules, with "
                f"{MAX_PATTERN_PIECES:,} slashes and wildcards in their paths. "
                "A [class] counts as 50 or more."
            )


def _cost(patterns: str) -> int:
    """What matching these path patterns costs, where a slash or a wildcard costs one."""
    cost = sum(map(patterns.count, "/*?"))
    cost += len(patterns) // 64  # a long name costs as much to read as several short ones
    cost += 50 * patterns.count("[")  # a class may meet every name in the workspace
    if "[" in patterns and not patterns.isascii():
        cost += 200 * patterns.count("-")  # a wide range is slow to compile
    return cost


def _values(data: dict[str, Any], source: Source) -> Iterator[Setting]:
    for key in key_table():
        location = tuple(key.split("."))
        section, _, name = key.rpartition(".")
        value = (data.get(section, {}) if section else data).get(name)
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
        ambiguous = "__" in name or name.endswith("_")
        if ambiguous or not name.replace("-", "").replace("_", "").isalnum():
            problem = f"name the server {name[:60]!r} with letters, digits, - and single inner _."
    elif key.startswith("sandbox.") and (not value.strip() or "\0" in value):
        problem = f"an item of {key} is empty or holds a NUL."
    if problem:
        raise ConfigError(f"{source}: {problem}")


def _add_long_rule(layer: Layer, table: dict[str, Any], index: int, source: Source) -> None:
    verdicts = [verdict for verdict in Verdict if table.get(verdict, []) != []]
    if len(verdicts) != 1:
        raise ConfigError(f"{source(('rule', index))}: a [[rule]] needs one of allow, ask or deny.")
    verdict = verdicts[0]
    exceptions = tuple(table.get("except", ()))
    start = len(layer.rules)
    texts = table[verdict]
    reason, scripts = table.get("reason", ""), table.get("scripts", True)
    for n, text in enumerate([texts] if isinstance(texts, str) else texts):
        rule = checked_rule(verdict, text, source(("rule", index, verdict, n)))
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
