"""What each work tree's index says about hidden and guarded paths, and about dependency folders.

The answers are kept across runs until the index changes. A search of its bytes then saves most
calls of git.
"""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING

from mantlet.policy.places import is_within
from mantlet.rules.paths import link_chain
from mantlet.sandbox.protect import nofollow, stamps
from mantlet.sandbox.protect.git import Git, git_folder_of
from mantlet.sandbox.protect.targets import top_of

if TYPE_CHECKING:
    from collections.abc import Collection

    from mantlet.sandbox.protect.targets import Targets

    Entry = tuple[int, bytes]  # a mode, and an object's name
    # The index file, the paths whose entries are wanted, and the names of passed-over folders.
    Question = tuple[str, set[str], set[str]]
    # The question, for which files it was answered, those entries, and the gitlinks.
    Answer = tuple[Question, stamps.Stamps, dict[str, Entry], list[str]]

_GITLINK = 0o160000
_MOST_SEARCHES, _MOST_ARGUMENTS = 32, 1000


class Indexes:
    def __init__(self, git: Git, state: str) -> None:
        self.tracked: dict[str, Entry] = {}  # the files at and below hidden and guarded paths
        self.gitlinks: list[str] = []  # the passed-over repositories that `git status` would enter
        self._git, self._store = git, f"{state}/indexes"
        self._answers: dict[str, Answer] = stamps.load(self._store) or {}
        self._questions: dict[str, Question] = {}
        self._passed_over: tuple[str, ...] = ()
        self._last: tuple[object, tuple[dict[str, Entry], list[str]]] | None = None
        self._asked = self._unsaved = False

    def ask(self, targets: Targets) -> None:
        """Say what `refresh` is to find out."""
        passed_over = targets.passed_over
        self._passed_over, self._asked = tuple(f"{folder}/" for folder in passed_over), True
        self._questions = {}
        for tree in targets.work_trees:
            if (folder := git_folder_of(tree)) in targets.git_folders:
                below = (path for path in passed_over if is_within(path, tree))
                names = {".git/" if "/.git/" in path else os.path.basename(path) for path in below}
                self._questions[tree] = f"{folder}/index", set(), names
        for path in (*targets.hidden, *targets.guarded):
            if (tree := targets.work_tree_of(path)) in self._questions:
                self._questions[tree][1].add(path[len(tree) + 1 :])

    def refresh(self) -> None:
        """`tracked` stays the same object unless it may have changed."""
        changed, self._asked = self._asked, False
        for tree, question in self._questions.items():
            old = self._answers.get(tree)
            if not old or old[0] != question or stamps.changed(old[1]):
                self._answers[tree] = new = self._answer(tree, question)
                self._unsaved = True
                changed |= not old or old[2:] != new[2:]
        if changed:
            answers = [self._answers[tree] for tree in self._questions]
            self.tracked = {path: entry for a in answers for path, entry in a[2].items()}
            links = (path for answer in answers for path in answer[3])
            self.gitlinks = [path for path in links if f"{path}/".startswith(self._passed_over)]

    def save(self) -> None:
        if self._unsaved:
            wanted = self._answers.keys() & self._questions.keys()
            stamps.save(self._store, {tree: self._answers[tree] for tree in wanted})

    def _answer(self, tree: str, question: Question) -> Answer:
        index, tops, folders = question
        taken = stamps.take([index])
        data = _spelled_out(nofollow.read(index))
        if data is None:
            taken |= stamps.take(_parts(index))
        elif self._last and self._last[0] == (question, data):  # Only its stamp was too young.
            return question, taken, *self._last[1]
        tracked, gitlinks = {}, []
        try:
            if _may_hold(data, [top + end for top in tops for end in "\0/"]):
                listed = self._list(tree, index, tops if len(tops) <= _MOST_ARGUMENTS else ())
                whole = {f"{tree}/{top}" for top in tops}
                tracked = {path: entry for path, entry in listed if top_of(path, whole)}
            if _may_hold(data, folders):
                gitlinks = [path for path, _ in self._list(tree, index, (), b"%o" % _GITLINK)]
            self._last = (question, data), (tracked, gitlinks)
        except ValueError:  # A command could mend the repository without touching the index.
            taken[index] = (0, 0)
        return question, taken, tracked, gitlinks

    def _list(
        self, tree: str, index: str, paths: Collection[str], kind: bytes = b""
    ) -> list[tuple[str, Entry]]:
        places = f"--git-dir={os.path.dirname(index)}", f"--work-tree={tree}"
        listing = self._git.run(tree, *places, "ls-files", "-sz", "--", *paths)
        if listing is None:
            raise ValueError
        lines = (line for line in listing.split(b"\0")[:-1] if line.startswith(kind))
        return [
            (os.path.normpath(f"{tree}/{os.fsdecode(name)}"), (int(head[:6], 8), head.split()[1]))
            for head, _, name in (line.partition(b"\t") for line in lines)
        ]


def _spelled_out(index: nofollow.Content | None) -> bytes | None:
    """The bytes of an index, if each path stands in them in full, followed by a NUL."""
    if index is None or stat.S_ISFIFO(index.mode):
        return b""
    data = index.data or b""
    # Version 4 abbreviates names. A split or a sparse index leaves some out.
    is_plain = data[:8] in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3")
    return data if is_plain and b"link\0" not in data and b"sdir\0" not in data else None


def _may_hold(data: bytes | None, parts: Collection[str]) -> bool:
    if data is None or len(parts) > _MOST_SEARCHES:
        return bool(parts) and data != b""
    return any(os.fsencode(part) in data for part in parts)


def _parts(index: str) -> list[str]:
    """What git also reads of an index that is a symlink, or is split."""
    folder = os.path.dirname(index)
    names = os.listdir(folder) if os.access(folder, os.R_OK) else []
    files = [index, *(f"{folder}/{name}" for name in names if name.startswith("sharedindex."))]
    return [folder, *(step for file in files for step in link_chain(file))]
