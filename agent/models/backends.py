"""Where each model service is, and which variable holds its key."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from mantlet.rules.errors import ConfigError

OLLAMA_PORT = 11434


class Backend(NamedTuple):
    name: str
    api: str = "openai-chat"
    base_url: str = ""
    api_key_env: str = ""
    model: str = ""  # used when a target names none
    max_output_tokens: int | None = None
    context_tokens: int = 64_000  # only Ollama lets the client choose
    effort: str = ""
    timeout_ms: int = 600_000  # of silence: a local model can read a long prompt for minutes
    max_retries: int = 4


# In the order in which they are tried when no target is set.
BUILT_IN = (
    Backend(
        "openai", "openai-responses", "https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-6.2-sol"
    ),
    Backend(
        "anthropic",
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        "claude-opus-5-6",
    ),
    Backend(
        "gemini",
        "gemini",
        "https://generativelanguage.googleapis.com",
        "GEMINI_API_KEY",
        "gemini-4-hydrogen",
    ),
    Backend(
        "venice", "openai-chat", "https://api.venice.ai/api/v1", "VENICE_API_KEY", "zai-org-glm-5"
    ),
    Backend("ollama", "ollama", f"http://127.0.0.1:{OLLAMA_PORT}"),
)
# The variables that the vendors' own clients read.
URL_VARIABLES = {
    "openai": "OPENAI_BASE_URL",
    "anthropic": "ANTHROPIC_BASE_URL",
    "gemini": "GOOGLE_GEMINI_BASE_URL",
    "ollama": "OLLAMA_HOST",
}


def load_backends(
    tables: Mapping[str, Mapping[str, Any]], environ: Mapping[str, str]
) -> dict[str, Backend]:
    """The user's own backends, then the built-in ones, which a table of the same name adjusts."""
    shipped = {backend.name: backend for backend in BUILT_IN}
    for name, variable in URL_VARIABLES.items():
        if url := environ.get(variable, "").strip():
            shipped[name] = shipped[name]._replace(base_url=url)
    own = {
        name: shipped.pop(name, Backend(name))._replace(**table) for name, table in tables.items()
    }
    for name, backend in own.items():
        # Messages name the variable, so a key that was pasted here would be printed.
        if backend.api_key_env and not backend.api_key_env.isidentifier():
            raise ConfigError(
                f"api_key_env in [backends.{name}] takes a variable's name, not a key."
            )
    return own | shipped


def address(backend: Backend) -> str:
    """The backend's checked base URL. One that is wrong stops only the targets that use it."""
    url = backend.base_url.strip().rstrip("/")
    if backend.api == "ollama" and url and "://" not in url:
        # OLLAMA_HOST is usually a bare host, a host and port, or only a port.
        host, slash, path = url.partition("/")
        host = f"127.0.0.1{host}" if host.startswith(":") else host
        port = "" if ":" in host.rpartition("]")[2] else f":{OLLAMA_PORT}"
        url = f"http://{host}{port}{slash}{path}"
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        variable = f", or {URL_VARIABLES[backend.name]}," if backend.name in URL_VARIABLES else ""
        raise ConfigError(
            f"Set base_url in [backends.{backend.name}]{variable} to an http:// or https:// URL."
        )
    return url


def bypasses_proxy(url: str) -> bool:
    """Whether `url` is plain HTTP to this machine, which a proxy could read but not reach."""
    parts = urlsplit(url)
    local = re.fullmatch(r"localhost|::1|(127|0)(\.\d+){3}", parts.hostname or "")
    return parts.scheme == "http" and local is not None
