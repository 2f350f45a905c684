"""Tools whose arguments pydantic describes and checks."""

from abc import abstractmethod
from collections.abc import Mapping
from inspect import cleandoc
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from mantlet.agent.tools.base import Context, Tool, ToolError
from mantlet.rules.errors import MantletError


class _PlainSchema(GenerateJsonSchema):
    """Titles and `null` alternatives cost tokens, and small models stumble on them."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        found = super().default_schema(schema)
        return {key: value for key, value in found.items() if value is not None}


class TypedTool(BaseModel):
    """A subclass is a tool: its name, its docstring as the description, its fields as arguments."""

    model_config = ConfigDict(extra="forbid")
    only_reads: ClassVar[bool] = False
    time_limit: ClassVar[float | None] = 120

    @abstractmethod
    def run(self, context: Context) -> str: ...

    def read_only(self, context: Context) -> bool:
        return self.only_reads

    @classmethod
    def parse(cls, arguments: Mapping[str, Any]) -> Self:
        if isinstance(arguments, Mapping):
            # Models send null for what they leave out, and the label that other agents ask for.
            arguments = {k: v for k, v in arguments.items() if v is not None and k != "description"}
        try:
            return cls.model_validate(arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ToolError(
                f"Bad arguments for {cls.__name__}({', '.join(cls.model_fields)}). "
                + "; ".join(faults)
            ) from error

    @classmethod
    def tool(cls) -> Tool:
        def read_only(context: Context, arguments: Mapping[str, Any]) -> bool:
            try:
                return cls.parse(arguments).read_only(context)
            except MantletError:
                return False

        schema = cls.model_json_schema(schema_generator=_PlainSchema)
        return Tool(
            cls.__name__,
            " ".join(cleandoc(cls.__doc__ or "").split()),
            {key: value for key, value in schema.items() if key not in ("title", "description")},
            lambda context, arguments: cls.parse(arguments).run(context),
            read_only,
            cls.time_limit,
        )
