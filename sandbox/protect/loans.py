"""Which covers are lifted for a command line that has git check out files.

Git cannot replace a file under a mount, and a merge or a rebase that meets one stops half way. So
for such a line alone, the sweep stands in for the mounts on tracked paths under shipped rules.
"""

from __future__ import annotations

from itertools import islice

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.protect import nofollow
from mantlet.sandbox.protect.git import before_crlf, object_names
from mantlet.sandbox.protect.targets import top_of

if TYPE_CHECKING:
    from mantlet.policy.decision import Command
    from mantlet.sandbox.protect.lookout import Lookout

_CHECKOUTS = frozenset((
    "am", "bisect", "checkout", "cherry-pick", "merge", "pull", "rebase", "reset", "restore",
    "revert", "sparse-checkout", "stash", "submodule", "switch", "worktree",
))  # fmt: skip
# Git may still run hooks, aliases and filters, so the sweep must hold against any code.
_COMPANY = frozenset(("git", "cat", "cd", "echo", "grep", "head", "ls", "pwd", "tail", "true"))
_MOST_FILES = 1000


def is_checkout(commands: list[Command]) -> bool:
    if any(command.program not in _COMPANY for command in commands):
        return False
    return any(c.program == "git" and not _CHECKOUTS.isdisjoint(c.argv) for c in commands)


def lend(lookout: Lookout) -> set[str]:
    """Prepare the sweep for a checkout. Returns the paths to uncover."""
    targets, holdings, tracked = lookout.targets, lookout.holdings, lookout.indexes.tracked
    lent = set()
    for top in {top_of(path, targets.guarded) for path in tracked} & holdings.held.keys():
        rule = targets.guarded[top]
        # A Read rule guards a symlink to a secret, which must stay as it is.
        by_edit_rule = rule is not None and rule.tool == "Edit" and top not in lookout.also
        if by_edit_rule and _is_shipped(top, lookout) and holdings.lend(top, targets):
            lent.add(top)
    # A hidden file that holds just what its mask shows has nothing to give away, or to lose.
    for path in targets.hidden.keys() & tracked.keys():
        if targets.hidden[path] and _is_shipped(path, lookout) and is_as_tracked(path, lookout):
            lent.add(path)
    return lent


def is_as_tracked(path: str, lookout: Lookout) -> bool:
    """Whether `path` holds what the index says, line ends aside, or is in neither place."""
    entry, content = lookout.indexes.tracked.get(path), nofollow.read(path)
    if entry is None or content is None:
        return entry is None and content is None
    _, blob = entry
    forms = () if content.data is None else {content.data, before_crlf(content.data)}
    return any(blob in object_names(b"blob", form) for form in forms)


def _is_shipped(top: str, lookout: Lookout) -> bool:
    """A rule of the user's means what it says, and an older `.mantlet` could be a laxer one."""
    paths = [path for path, _ in islice(nofollow.walk(top), _MOST_FILES + 1)]
    if len(paths) > _MOST_FILES:
        return False
    rules = [lookout.targets.guarded.get(top), lookout.targets.hidden.get(top)]
    for path in paths:
        rules += [*lookout.read.rules_for(path, False), *lookout.edit.rules_for(path, False)]
    return all(rule.shipped and rule.spec != ".mantlet" for rule in rules if rule)
