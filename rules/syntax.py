"""Reads `Tool` and `Tool(spec)` into a rule."""

from mantlet.rules.bash.pattern import CommandPattern
from mantlet.rules.errors import RuleError, character_name, suggestion
from mantlet.rules.hosts import HostPattern
from mantlet.rules.paths import foreign_syntax, split_pattern
from mantlet.rules.rule import Rule, Verdict
from mantlet.rules.tools import ACCESS, TOOLS, canonical_tool

MAX_RULE_LENGTH = 4096
# A rule that names one of these alone means notebooks, and not every file.
_FOR_NOTEBOOKS = ("notebookread", "notebookedit")
# These come along with text that is copied from a page or a chat, and nobody can see them.
_PASTED = "\xa0\xad\u200b\u200e\u200f\u2060\ufeff"


def parse_rule(verdict: Verdict, text: str, source: str) -> Rule:
    """Raises RuleError for a rule that could not do what it seems to say."""
    text = text.strip()
    try:
        tool, spec = _parse(verdict, text)
    except RuleError as error:
        raise RuleError(f"bad rule {text[:200]!r}: {error}") from error
    return Rule(verdict, text, tool, spec, source)


def _parse(verdict: Verdict, text: str) -> tuple[str, str | None]:
    if len(text) > MAX_RULE_LENGTH:
        raise RuleError(f"it is longer than {MAX_RULE_LENGTH} characters.")
    if verdict != Verdict.ALLOW and (unseen := next((c for c in _PASTED if c in text), None)):
        raise RuleError(f"it holds {character_name(unseen)}. Retype that, or put * in its place.")
    name, opened, rest = text.partition("(")
    name = name.rstrip()
    if opened and not rest.endswith(")"):
        raise RuleError("it must end with a closing parenthesis.")
    spec = rest[:-1].strip() if opened else None
    if spec == "":
        raise RuleError(f"the parentheses are empty. Write {name} to cover the whole tool.")
    tool = name if name == "*" else canonical_tool(name)
    if tool is None:
        advice = suggestion(name, TOOLS) if name.isidentifier() else ""
        if not opened:
            advice += " Write Tool or Tool(pattern), as in Bash(git push:*) or Read(*.pem)."
        raise RuleError(f"there is no tool {name[:60]!r}, so it would never match.{advice}")
    if tool == "*" or tool.startswith("mcp__"):
        return _parse_wildcard(verdict, tool, spec)
    if spec in (None, "*") and name.lower() in _FOR_NOTEBOOKS:
        return tool, "*.ipynb"
    if spec is None or spec == "*":
        # `Write` and `Edit` are one permission. `Grep` alone names just that tool.
        return ("Edit" if tool == "Write" else tool), None
    _check_spec(tool, spec)
    # An allow rule that never matches does no harm, and is left to `policy lint`.
    if tool in ACCESS and verdict != Verdict.ALLOW and (problem := foreign_syntax(spec)):
        raise RuleError(f"it would never match: {problem}")
    return ACCESS.get(tool, tool), spec


def _parse_wildcard(verdict: Verdict, tool: str, spec: str | None) -> tuple[str, str | None]:
    if spec not in (None, "*"):
        raise RuleError("it takes no parentheses: rules do not see this tool's arguments.")
    server, _, name = tool.removeprefix("mcp__").partition("__")
    if verdict == Verdict.ALLOW and "*" in server:
        raise RuleError("an allow rule must name its tool or MCP server.")
    if tool == "*":
        return tool, None
    if not server or not all(c.isalnum() or c in "_-.*/" for c in server + name):
        raise RuleError("write mcp__server, mcp__server__tool or mcp.server.tool.")
    return "mcp", f"{server}__{name or '*'}"


def _check_spec(tool: str, spec: str) -> None:
    # `Bash(ls), Read(x)` would otherwise be one rule, for the command `ls), Read(x`.
    first, _, after = spec.partition(")")
    name, opened, _ = after.lstrip(", ").partition("(")
    if opened and "(" not in first and canonical_tool(name):
        raise RuleError("it holds several rules. Give each as an item or an option of its own.")
    if tool == "Bash":
        CommandPattern(spec)
    elif tool in ACCESS:
        split_pattern(spec)
    elif tool == "WebFetch" and not spec.startswith("domain:"):
        raise RuleError("write WebFetch(domain:example.com).")
    elif tool in ("WebFetch", "Network"):
        HostPattern.parse(spec)
    elif tool not in ("Task", "ActivateSkill"):
        raise RuleError(f"{tool} takes no parentheses.")
    elif ":" in spec and tool == "Task":
        raise RuleError("write the agent's name: rules do not see this tool's other arguments.")
