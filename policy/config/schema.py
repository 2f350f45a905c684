"""Every config key, with its type, its default, and what an untrusted repository may do with it.

To add a key, add one line. Validation, defaults, its MANTLET_* variable and the JSON Schema follow
from it; then run `mantlet policy schema > docs/config.schema.json`. This module is slow to import,
so others import it only for type checking.
"""

from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from annotated_types import Ge, Le
from typing_extensions import TypedDict, is_typeddict

# What an untrusted layer may do with a key:
#   never     nothing; the key waits for `mantlet trust`
#   lower     make the number smaller
#   enable    switch it on
#   stricter  choose a stricter mode
#   always    set it, or add to the list: it cannot loosen anything
Untrusted = Literal["never", "lower", "enable", "stricter", "always"]


class Key:
    def __init__(self, default: object, about: str, untrusted: Untrusted = "never") -> None:
        self.default, self.about, self.untrusted = default, about, untrusted

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, object]:
        return {**handler(schema), "description": self.about, "default": self.default}


# The bound keeps a number within what the kernel's calls take.
Count = Annotated[int, Ge(1), Le(2**31 - 1)]
Amount = Annotated[int, Ge(0), Le(2**31 - 1)]
Size = Annotated[int, Ge(1), Le(2**62)]
Port = Annotated[int, Ge(1), Le(65535)]
Weight = Annotated[float, Ge(0), Le(1000)]
ModeName = Literal["plan", "default", "acceptEdits", "sandboxed", "bypassPermissions"]
Operator = Literal["|", "&&", "||", ";", "&", ">", ">>", "<", "$(", "<("]
Guarantee = Literal["files", "secrets", "protected", "network", "processes", "exec-rules"]
Route = Literal["planning", "coding", "exploration", "testing", "documentation", "fast", "default"]


class Permissions(TypedDict):
    mode: Annotated[ModeName, Key("default", "What happens where no rule matches.", "stricter")]
    allow: Annotated[list[str], Key([], "Rules for what goes ahead unasked.")]
    ask: Annotated[list[str], Key([], "Rules for what needs approval.", "always")]
    deny: Annotated[list[str], Key([], "Rules for what is refused.", "always")]
    presets: Annotated[list[str], Key([], "Shipped rule sets to add.", "always")]
    drop: Annotated[list[str], Key([], "Shipped rules to switch off, by their text.")]
    allowlist: Annotated[bool, Key(False, "Deny each command that no rule allows.", "enable")]


LongRule = TypedDict(
    "LongRule",
    {
        "allow": str | list[str],
        "ask": str | list[str],
        "deny": str | list[str],
        "reason": str,
        "scripts": bool,
        "except": list[str],
        "match": list[str],
        "not_match": list[str],
    },
    total=False,
)


class Bash(TypedDict):
    timeout_ms: Annotated[Count, Key(120_000, "Time-out of a captured command.", "lower")]
    max_output_bytes: Annotated[Size, Key(200_000, "Cap on captured output.", "lower")]
    blocked_operators: Annotated[list[Operator], Key([], "Shell operators to deny.", "always")]


class Sandbox(TypedDict):
    read: Annotated[list[str], Key([], "More host paths to show.")]
    write: Annotated[list[str], Key([], "More host paths to make writable.")]
    env: Annotated[list[str], Key([], "More variables to pass.")]
    accept: Annotated[list[Guarantee], Key([], "Guarantees that this machine may lack.")]


class Network(TypedDict):
    allow: Annotated[list[str], Key([], "Hosts that commands may reach.")]
    lend: Annotated[list[Port], Key([], "Loopback ports of the host that commands may reach.")]
    publish: Annotated[list[Port], Key([], "Ports in the sandbox that the host may reach.")]


class Limits(TypedDict):
    processes: Annotated[Count, Key(4096, "Most processes at once.", "lower")]
    memory_mb: Annotated[Amount, Key(0, "Most memory; 0 is 80% of the machine's.")]
    temp_mb: Annotated[Count, Key(8192, "Size of the private temp space.", "lower")]


class Audit(TypedDict):
    enabled: Annotated[bool, Key(True, "Keep the audit log.", "enable")]
    max_bytes: Annotated[Size, Ge(65536), Key(67_108_864, "Bound on the log's size.")]


class Agent(TypedDict):
    max_turns: Annotated[Count, Key(100, "Most model calls for one prompt.", "lower")]
    turn_timeout_ms: Annotated[Count, Key(3_600_000, "Time-out for one prompt.", "lower")]


class Context(TypedDict):
    max_chars: Annotated[Count, Key(400_000, "Size at which older turns are summarised.", "lower")]
    auto_compact_enabled: Annotated[bool, Key(True, "Summarise without being told.", "always")]


class ModelRouting(TypedDict):
    routes: Annotated[dict[Route, str], Key({}, "MODEL@BACKEND for each kind of subagent.")]


class Backend(TypedDict, total=False):
    api: Literal["openai-chat", "openai-responses", "anthropic", "gemini", "ollama"]
    base_url: str
    api_key_env: str
    model: str
    max_output_tokens: Count
    context_tokens: Count
    effort: str
    timeout_ms: Count
    max_retries: Amount


class Web(TypedDict):
    timeout_ms: Annotated[Count, Key(30_000, "Time-out of a WebFetch.", "lower")]
    max_bytes: Annotated[Size, Key(5_000_000, "Cap on a fetched page.", "lower")]


class Memory(TypedDict):
    enabled: Annotated[bool, Key(False, "Give the agent a memory for this workspace.")]
    embedding: Annotated[str, Key("", "`local` or MODEL@BACKEND; empty for text search alone.")]
    vector_weight: Annotated[Weight, Key(0.7, "Weight of search by meaning.", "always")]
    text_weight: Annotated[Weight, Key(0.3, "Weight of search by words.", "always")]


class McpServer(TypedDict, total=False):
    command: str
    args: list[str]
    env: dict[str, str]
    url: str
    headers: dict[str, str]
    transport: Literal["stdio", "http", "sse"]
    auto_start: bool


class Mcp(TypedDict):
    timeout_ms: Annotated[Count, Key(60_000, "Time-out of an MCP call.", "lower")]
    max_output_bytes: Annotated[Size, Key(200_000, "Cap on an MCP result.", "lower")]
    servers: Annotated[dict[str, McpServer], Key({}, "MCP servers, by name.")]


class Settings(TypedDict):
    default_target: Annotated[str, Key("", "The agent's model, as MODEL@BACKEND.")]
    permissions: Permissions
    bash: Bash
    sandbox: Sandbox
    network: Network
    limits: Limits
    audit: Audit
    agent: Agent
    context: Context
    model_routing: ModelRouting
    backends: Annotated[dict[str, Backend], Key({}, "Model services, by name.")]
    web: Web
    memory: Memory
    mcp: Mcp


class ConfigFile(Settings):
    """A mantlet config file."""

    rule: list[LongRule]


def keys(table: type = Settings, prefix: str = "") -> dict[str, Key]:
    """Each key by its dotted name."""
    found: dict[str, Key] = {}
    for name, hint in get_type_hints(table, include_extras=True).items():
        if is_typeddict(hint):
            found |= keys(hint, f"{name}.")
        elif get_origin(hint) is Annotated:
            found[prefix + name] = get_args(hint)[-1]
    return found
