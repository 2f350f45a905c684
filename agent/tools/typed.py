"""Makes a tool of a function: its docstring describes it, and its signature gives the schema."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter, signature
from typing import Any, get_args

from mantlet.agent.tools.base import USUAL_SECONDS, Arguments, Context, Tool, ToolError
from mantlet.rules.errors import MantletError
from mantlet.sandbox.executor import Executor

Schema = dict[str, Any]
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def typed_tool(
    name: str,
    function: Callable[..., str],
    *,
    read_only: bool | Callable[[Executor, Arguments], bool] = False,
    timeout: float | None = USUAL_SECONDS,
) -> Tool:
    """`function` takes a Context and then the arguments, each of a plain type.

    `Annotated` adds to an argument's schema: text as its description, a dict as it is.
    """
    _, *parameters = signature(function).parameters.values()
    schema = {
        "type": "object",
        "properties": {one.name: _property(one) for one in parameters},
        "additionalProperties": False,
    }
    if required := [one.name for one in parameters if one.default is one.empty]:
        schema["required"] = required

    def shares(executor: Executor, arguments: Arguments) -> bool:
        try:
            return read_only(executor, arguments) if callable(read_only) else read_only
        except MantletError:  # The call itself will report it.
            return False

    def run(context: Context, arguments: Arguments) -> str:
        return function(context, **arguments)

    about = " ".join((function.__doc__ or "").split())
    return Tool(name, about, schema, run, shares, timeout, partial(_checked, name, schema))


def _property(parameter: Parameter) -> Schema:
    kind, *notes = get_args(parameter.annotation) or [parameter.annotation]
    schema: Schema = {"type": _TYPES.get(kind, "array")}
    for note in notes:
        schema |= {"description": note} if isinstance(note, str) else note
    if parameter.default and parameter.default is not parameter.empty:
        schema["default"] = parameter.default
    return schema


def _checked(name: str, schema: Schema, sent: Arguments) -> Arguments:
    # pydantic's engine alone: its models take a tenth of a second to import and to build.
    from pydantic_core import SchemaValidator, ValidationError

    # Models send null for what they leave out, and the label that other agents ask for.
    given = {key: one for key, one in sent.items() if one is not None and key != "description"}
    try:
        return dict(SchemaValidator(_core_schema(schema)).validate_python(given))
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        names = ", ".join(schema["properties"])
        raise ToolError(f"Bad arguments for {name}({names}). {faults}") from error


def _core_schema(schema: Schema) -> Any:
    """The JSON Schema keywords that our tools use, as pydantic's engine takes them."""
    from pydantic_core import core_schema as core

    match schema["type"]:
        case "string" if "enum" in schema:
            spelled = {choice.lower(): choice for choice in schema["enum"]}
            return core.no_info_before_validator_function(
                lambda sent: spelled.get(str(sent).lower(), sent),
                core.literal_schema(schema["enum"]),
            )
        case "string":
            lengths = schema.get("minLength"), schema.get("maxLength")
            return core.str_schema(min_length=lengths[0], max_length=lengths[1])
        case "integer":
            return core.int_schema(ge=schema.get("minimum"))
        case "number":
            return core.float_schema(ge=schema.get("minimum"))
        case "boolean":
            return core.bool_schema()
        case "array":
            return core.list_schema(_core_schema(schema["items"]), max_length=schema["maxItems"])
    fields = {
        name: core.typed_dict_field(_core_schema(part), required=name in schema.get("required", ()))
        for name, part in schema["properties"].items()
    }
    others = schema.get("additionalProperties", True)
    return core.typed_dict_schema(fields, extra_behavior="ignore" if others else "forbid")
