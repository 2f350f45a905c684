"""Follows lists, pipelines, branches and loops: where the shell may be, and what is sure to run."""

from mantlet.policy.shell.nodes import Group, Node
from mantlet.rules.lite import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from mantlet.policy.bash.walk import Walk

Folders: TypeAlias = tuple[str, ...]  # where the shell may be
After: TypeAlias = tuple[Folders, Folders]  # the same, if a command passed and if it failed
MAX_FOLDERS = 8


def follow(walk: "Walk", group: Group, folders: Folders) -> After:
    match group.kind:
        case "list":
            return _sequence(walk, group.children, folders)
        case "chain":
            return _chain(walk, group, folders)
        case "not":
            passed, failed = _sequence(walk, group.children, folders)
            return failed or passed, passed
        case "subshell":
            _sequence(walk, group.children, folders)
            if group.children and walk.listed:
                walk.values.listings[group] = walk.listed
                walk.dashed |= walk.listed in ("names", "paths")
        case "pipeline":
            piped = walk.piped
            for child in group.children:
                perhaps(walk, child, folders)
                walk.piped = True
            walk.piped = piped
        case "function":
            walk.declared[group.labels[0]] = group.children[0], folders
            walk.deferred = True
            folders = _alternatives(walk, group, folders)
        case "branches" | "loop":
            folders = _alternatives(walk, group, folders)
    return folders, folders


def perhaps(walk: "Walk", node: Node, folders: Folders) -> After:
    """Judge code whose variables and functions may not exist after it."""
    mark = walk.values.mark()
    after = walk.node(node, folders)
    walk.values.forget(mark)
    return after


def either(walk: "Walk", some: Folders, others: Folders) -> Folders:
    """Where the shell may be, if it took one of two ways."""
    if some == others or not others:
        return some
    folders = tuple(dict.fromkeys(some + others))
    if len(folders) > MAX_FOLDERS:
        walk.opaque("cd", "leaves too many folders to follow", "variable")
    return folders[-MAX_FOLDERS:]


def _sequence(walk: "Walk", nodes: list[Node], folders: Folders) -> After:
    after = folders, folders
    for node in nodes:
        after = walk.node(node, either(walk, *after))
        if isinstance(node, Group) and node.kind == "function":
            walk.values.define_function(node.labels[0])
        if len(nodes) > 1:
            walk.listed = ""
    return after


def _chain(walk: "Walk", group: Group, folders: Folders) -> After:
    passed, failed = walk.node(group.children[0], folders)
    mark = walk.values.mark()
    for operator, child in zip(group.labels, group.children[1:], strict=True):
        walk.listed = ""
        if operator == "&&":
            passed, stopped = walk.node(child, passed or folders)
            failed = either(walk, failed, stopped)
        else:
            walk.values.forget(mark)
            rescued, failed = perhaps(walk, child, failed or folders)
            passed = either(walk, passed, rescued)
    walk.values.forget(mark)
    walk.listed = ""
    return passed, failed


def _alternatives(walk: "Walk", group: Group, folders: Folders) -> Folders:
    """Any child may run or not; in a loop or a function, any number of times."""
    values, repeats = walk.values, group.kind != "branches"
    outer = values.repeating
    values.repeating = outer or repeats
    reached = last = folders
    for child in group.children:
        last = either(walk, *perhaps(walk, child, last if group.kind == "loop" else reached))
        reached = either(walk, reached, last)
    values.repeating = outer
    if not (values.repeating or walk.deferred):
        values.watched.clear()  # nothing that read them can run again
    if repeats and set(last) != set(folders):
        walk.opaque("cd", "is repeated or put off, so later paths are unknown", "variable")
    walk.listed = ""
    return reached
