"""Presents a server's tools to the model, and their results as text."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from mantlet.agent.tools.base import Arguments, Context, Tool, ToolError
from mantlet.policy.places import digest

if TYPE_CHECKING:
    from mcp_types import CallToolResult, ContentBlock
    from mcp_types import Tool as RemoteTool

    from mantlet.agent.mcp.connection import Connection

LONGEST_NAME = 64  # the strictest model service's limit
LONGEST_DESCRIPTION = 4000
COMBINERS = ("allOf", "anyOf", "oneOf")
Reach = Callable[[Context], "Connection"]


def present(server: str, remote_tools: "list[RemoteTool]", reach: Reach) -> Iterator[Tool]:
    for remote in {tool.name: tool for tool in remote_tools}.values():
        full = f"mcp__{server}__{remote.name}"
        name = re.sub(r"[^A-Za-z0-9_-]", "_", full)
        # The digest keeps `a.b` from passing for a tool `a_b` that a rule allows.
        if name != full or len(name) > LONGEST_NAME:
            name = f"{name[: LONGEST_NAME - 9]}_{digest(full.encode(errors='replace'))[:8]}"
        # Calls are never taken for read-only: the only evidence would be the server's own word.
        yield Tool(
            name,
            (remote.description or remote.name)[:LONGEST_DESCRIPTION],
            plain_schema(remote.input_schema),
            _runner(remote.name, [full, name], reach),
            timeout=None,
            other_name=full,
        )


def plain_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """One object. Services refuse alternatives at the top, and with them the whole request.

    The server still checks the arguments against its own schema.
    """
    listed = [schema[key] for key in COMBINERS if isinstance(schema.get(key), list)]
    properties: dict[str, Any] = {}
    for part in (*chain(*listed), schema):
        if isinstance(part, dict) and isinstance(part.get("properties"), dict):
            properties |= part["properties"]
    rest = {key: value for key, value in schema.items() if key not in COMBINERS}
    return rest | {"type": "object", "properties": properties}


def _runner(
    remote_name: str, names: list[str], reach: Reach
) -> Callable[[Context, Arguments], str]:
    def run(context: Context, arguments: Arguments) -> str:
        policy = context.executor.policy
        # A rule may use the server's name for the tool or the model's. The strictest one counts.
        ruled = [decision for decision in map(policy.decide, names) if decision.rule]
        name = max(ruled, key=lambda one: one.verdict).tool if ruled else names[0]
        context.executor.authorize(name, json.dumps(arguments, ensure_ascii=False))
        connection = reach(context)
        result = connection.call(remote_name, arguments, context.cancel)
        most = policy.settings["mcp"]["max_output_bytes"]
        text = _capped(connection.server.secrets.redact(_text(result)), most)
        text = "\n".join([text, *connection.take_notes()])
        if result.is_error:
            raise ToolError(text)
        return text

    return run


def _text(result: "CallToolResult") -> str:
    parts = [_block(block) for block in result.content]
    if result.structured_content is not None and not any(b.type == "text" for b in result.content):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(parts) or "(no output)"


def _block(block: "ContentBlock") -> str:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[resource {block.name}: {block.uri}]"
    if block.type == "resource":
        return getattr(block.resource, "text", f"[binary resource {block.resource.uri}, not shown]")
    return f"[{block.mime_type}, not shown]"


def _capped(text: str, most: int) -> str:
    data = text.encode(errors="replace")
    if len(data) <= most:
        return text
    head, tail = (part.decode(errors="ignore") for part in (data[: most // 2], data[-most // 2 :]))
    return (
        f"{head}\n[... {len(data) - most} bytes left out: max_output_bytes under [mcp] ...]\n{tail}"
    )
