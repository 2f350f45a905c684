"""Reads one [mcp.servers.NAME] table."""

import os
import re
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from mantlet.agent.models.secrets import Secrets
from mantlet.rules.errors import ConfigError

if TYPE_CHECKING:
    from mantlet.policy.config.schema import McpServer


class Server(NamedTuple):
    name: str
    transport: str
    script: str
    env: dict[str, str]
    url: str
    headers: dict[str, str]
    secrets: Secrets


def transport_of(table: "McpServer") -> str:
    path = table.get("url", "").partition("?")[0].rstrip("/")
    usual = "sse" if path.endswith("/sse") else "http" if path else "stdio"
    return table.get("transport", usual)


def read_server(
    name: str, table: "McpServer", environ: Mapping[str, str], secrets: Secrets
) -> Server:
    """The values that come from variables are added to `secrets`."""
    where = f"[mcp.servers.{name}]"

    def value_of(found: re.Match[str]) -> str:
        if found[1] not in environ:
            raise ConfigError(f"{where} needs the variable {found[1]}, which is not set.")
        # A path in a variable, such as ${HOME}, is no secret and occurs in results.
        if not (os.path.isabs(value := environ[found[1]].strip()) and os.path.exists(value)):
            secrets.add([value], "[secret removed]")
        return value

    def expand(text: str) -> str:
        return re.sub(r"\$\{(\w+)\}", value_of, text)

    transport = transport_of(table)
    needed, other = ("command", "url") if transport == "stdio" else ("url", "command")
    if not table.get(needed) or table.get(other):
        raise ConfigError(f"{where} uses {transport}, so it needs a {needed} and no {other}.")
    # Variables are not expanded here, where every process and the audit log would see them.
    argv = map(os.path.expanduser, [table.get("command", ""), *table.get("args", ())])
    env = {key: expand(value) for key, value in table.get("env", {}).items()}
    headers = {key: expand(value) for key, value in table.get("headers", {}).items()}
    url = expand(table.get("url", ""))
    if transport != "stdio" and not url.lower().startswith(("http://", "https://")):
        raise ConfigError(f"The url of {where} must start with http:// or https://.")
    if not all(text.isascii() and text.isprintable() for text in (*headers, *headers.values())):
        raise ConfigError(f"A header of {where} holds characters that HTTP does not allow.")
    return Server(name, transport, f"exec {shlex.join(argv)}", env, url, headers, secrets)
