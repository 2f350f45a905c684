"""Judges a call of any tool but Bash, whose scripts `policy.bash` takes apart."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mantlet.policy.places import is_within
from mantlet.policy.rulebook import Rulebook
from mantlet.rules.errors import RuleError
from mantlet.rules.hosts import Endpoint
from mantlet.rules.paths import escape
from mantlet.rules.rule import Rule, Verdict
from mantlet.rules.tools import ACCESS

MAX_PATH = 4096


class Call(NamedTuple):
    """The verdict on a call, in the terms of a script's `Part`."""

    text: str
    verdict: Verdict
    basis: str  # "rule", "mode", or a limit that no rule lifts: "boundary", "invalid", "narrowed"
    effect: str = "other"
    note: str = ""
    rule: Rule | None = None
    lost: tuple[Rule, ...] = ()
    grant: str | None = None
    link: str = ""
    target: str = ""


Unmatched = Mapping[str, Verdict]


def judge_call(book: Rulebook, unmatched: Unmatched, tool: str, subject: str, cwd: str) -> Call:
    if tool in ACCESS:
        return _judge_named_path(book, unmatched, tool, subject, cwd)
    if tool in ("WebFetch", "Network"):
        try:
            endpoint = Endpoint.of_url(subject) if tool == "WebFetch" else Endpoint.parse(subject)
        except RuleError as error:
            return Call(subject, Verdict.DENY, "invalid", note=str(error).removesuffix("."))
        grant = f"{tool}({'domain:' * (tool == 'WebFetch')}{endpoint.name})"
        rules = book.for_host(tool, endpoint)
        return _weigh(book, unmatched, rules, "remote", endpoint.name, grant)
    if tool.startswith("mcp__"):
        rules = book.for_name("mcp", tool.removeprefix("mcp__"))
        plain = all(c.isalnum() or c in "_-./" for c in tool) and "__" in tool[5:].rstrip("_")
        return _weigh(book, unmatched, rules, "remote", tool, tool if plain else None)
    effect = "edit" if tool == "MemorySave" else "read"
    return _weigh(book, unmatched, book.for_name(tool, subject), effect, tool, tool)


def _judge_named_path(book: Rulebook, unmatched: Unmatched, tool: str, path: str, cwd: str) -> Call:
    if "\0" in path or len(path) > MAX_PATH:
        return Call(path, Verdict.DENY, "invalid", note="it is too long or holds a NUL")
    named = os.path.join(cwd, os.path.expanduser(path) if path[:2] in ("~", "~/") else path)
    link = "/" + os.path.normpath(named).lstrip("/")
    try:
        # The kernel follows a symlink before it goes up a `..`; other agents' tools go up first.
        targets = [os.path.realpath(way) for way in dict.fromkeys((named, link))]
    except (ValueError, OSError, RecursionError):
        return Call(path, Verdict.DENY, "invalid", note="it cannot be resolved")
    calls = [judge_path(book, unmatched, tool, link, end, os.path.isdir(end)) for end in targets]
    return max(calls, key=lambda call: call.verdict)


def judge_path(
    book: Rulebook, unmatched: Unmatched, tool: str, link: str, target: str, is_dir: bool
) -> Call:
    workspace, access = book.workspace, ACCESS[tool]
    if not is_within(link, workspace) and is_within(target, workspace):
        link = _reenter(link, workspace)
    text = shown_path(link, workspace)
    if not is_within(target, workspace):
        note = "is outside the workspace" if link == target else "leads outside the workspace"
        return Call(text, Verdict.DENY, "boundary", note=note, link=link, target=target)
    rules = book.for_path(access, link, target, is_dir)
    if access == "Edit":
        # An edit would show what it replaces, or destroy what it cannot see.
        hidden = book.for_path("Read", link, target, is_dir)
        rules = rules + [rule for rule in hidden if rule.verdict == Verdict.DENY]
    elif tool != access:
        rules = [*rules, *book.of(tool)]
    # A rule for a folder, or for one end of a link, would allow more or less than this call.
    grant = f"{access}(./{escape(text)})" if link == target and not is_dir else None
    return _weigh(book, unmatched, rules, access.lower(), text, grant, link, target)


def shown_path(path: str, workspace: str) -> str:
    return (path[len(workspace) + 1 :] or ".") if is_within(path, workspace) else path


def _reenter(link: str, workspace: str) -> str:
    """The name inside the workspace of a path that reaches it through a symlink above it."""
    names = link.split("/")
    for count in range(2, len(names)):
        if os.path.realpath("/".join(names[:count])) == workspace:
            return "/".join([workspace, *names[count:]])
    return link


def _weigh(
    book: Rulebook,
    unmatched: Unmatched,
    matched: Iterable[Rule],
    effect: str,
    text: str,
    grant: str | None,
    link: str = "",
    target: str = "",
) -> Call:
    """The strictest rule wins. The mode decides where none matches, and no rule lifts its deny."""
    rules = sorted([*matched, *book.of("*")], key=lambda rule: rule.verdict, reverse=True)
    fallback = unmatched[effect]
    if rules and (fallback != Verdict.DENY or rules[0].verdict == Verdict.DENY):
        rule, lost = rules[0], tuple(rules[1:])
        return Call(text, rule.verdict, "rule", effect, "", rule, lost, None, link, target)
    return Call(text, fallback, "mode", effect, "", None, tuple(rules), grant, link, target)
