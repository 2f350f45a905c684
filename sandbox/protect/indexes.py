"""What each work tree's index says about hidden and guarded paths, and about dependency folders.

The answers are kept across runs until the index changes. A search of its bytes then saves most
calls of git.
"""

from __future__ import annotations

import os
import stat

from mantlet.policy.places import is_within
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.paths import link_chain
from mantlet.sandbox.protect import nofollow, stamps
from mantlet.sandbox.protect.git import Git, git_folder_of
from mantlet.sandbox.protect.targets import top_of

if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import TypedDict

    from mantlet.sandbox.protect.targets import Targets

    Tracked = dict[str, tuple[int, bytes]]  # the mode and blob of each file

    class Question(TypedDict):
        index: str
        tops: set[str]  # the paths at and below which the entries are wanted
        passed_over: set[str]  # the names of folders in which gitlinks are wanted

    class Answer(TypedDict):
        question: Question
        stamps: stamps.Stamps  # of the files that it was read from
        tracked: Tracked
        gitlinks: list[str]


_GITLINK = 0o160000
_MOST_SEARCHES, _MOST_ARGUMENTS = 32, 1000


class _GitFailedError(Exception):
    pass


class Indexes:
    def __init__(self, git: Git, state: str) -> None:
        self.tracked: Tracked = {}  # the files at and below hidden and guarded paths
        self.gitlinks: list[str] = []  # the passed-over repositories that `git status` would enter
        self._git, self._store = git, f"{state}/indexes"
        self._questions: dict[str, Question] = {}  # by work tree, as are the answers
        self._answers: dict[str, Answer] = stamps.load(self._store) or {}
        self._passed_over: set[str] = set()
        self._last_read: tuple[bytes, Answer] | None = None  # an index, and what git said of it
        self._changed = self._unsaved = False

    def ask(self, targets: Targets) -> None:
        """Say what `refresh` is to find out."""
        self._questions, self._passed_over, self._changed = {}, set(targets.passed_over), True
        for tree in targets.work_trees:
            if (folder := git_folder_of(tree)) in targets.git_folders:
                below = (path for path in targets.passed_over if is_within(path, tree))
                names = {".git/" if "/.git/" in path else os.path.basename(path) for path in below}
                index = f"{folder}/index"
                self._questions[tree] = {"index": index, "tops": set(), "passed_over": names}
        for path in (*targets.hidden, *targets.guarded):
            if (tree := targets.work_tree_of(path)) in self._questions:
                self._questions[tree]["tops"].add(path.removeprefix(f"{tree}/"))

    def doubt(self, since: int) -> None:
        """Have `refresh` read again each index that has been written since then."""
        for answer in self._answers.values():
            if stamps.any_since(answer["stamps"], since):
                _expire(answer)

    def refresh(self) -> None:
        """`tracked` stays the same object unless it may have changed."""
        for tree, question in self._questions.items():
            old = self._answers.get(tree)
            if old and old["question"] == question and not stamps.changed(old["stamps"]):
                continue
            self._answers[tree] = new = self._answer(tree, question)
            self._unsaved = True
            # The same entries may now stand for files with other line ends.
            if not old or old["tracked"] or new["tracked"] or old["gitlinks"] != new["gitlinks"]:
                self._changed = True
        if self._changed:
            self.tracked, self.gitlinks, self._changed = {}, [], False
            for answer in (self._answers[tree] for tree in self._questions):
                self.tracked.update(answer["tracked"])
                self.gitlinks += [p for p in answer["gitlinks"] if top_of(p, self._passed_over)]

    def save(self) -> None:
        if self._unsaved:
            wanted = self._answers.keys() & self._questions.keys()
            stamps.save(self._store, {tree: self._answers[tree] for tree in wanted})

    def _answer(self, tree: str, question: Question) -> Answer:
        index, tops = question["index"], question["tops"]
        taken = stamps.take([index])
        data = _spelled_out(nofollow.read(index))
        if data is None:
            taken |= stamps.take(_parts(index))
        elif self._last_read:
            last_data, last = self._last_read
            if data == last_data and question == last["question"]:
                return {**last, "stamps": taken}
        answer: Answer = {"question": question, "stamps": taken, "tracked": {}, "gitlinks": []}
        try:
            if _may_hold(data, [top + end for top in tops for end in "\0/"]):
                listed = self._list(tree, index, tops if len(tops) <= _MOST_ARGUMENTS else ())
                whole = {f"{tree}/{top}" for top in tops}
                answer["tracked"] = {path: listed[path] for path in listed if top_of(path, whole)}
            if _may_hold(data, question["passed_over"]):
                answer["gitlinks"] = list(self._list(tree, index, (), only=b"%o" % _GITLINK))
        except _GitFailedError:  # A command could mend the repository without touching the index.
            _expire(answer)
        else:
            self._last_read = (data, answer) if data else self._last_read
        return answer

    def _list(self, tree: str, index: str, paths: Collection[str], only: bytes = b"") -> Tracked:
        """The entries at and below `paths`, or all. `only` is a mode that they must have."""
        places = f"--git-dir={os.path.dirname(index)}", f"--work-tree={tree}"
        listing = self._git.run(tree, *places, "ls-files", "-sz", "--", *paths)
        if listing is None:
            raise _GitFailedError
        entries = {}
        for line in listing.split(b"\0"):
            if line and line.startswith(only):
                head, _, name = line.partition(b"\t")
                mode, blob, _ = head.split()
                entries[os.path.normpath(f"{tree}/{os.fsdecode(name)}")] = int(mode, 8), blob
        return entries


def _expire(answer: Answer) -> None:
    answer["stamps"][answer["question"]["index"]] = stamps.UNSURE


def _spelled_out(index: nofollow.Content | None) -> bytes | None:
    """The bytes of an index, if each path stands in them in full, followed by a NUL."""
    if index is None or stat.S_ISFIFO(index.mode):
        return b""
    data = index.data or b""
    # Version 4 abbreviates names. A split or a sparse index leaves some out.
    is_plain = data.startswith((b"DIRC\0\0\0\2", b"DIRC\0\0\0\3"))
    return data if is_plain and b"link\0" not in data and b"sdir\0" not in data else None


def _may_hold(data: bytes | None, parts: Collection[str]) -> bool:
    """False only if the index surely has no path with one of these parts."""
    if not parts or data == b"":
        return False
    if data is None or len(parts) > _MOST_SEARCHES:
        return True
    return any(os.fsencode(part) in data for part in parts)


def _parts(index: str) -> list[str]:
    """What git also reads of an index that is a symlink, or is split."""
    folder = os.path.dirname(index)
    names = os.listdir(folder) if os.access(folder, os.R_OK) else []
    files = [index, *(f"{folder}/{name}" for name in names if name.startswith("sharedindex."))]
    return [folder, *(step for file in files for step in link_chain(file))]
