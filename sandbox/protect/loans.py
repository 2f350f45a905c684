"""Which covers are lifted for a command line that has git check out files.

Git cannot replace a file under a mount, and a merge or a rebase that meets one stops half way. So
for such a line alone, the sweep stands in for the mounts on tracked paths under shipped rules.
"""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

from mantlet.sandbox.protect import nofollow
from mantlet.sandbox.protect.history import blob_ids
from mantlet.sandbox.protect.targets import top_of

if TYPE_CHECKING:
    from mantlet.policy.decision import Command
    from mantlet.sandbox.protect.lookout import Lookout

_CHECKOUTS = frozenset((
    "am", "bisect", "checkout", "cherry-pick", "merge", "pull", "rebase", "reset", "restore",
    "revert", "sparse-checkout", "stash", "switch", "worktree",
))  # fmt: skip
# These end soon. Git may still run the repository's hooks, whose changes the sweep undoes.
_COMPANY = frozenset(("git", "cat", "cd", "echo", "grep", "head", "ls", "pwd", "tail", "true"))
_MOST_FILES = 1000


def is_checkout(commands: list[Command]) -> bool:
    return all(command.program in _COMPANY for command in commands) and any(
        command.program == "git" and not _CHECKOUTS.isdisjoint(command.argv) for command in commands
    )


def lendable(lookout: Lookout) -> tuple[list[str], list[str]]:
    """The guarded paths to lend, and the hidden files that hold just what their masks show."""
    targets, tracked = lookout.targets, lookout.indexes.tracked
    held = lookout.holdings.held.keys() - lookout.also
    guarded = [
        top
        for top in {top_of(path, targets.guarded) for path in tracked} & held
        if (rule := targets.guarded[top]) and rule.tool == "Edit" and _is_shipped(top, lookout)
    ]
    hidden = [
        path
        for path in targets.hidden.keys() & tracked.keys()
        if targets.hidden[path] and _is_shipped(path, lookout) and is_as_tracked(path, lookout)
    ]
    return guarded, hidden


def is_as_tracked(path: str, lookout: Lookout) -> bool:
    """Whether `path` holds what the index says, or is in neither place."""
    entry, content = lookout.indexes.tracked.get(path), nofollow.read(path)
    return entry[1] in blob_ids(content) if entry else content is None


def _is_shipped(top: str, lookout: Lookout) -> bool:
    """A rule of the user's means what it says, and an older `.mantlet` could be a laxer one."""
    paths = [path for path, _ in islice(nofollow.walk(top), _MOST_FILES + 1)]
    rules = [lookout.targets.guarded.get(top), lookout.targets.hidden.get(top)]
    rules += [r for f in (lookout.read, lookout.edit) for p in paths for r in f.rules_for(p, False)]
    return len(paths) <= _MOST_FILES and all(r.shipped and r.spec != ".mantlet" for r in rules if r)
