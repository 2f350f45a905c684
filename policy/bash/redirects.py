"""Judges the files that redirects open."""

import re
from collections.abc import Iterator, Sequence

from mantlet.policy.bash.paths import Paths
from mantlet.policy.decision import Access, Part
from mantlet.policy.shell.nodes import Redirect

_ROLES: dict[Access, str] = {"Read": "read", "Edit": "output"}


class Redirects:
    """Those of one script, since a later one can open an earlier one's file again."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._opened: list[tuple[str, Access, str, Sequence[str]]] = []  # with their descriptors
        self._mixed = False  # descriptors were copied, so any may stand for any of those files

    def judge(self, redirect: Redirect, name: str, folders: Sequence[str]) -> Iterator[Part]:
        """`name` is what its target expands to."""
        operator, descriptor = redirect.operator, redirect.descriptor
        self._mixed |= descriptor[0] == "{" or name.startswith(("/dev/fd/", "/dev/stdin"))
        if operator[-1] == "&":
            self._mixed |= not {descriptor, name} <= {"1", "2", "-"}
            if re.fullmatch(r"[0-9]+-?|-", name):
                return
        if operator[0] == "<":
            yield from self._open(descriptor, "Read", "./-" if name == "-" else name, folders)
        if ">" in operator:
            yield from self._open(descriptor, "Edit", name, folders)

    def reopened(self) -> Iterator[Part]:
        """`1<file >/dev/stdout` writes to a file that was opened only for reading."""
        for wanted, number in sorted(self._paths.reopened):
            self._paths.tally.skim(len(self._opened))
            for descriptor, access, name, folders in self._opened:
                if access != wanted and (self._mixed or descriptor == number):
                    yield from self._paths.judge(_ROLES[wanted], name, folders)

    def _open(
        self, descriptor: str, access: Access, name: str, folders: Sequence[str]
    ) -> list[Part]:
        self._opened.append((descriptor, access, name, folders))
        return self._paths.judge(_ROLES[access], name, folders)
