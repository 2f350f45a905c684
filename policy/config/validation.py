"""Checks config against the schema. Slow to import: callers cache what passes."""

from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic_core import ErrorDetails

from mantlet.policy.config.schema import ConfigFile, keys
from mantlet.policy.config.toml_file import Location, Source
from mantlet.policy.text import visible
from mantlet.rules.errors import ConfigError, suggestion

_ERRORS_SHOWN = 10


@cache
def _adapter() -> TypeAdapter[ConfigFile]:
    return TypeAdapter(with_config(ConfigDict(strict=True, extra="forbid"))(ConfigFile))


def validate(data: dict[str, Any], source: Source) -> None:
    """Raise ConfigError, with the source of each fault, unless `data` fits the schema."""
    try:
        _adapter().validate_python(data)
    except ValidationError as error:
        # A layer sets only some keys.
        faults = [fault for fault in error.errors() if fault["type"] != "missing"]
        lines = [f"{source(f['loc'])}: {_describe(f)}" for f in faults[:_ERRORS_SHOWN]]
        if lines:
            raise ConfigError("\n".join(dict.fromkeys(lines))) from None


def json_schema() -> dict[str, Any]:
    schema = _adapter().json_schema()
    for table in (schema, *schema["$defs"].values()):
        table.pop("required", None)
        for field in table["properties"].values():
            field.pop("title", None)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _describe(fault: ErrorDetails) -> str:
    location = fault["loc"]
    # pydantic also names the branches of a union, and marks a bad key of a table.
    name = ".".join(p for p in location if isinstance(p, str) and p != "str" and "[" not in p)
    name = visible(name[:100], keep="")
    if fault["type"] == "extra_forbidden":
        key = str(location[-1])
        homes = [known for known in keys() if known.rpartition(".")[2] == key]
        advice = f" Did you mean {' or '.join(homes)}?" if homes else ""
        return f"unknown key {name}.{advice or suggestion(key, _siblings(location[:-1]))}"
    if fault["type"] == "string_type" and location[0] == "rule" and location[-1] == "str":
        return f"{name} should be a rule or a list of rules."
    if location == ("rule",):
        return "write each rule as a [[rule]] table, with double brackets."
    message = fault["msg"].removeprefix("Input ").replace("valid dictionary", "table")
    if fault["type"] == "literal_error":
        return f"{name} {message}, not {str(fault['input'])[:60]!r}."
    message = message.replace("a valid integer", "a whole number").replace("valid ", "")
    return f"{name} {message}."


def _siblings(location: Location) -> list[str]:
    """The keys that the table at `location` may hold."""
    root = table = json_schema()
    for step in location:
        table = (
            table.get("properties", {}).get(step)
            or table.get("items")
            or table["additionalProperties"]
        )
        table = root["$defs"][table["$ref"].rpartition("/")[2]] if "$ref" in table else table
    return list(table["properties"])
