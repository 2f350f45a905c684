"""Rules out text in which a regular expression cannot match, far quicker than it could itself.

The expression is rewritten as a looser one for Rust's engine, the one in ripgrep, which pydantic's
core holds. That may let too much through, but never too little.
"""

import re
from collections.abc import Callable
from functools import lru_cache

_TOKENS = r"""(?sx)
    (?P<text> [^\\.^$*+?{\[|()] | \\[ -/:-@\[-`{-~] )
  | (?P<set> \\[dDsSwWtrf] | \\x[0-9a-fA-F]{2} | \\u[0-9a-fA-F]{4} | \\[pP]\{[\w=]+\}
           | \[\^?+\]?+ (?: \[:[a-z]+:\] | \[(?!:) | \\[^pPN] | [^\[\]\\] )*+ \] )
  | (?P<same> [.^$*+?|] | \{[0-9]+(?:,[0-9]*)?\} )
  | (?P<place> \\[bBAZ] )
  | (?P<repetition> \\[1-9](?![0-9]) )
  | (?P<look> \(\?<?[=!] )
  | (?P<group> \( (?: \?[:>] | \?P?<\w+> | (?![?*]) ) )
  | (?P<end> \) )
  | .
"""


def loosened(source: str) -> str | None:
    """None if the valid expression `source` uses syntax that is not known here."""
    flags = "(?i)" if source.startswith("(?i)") else ""
    parts, ends = [f"(?m){flags}"], []
    for token in re.finditer(_TOKENS, source.removeprefix(flags)):
        kind, text = token.lastgroup, token[0]
        # The engines differ in what they take for the other case of `i`, and maybe of rare letters.
        if kind == "text" and not (flags and (text in "iI" or not text.isascii())):
            parts.append(rf"\x{{{ord(text[-1]):x}}}")
        elif kind in ("text", "set"):
            parts.append("[iİı]" if text in "iI" else _wider_set(flags + text))  # noqa: RUF001
        elif kind in ("look", "group"):
            parts.append("(?:")
            ends.append("){0}" if kind == "look" else ")")
        elif kind == "end" and ends:
            parts.append(ends.pop())
        elif kind in ("same", "place", "repetition"):
            parts.append({"place": "(?:)", "repetition": "(?:.*)"}.get(kind, text))
        else:
            return None
    return "".join(parts)


def needle(source: str) -> str:
    """The longest text that every match holds. It may be empty."""
    runs, depth = [""], 0
    for token in re.finditer(_TOKENS, source):
        kind, text = token.lastgroup, token[0]
        depth += (kind in ("look", "group")) - (kind == "end")
        if kind is None or (text == "|" and not depth):  # such as a flag
            return ""
        if kind == "text" and not depth:
            runs[-1] += text[-1]
        else:
            if kind == "same" and text[0] in "*?{":
                runs[-1] = runs[-1][:-1]
            runs.append("")
    return max(runs, key=len)


@lru_cache(maxsize=256)
def _wider_set(source: str) -> str:
    """The ASCII characters that `source` can match in a line, and all others."""
    import regex

    members = regex.findall(source, bytes(range(128)).decode().replace("\n", ""))
    return "[" + "".join(rf"\x{ord(member):02x}" for member in members) + r"\x{80}-\x{10ffff}]"


@lru_cache(maxsize=16)
def sieve(loose: str | None) -> Callable[[str], bool]:
    """Says whether a text may hold a match."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        schema = core_schema.str_schema(pattern=loose, regex_engine="rust-regex")
        return SchemaValidator(schema).isinstance_python
    except SchemaError:  # too large for that engine
        return sieve(None)
