"""The Executor's file methods. Each loads its implementation on first use, for a quick start."""

from __future__ import annotations

import builtins
import os
from abc import ABC, abstractmethod

from mantlet.rules.lite import TYPE_CHECKING

if TYPE_CHECKING:
    from mantlet.sandbox.gate import Gate
    from mantlet.sandbox.session import Session

    Path = str | os.PathLike[str]


class FileTools(ABC):
    """A refusal raises Denied. Any other failure raises FileToolError and changes no file."""

    _gate: Gate

    @abstractmethod
    def _session(self) -> Session: ...

    def read(self, path: Path, offset: int | None = None, limit: int | None = None) -> str:
        """The file's text, or `limit` lines of it from line `offset` on. The first line is 1."""
        from mantlet.sandbox.files.reading import read

        return read(self, os.fspath(path), offset, limit)

    def write(self, path: Path, text: str, append: bool = False) -> None:
        """Create, replace or extend a file, and create its folders."""
        from mantlet.sandbox.files.writing import write

        write(self, os.fspath(path), text, append)

    def edit(self, path: Path, old: str, new: str, replace_all: bool = False) -> int:
        """Replace the one occurrence of `old`, or all of them. Returns how many there were."""
        from mantlet.sandbox.files.writing import edit

        return edit(self, os.fspath(path), old, new, replace_all)

    def list(self, path: Path = ".", recursive: bool = False) -> builtins.list[str]:
        """What a folder holds, as sorted paths from the workspace. Folders end in a slash."""
        from mantlet.sandbox.files.search import listing

        return listing(self, os.fspath(path), recursive)

    def glob(self, pattern: str, path: Path = ".") -> builtins.list[str]:
        """The files that match `pattern` below `path`, as sorted paths from the workspace."""
        from mantlet.sandbox.files.search import glob

        return glob(self, pattern, os.fspath(path))

    def grep(self, regex: str, path: Path = ".", glob: str | None = None) -> builtins.list[str]:
        """Each matching line in or below `path`, as `path:line:text`."""
        from mantlet.sandbox.files.search import grep

        return grep(self, regex, os.fspath(path), glob)
