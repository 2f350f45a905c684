"""`mantlet policy import`: other agents' rules, as mantlet config."""

import ast
import json
import math
import os
import shlex
from collections.abc import Iterator
from itertools import product
from typing import Any

import click

from mantlet.cli.options import Failure, reported
from mantlet.cli.policy.bash_rules import rule_matches
from mantlet.cli.policy.output import toml_list, toml_string
from mantlet.policy.config.files import decode, read_config
from mantlet.policy.modes import Mode
from mantlet.policy.places import home
from mantlet.policy.text import visible
from mantlet.rules.bash.pattern import spell
from mantlet.rules.errors import RuleError
from mantlet.rules.rule import Rule, Verdict
from mantlet.rules.syntax import parse_rule

_MAX_ALTERNATIVES = 1000
_CODEX_DECISIONS = {
    "allow": Verdict.ALLOW,
    "prompt": Verdict.ASK,
    "ask": Verdict.ASK,
    "forbidden": Verdict.DENY,
    "deny": Verdict.DENY,
}
# Lists in Claude Code's settings that become rules: the verdict, and the form of each.
_CLAUDE_RULES = {
    "permissions.allow": (Verdict.ALLOW, "{}"),
    "permissions.ask": (Verdict.ASK, "{}"),
    "permissions.deny": (Verdict.DENY, "{}"),
    "sandbox.network.allowedDomains": (Verdict.ALLOW, "Network({})"),
    "sandbox.network.deniedDomains": (Verdict.DENY, "Network({})"),
    "sandbox.filesystem.denyRead": (Verdict.DENY, "Read({})"),
    "sandbox.filesystem.denyWrite": (Verdict.DENY, "Edit({})"),
}
_CLAUDE_PATHS = {"sandbox.filesystem.allowRead": "read", "sandbox.filesystem.allowWrite": "write"}


class Imported:
    def __init__(self) -> None:
        self.mode = ""
        self.lists: dict[str, dict[str, list[str]]] = {"permissions": {}}  # by section, then key
        self.tables: list[str] = []
        self.left_out: list[str] = []

    def add(self, section: str, key: str, item: str) -> None:
        self.lists.setdefault(section, {}).setdefault(key, []).append(item)

    def parsed(self, verdict: Verdict, text: str) -> Rule | None:
        try:
            return parse_rule(verdict, text, "")
        except RuleError as error:
            self.left_out.append(f"{verdict} {text}: {error.__cause__}")
            return None

    def add_rule(self, verdict: Verdict, text: str) -> None:
        rule = self.parsed(verdict, text)
        if rule and rule.tool == "Network" and verdict == Verdict.ALLOW:
            self.add("network", "allow", rule.spec or "*")
        elif rule:
            self.add("permissions", verdict, rule.text)

    def lines(self) -> Iterator[str]:
        for section, keys in self.lists.items():
            yield f"[{section}]"
            if section == "permissions" and self.mode:
                yield f"mode = {toml_string(self.mode)}"
            yield from (f"{key} = {toml_list(items)}" for key, items in keys.items())
            yield ""
        yield from self.tables
        yield from (f"# No equivalent: {visible(line, '')}" for line in self.left_out)


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
def command(file: str) -> None:
    """Print Claude Code's settings.json, or Codex's .rules, as mantlet config.

    What has no equivalent is listed in comments, and on standard error.
    """
    with reported():
        text = decode(file, read_config(file, file) or b"")
    imported = Imported()
    try:
        if file.lower().endswith(".json") or text.lstrip().startswith("{"):
            is_users = os.path.realpath(os.path.dirname(file)) == os.path.join(home(), ".claude")
            _import_claude(json.loads(text), imported, is_users)
        else:
            _import_codex(ast.parse(text), imported)
    except (json.JSONDecodeError, SyntaxError) as error:
        kind = "Codex's rules" if isinstance(error, SyntaxError) else "JSON"
        raise Failure(
            f"{file}:{error.lineno or 1}: cannot read it as {kind}: {error.msg}."
        ) from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise Failure(f"{file}: cannot read it: {error}") from error
    click.echo("\n".join(imported.lines()).rstrip())
    for line in imported.left_out:
        click.echo(f"No equivalent: {visible(line, '')}", err=True)


