"""Spells values for the commented TOML that `init` and `policy import` write."""

from collections.abc import Iterable


def toml_string(text: str) -> str:
    """Unprintable characters are escaped, so the result is also safe on a terminal."""
    text = text.encode(errors="replace").decode().replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text) + '"'


def toml_list(items: Iterable[str]) -> str:
    strings = [toml_string(item) for item in dict.fromkeys(items)]
    line = f"[{', '.join(strings)}]"
    return line if len(line) <= 80 else "[\n" + "".join(f"    {s},\n" for s in strings) + "]"
