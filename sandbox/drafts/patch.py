"""A draft's changes as a patch in git's format."""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterator

from mantlet.policy.policy import Policy
from mantlet.sandbox.drafts.survey import Change, Trees, content, is_folder, naming
from mantlet.sandbox.files.diff import label, unified

MAX_BYTES = 64 << 20  # of a file whose lines are shown
_OBJECT = re.compile(
    r"(?:.*/)?\.git/(?:modules/(?:(?!refs/)[^/]+/)+)?objects/"
    r"(?:[0-9a-f]{2}(?:/[0-9a-f]{38,62})?|pack(?:/pack-[0-9a-f]+\.\w+)?)"
)


def patch(changes: list[Change], trees: Trees, policy: Policy | None) -> Iterator[str]:
    """What a patch cannot express comes first, on lines that start with `#`."""
    parents = {change.path.rpartition("/")[0] for change in changes}
    objects, files = Counter[str](), []
    for change in changes:
        path, old, new = change
        folder = is_folder(old) or is_folder(new)
        # Git never rewrites an object, so one that is modified is worth naming.
        if not (old and new) and _OBJECT.fullmatch(path):
            objects[change.kind] += not folder
        elif is_folder(old) and is_folder(new):
            yield f"# {label('', path)}/: mode {_mode(old)} becomes {_mode(new)}\n"
        elif (change.in_git or folder) and (path not in parents or (change.in_git and old and new)):
            yield f"# {label('', path)}{'/' * folder}: {change.kind}\n"
        if new and is_folder(new) and not is_folder(old) and new.st_mode & stat.S_IWOTH:
            yield f"# {label('', path)}/: anyone can write to it\n"
        if not change.in_git:
            files.append(Change(path, *(None if is_folder(side) else side for side in (old, new))))
    for kind, count in sorted((+objects).items()):
        yield f"# git objects: {count:,} {kind}\n"
    for path, old, new in files:
        hidden = policy and policy.path_filter("Read").rule_for(f"{policy.workspace}/{path}", False)
        # As in git, a file that becomes a symlink is a deletion and an addition.
        retyped = old and new and stat.S_IFMT(old.st_mode) != stat.S_IFMT(new.st_mode)
        for sides in [(old, None), (None, new)] if retyped else [(old, new)]:
            if any(sides):
                with naming(path):
                    yield _file(Change(path, *sides), trees, hidden.text if hidden else "")


def _file(change: Change, trees: Trees, hidden_by: str) -> str:
    path, old, new = change
    head = f"diff --git {label('a/', path)} {label('b/', path)}\n"
    if old is None or new is None:
        head += f"{'new' if new else 'deleted'} file mode {_mode(old or new)}\n"
    elif _mode(old) != _mode(new):
        head += f"old mode {_mode(old)}\nnew mode {_mode(new)}\n"
    sides = [side for side in (old, new) if side]
    if hidden_by:
        return f"{head}# The content is hidden by {hidden_by}\n"
    if any(side.st_size > MAX_BYTES for side in sides):
        return f"{head}# The content is over {MAX_BYTES >> 20} MB, and is not shown\n"
    if not all(stat.S_ISREG(side.st_mode) or stat.S_ISLNK(side.st_mode) for side in sides):
        return head
    try:
        before = content(trees.workspace, path) if old else None
        return head + unified(path, before, content(trees.upper, path) if new else None)
    except PermissionError:
        return f"{head}# The content cannot be read\n"


def _mode(status: os.stat_result | None) -> str:
    mode = status.st_mode if status else 0
    return "120000" if stat.S_ISLNK(mode) else f"{mode & ~0o7000:06o}"
