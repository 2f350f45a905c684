"""One call of a file tool: the path that it means, the verdict on it, and its errors."""

import os
import stat
from collections.abc import Callable

from mantlet.policy.decision import Decision
from mantlet.policy.places import is_gits, is_within
from mantlet.policy.text import visible
from mantlet.rules.rule import Verdict
from mantlet.sandbox.errors import FileToolError
from mantlet.sandbox.files.beneath import FOLDER, File, inside, resolve
from mantlet.sandbox.files.tools import FileTools
from mantlet.sandbox.gate import overruled
from mantlet.sandbox.start.rundir import INSIDE


class Request:
    """A context manager that turns the system's errors into ones that name the call."""

    def __init__(self, tools: FileTools, tool: str, path: str) -> None:
        self.tool, self.named, self.session = tool, path, tools._session()
        self._gate, self.policy = tools._gate, tools._gate.policy

    def __enter__(self) -> "Request":
        workspace, path = self.policy.workspace, self.named
        self.root = self.session.open_root()
        try:
            path = os.path.expanduser(path) if path[:2] in ("~", "~/") else path
            self.target = resolve(self.root, workspace, path)
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        self.link = os.path.normpath(os.path.join(workspace, path))
        # A symlink to a private copy, without tokens, is mounted over git's config.
        self._copy = None
        if self.link in self.session.guard.targets.configs:
            self._copy = inside(f"{INSIDE}/git", self.target)
            self.target = self.link if self._copy else self.target
        self._path = inside(workspace, self.target)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        os.close(self.root)
        if isinstance(error, OSError):
            raise self.failure(error.strerror or str(error)) from error
        if isinstance(error, ValueError):  # a NUL in the path, or text that has no encoding
            raise self.failure(str(error)) from error

    def failure(self, cause: str) -> FileToolError:
        return FileToolError(f"{self.tool} {visible(self.named[:300], keep='')}: {cause}.")

    @property
    def path(self) -> str:
        """The resolved path, from the workspace."""
        if self._path is None:
            raise self.failure("File tools never leave the workspace")
        return self._path

    def open(self) -> File:
        if not self._copy:
            return File(self.root, self.path)
        copies = os.open(self.session.private_git, FOLDER)
        try:
            return File(copies, self._copy)
        finally:
            os.close(copies)

    def is_folder(self) -> bool:
        try:
            return self._path is not None and stat.S_ISDIR(
                os.lstat(self._path or ".", dir_fd=self.root).st_mode
            )
        except OSError:
            return False

    def decide(self, is_folder: bool = False) -> Decision:
        decision = self.policy.decide_path(self.tool, self.link, self.target, is_folder)
        if self.tool in ("Write", "Edit") and self.link != self.target and self._path:
            # The approver must see the file that will really change.
            return decision._replace(subject=self._path)
        return decision

    def permit(self, decision: Decision, preview: Callable[[], str] | None = None) -> None:
        """Log the decision, ask where it says so, and raise Denied unless the call may go on."""
        if decision.verdict is not Verdict.DENY and (why := self.guarded()):
            decision = overruled(decision, f"{visible(decision.subject)} {why}")
        self._gate.admit(decision._replace(preview=preview) if preview else decision)

    def guarded(self) -> str | None:
        """Why the sandbox keeps this path from a file tool, although no rule names it."""
        guard = self.session.guard
        self.session.settle()
        if self.tool in ("Write", "Edit"):
            if guard.targets.forbids(self.target):
                return "is protected, as the host would obey it. Change it outside the sandbox."
            if is_gits(self.target, self.policy.workspace, guard.targets.git_folders):
                return "is protected, as it lies in a git folder. Use a git command."
        for hidden, rule in guard.targets.hidden.items():
            if rule and is_within(self.target, hidden):
                return f"is hidden: a symlink that {rule.text} ({rule.source}) denies leads to it."
        return None