def _flattened(table: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(table, dict):
        raise ValueError(f"{prefix.rstrip('.') or 'the settings'} should be an object.")
    for name, value in table.items():
        if any(key.startswith(f"{prefix}{name}.") for key in _CLAUDE_RULES):
            yield from _flattened(value, f"{prefix}{name}.")
        elif name != "$schema" and value not in (None, [], {}):
            yield prefix + name, value


def _import_claude(settings: object, imported: Imported, is_users: bool) -> None:
    for key, value in _flattened(settings):
        if key == "permissions.defaultMode" and value in list(Mode):
            imported.mode = value
        elif key not in _CLAUDE_RULES and key not in _CLAUDE_PATHS:
            # Other settings can hold keys, so only their names are shown.
            harmless = key.startswith(("permissions.", "sandbox."))
            shown = f"{key} = {json.dumps(value)}" if harmless else key
            imported.left_out.append(f"the setting {shown}")
        elif not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise ValueError(f"{key} should be a list of strings.")
        elif key in _CLAUDE_PATHS:
            for path in value:
                imported.add("sandbox", _CLAUDE_PATHS[key], path.replace("//", "/"))
        else:
            verdict, form = _CLAUDE_RULES[key]
            for item in value:
                imported.add_rule(verdict, form.format(_claude_item(key, item, is_users)))


def _claude_item(key: str, item: str, is_users: bool) -> str:
    """Respell paths that start with one slash, which in mantlet would start at the workspace."""
    if key.startswith("sandbox.filesystem.") and item.startswith("/"):
        return "//" + item.lstrip("/")
    tool, _, spec = item.partition("(")
    if is_users and tool in ("Read", "Edit", "Write") and spec[:1] == "/" and spec[:2] != "//":
        return f"{tool}(~/.claude{spec}"
    return item


def _import_codex(module: ast.Module, imported: Imported) -> None:
    """Codex's rules are Starlark. Calls with literal arguments are read; nothing is evaluated."""
    for statement in module.body:
        try:
            match statement:
                case ast.Expr(
                    ast.Call(ast.Name("prefix_rule" | "network_rule" as name), [], given)
                ):
                    fields = {word.arg or "": ast.literal_eval(word.value) for word in given}
                    verdict = _CODEX_DECISIONS[fields.get("decision", "allow")]
                    if name == "prefix_rule":
                        _add_prefix_rule(imported, verdict, fields)
                    else:
                        imported.add_rule(verdict, f"Network({fields['host']})")
                case _:
                    raise ValueError
        except (ValueError, KeyError, TypeError):
            imported.left_out.append(f"line {statement.lineno}: {ast.unparse(statement)[:200]}")


def _add_prefix_rule(imported: Imported, verdict: Verdict, fields: dict[str, Any]) -> None:
    choices = [[word] if isinstance(word, str) else word for word in fields["pattern"]]
    fits = isinstance(fields["pattern"], list) and choices
    if not fits or not 0 < math.prod(map(len, choices)) <= _MAX_ALTERNATIVES:
        raise ValueError
    texts = [f"Bash({spell(words)}:*)" for words in product(*choices)]
    rules = [rule for text in texts if (rule := imported.parsed(verdict, text))]
    if not rules:
        return
    lines = ["[[rule]]", f"{verdict} = {toml_list([rule.text for rule in rules])}"]
    if reason := fields.get("justification"):
        lines.append(f"reason = {toml_string(str(reason))}")
    for key in "match", "not_match":
        kept = []
        for example in fields.get(key, ()):
            script = example if isinstance(example, str) else shlex.join(example)
            if any(rule_matches(rule, script) for rule in rules) == (key == "match"):
                kept.append(script)
            else:
                width = "narrowly" if key == "match" else "widely"
                imported.left_out.append(f"{key} `{script}`: {texts[0]} matches more {width} here")
        if kept:
            lines.append(f"{key} = {toml_list(kept)}")
    imported.tables.append("\n".join(lines) + "\n")
