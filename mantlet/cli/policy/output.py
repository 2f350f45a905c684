"""What the commands print with: colour for reports, and TOML's spelling of values."""

import os
from collections.abc import Iterable

import click

_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}


def coloured(verdict: str, text: str = "") -> str:
    """`click.echo` takes the colour out again unless the output is a terminal."""
    text = text or str(verdict)
    return text if os.environ.get("NO_COLOR") else click.style(text, _COLOURS[verdict], bold=True)


def faint(text: str) -> str:
    return text if os.environ.get("NO_COLOR") else click.style(text, dim=True)


def toml_string(text: str) -> str:
    """Unprintable characters are escaped, so the result is also safe on a terminal."""
    text = text.encode(errors="replace").decode().replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text) + '"'


def toml_list(items: Iterable[str]) -> str:
    strings = [toml_string(item) for item in dict.fromkeys(items)]
    line = f"[{', '.join(strings)}]"
    return line if len(line) <= 80 else "[\n" + "".join(f"    {s},\n" for s in strings) + "]"
