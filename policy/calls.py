"""Judges a call of any tool but Bash, whose scripts `policy.bash` takes apart."""

import os
from collections.abc import Iterable

from mantlet.policy.decision import Access, Basis, Effect, Part
from mantlet.policy.places import is_gits, is_within
from mantlet.policy.rulebook import Terms
from mantlet.rules.errors import RuleError
from mantlet.rules.paths import MAX_PATH, escape, real_path
from mantlet.rules.rule import Rule, Verdict
from mantlet.rules.tools import ACCESS


def refused(text: str, basis: Basis, note: str) -> Part:
    """A denial that no rule or mode lifts."""
    return Part("call", text, Verdict.DENY, basis, "other", note)


def judge_call(terms: Terms, tool: str, subject: str, cwd: str) -> Part:
    if tool in ACCESS:
        return _judge_named_path(terms, tool, subject, cwd)
    if tool in ("WebFetch", "Network"):
        return _judge_host(terms, tool, subject)
    if tool.startswith("mcp__"):
        name = tool.removeprefix("mcp__")
        # Written as a rule, a name with a wildcard or with no tool would cover more than this call.
        exact = all(c.isalnum() or c in "_-./" for c in name) and "__" in name.rstrip("_")
        grant = tool if exact else None
        return _settle(terms, terms.book.for_name("mcp", name), "remote", tool, grant)
    effect: Effect = "edit" if tool == "MemorySave" else "read"
    return _settle(terms, terms.book.for_name(tool, subject), effect, tool, tool)


def _judge_host(terms: Terms, tool: str, subject: str) -> Part:
    from mantlet.rules.hosts import Endpoint

    try:
        endpoint = Endpoint.of_url(subject) if tool == "WebFetch" else Endpoint.parse(subject)
    except RuleError as error:
        return refused(subject, "invalid", str(error).removesuffix("."))
    name = endpoint.name
    grant = f"WebFetch(domain:{name})" if tool == "WebFetch" else f"Network({name})"
    return _settle(terms, terms.book.for_host(tool, endpoint), "remote", name, grant)


def _judge_named_path(terms: Terms, tool: str, path: str, cwd: str) -> Part:
    if "\0" in path or len(path) > MAX_PATH:
        return refused(path, "invalid", "it is too long or holds a NUL")
    named = os.path.join(cwd, os.path.expanduser(path) if path[:2] in ("~", "~/") else path)
    link = "/" + os.path.normpath(named).lstrip("/")
    try:
        # The kernel follows a symlink before it goes up a `..`; other agents' tools go up first.
        targets = [os.path.realpath(way) for way in dict.fromkeys((named, link))]
    except (ValueError, OSError, RecursionError):
        return refused(path, "invalid", "it cannot be resolved")
    parts = [judge_path(terms, tool, link, end, os.path.isdir(end)) for end in targets]
    # No rule can say this, since an `Edit` denial would hold for git itself too.
    if ACCESS[tool] == "Edit":
        limit = refused(parts[0].text, "git", "lies in a git folder")
        limit = limit._replace(access="Edit", link=link)
        parts += [limit._replace(target=end) for end in targets if is_gits(end, terms.workspace)]
    return max(parts, key=lambda part: part.verdict)


def judge_path(terms: Terms, tool: str, link: str, target: str, is_dir: bool) -> Part:
    book, workspace = terms.book, terms.workspace
    access: Access = "Edit" if ACCESS[tool] == "Edit" else "Read"
    if not is_within(target, workspace):
        note = "is outside the workspace" if link == target else "leads outside the workspace"
        part = refused(shown_path(link, workspace), "boundary", note)
        return part._replace(access=access, link=link, target=target)
    if not is_within(link, workspace):
        link = _reenter(link, workspace)
    text = shown_path(link, workspace)
    rules = book.for_path(access, link, target, is_dir)
    if access == "Edit":
        # An edit would show what it replaces, or destroy what it cannot see.
        hidden = book.for_path("Read", link, target, is_dir)
        rules += [rule for rule in hidden if rule.verdict == Verdict.DENY]
    elif tool != access:
        rules += book.of(tool)  # `Grep` alone names just that tool
    # A rule for a folder, or for one end of a link, would allow more or less than this call.
    grant = f"{access}(./{escape(text)})" if link == target and not is_dir else None
    part = _settle(terms, rules, "edit" if access == "Edit" else "read", text, grant)
    return part._replace(access=access, link=link, target=target)


def shown_path(path: str, workspace: str) -> str:
    return (path[len(workspace) + 1 :] or ".") if is_within(path, workspace) else path


def _reenter(link: str, workspace: str) -> str:
    """The name inside the workspace of a path that reaches it through a symlink above it."""
    names = link.split("/")
    for count in range(2, len(names)):
        if real_path("/".join(names[:count])) == workspace:
            return "/".join([workspace, *names[count:]])
    return link


def _settle(
    terms: Terms, rules: Iterable[Rule], effect: Effect, text: str, grant: str | None
) -> Part:
    part = terms.settle("call", text, effect, [*rules, *terms.book.of("*")])
    # An allow rule would help only where the mode refused.
    return part._replace(grant=grant) if part.verdict != Verdict.ALLOW and not part.rule else part
