"""The seven tools that work on the workspace. The Executor judges and confines each."""

from collections.abc import Sequence

from pydantic import Field

from mantlet.agent.tools.base import Context, ToolError
from mantlet.agent.tools.typed import TypedTool

MAX_LINES = 2000
MAX_LINE_CHARS = 2000
MAX_CHARS = 100_000
MAX_TIMEOUT_MS = 600_000
SHORTEST_MS = 1000  # A model that asks for less is counting in seconds.


def _fit(lines: Sequence[object], most: int = MAX_LINES) -> list[str]:
    """The leading lines that fit in one result."""
    kept, room = [], MAX_CHARS
    for line in map(str, lines[:most]):
        if len(line) > MAX_LINE_CHARS:
            line = f"{line[:MAX_LINE_CHARS]}[... {len(line) - MAX_LINE_CHARS} more characters]"
        room -= len(line)
        if room < 0:
            break
        kept.append(line)
    return kept


def _listing(found: Sequence[object], nothing: str) -> str:
    kept = _fit(found)
    if len(kept) < len(found):
        kept.append(f"[{len(found) - len(kept)} more. Narrow the search.]")
    return "\n".join(kept) or nothing


class Read(TypedTool):
    """Read a text file. Each line comes after its number and a tab, which are not in the file."""

    only_reads = True
    file_path: str
    offset: int = Field(1, ge=0, description="The first line, counted from 1")
    limit: int = Field(MAX_LINES, ge=1, description="How many lines")

    def run(self, context: Context) -> str:
        first = max(self.offset, 1)
        # One line too many tells whether the file goes on.
        text = context.executor.read(self.file_path, first, self.limit + 1)
        if not text:
            return "[The file is empty.]" if first == 1 else f"[The file ends before line {first}.]"
        lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
        kept = [f"{n:6}\t{line}" for n, line in enumerate(_fit(lines, self.limit), first)]
        if len(kept) < len(lines):
            kept.append(f"[The file goes on. Read it with offset={first + len(kept)}.]")
        return "\n".join(kept)


class Write(TypedTool):
    """Create or replace a file, with its folders. To change part of a file, use Edit."""

    file_path: str
    content: str
    append: bool = Field(False, description="Add to the end of the file")

    def run(self, context: Context) -> str:
        context.executor.write(self.file_path, self.content, append=self.append)
        return f"{'Appended to' if self.append else 'Wrote'} {self.file_path}."


class Edit(TypedTool):
    """Replace exact text in a file. old_string must occur once, unless replace_all is true."""

    file_path: str
    old_string: str
    new_string: str
    replace_all: bool = False

    def run(self, context: Context) -> str:
        context.executor.edit(
            self.file_path, self.old_string, self.new_string, replace_all=self.replace_all
        )
        return f"Edited {self.file_path}."


class Glob(TypedTool):
    """Find files by a pattern such as **/*.py."""

    only_reads = True
    pattern: str
    path: str = Field(".", description="The folder to search")

    def run(self, context: Context) -> str:
        return _listing(context.executor.glob(self.pattern, self.path or "."), "No files match.")


class Grep(TypedTool):
    """Search the contents of files with a regular expression. Returns path:line:text."""

    only_reads = True
    pattern: str
    path: str = Field(".", description="The file or folder to search")
    glob: str | None = Field(None, description="Only files that match, such as *.py")

    def run(self, context: Context) -> str:
        found = context.executor.grep(self.pattern, self.path or ".", self.glob or None)
        return _listing(found, "No matches.")


class List(TypedTool):
    """List a folder."""

    only_reads = True
    path: str = "."
    recursive: bool = False

    def run(self, context: Context) -> str:
        found = context.executor.list(self.path or ".", self.recursive)
        return _listing(found, "The folder is empty.")


class Bash(TypedTool):
    """Run a bash script in a sandbox, with no input. Each call starts a new shell at the top of
    the workspace. Background processes and /tmp last from call to call."""

    time_limit = None
    command: str
    timeout: float | None = Field(None, ge=0, description="Time limit in milliseconds")

    def read_only(self, context: Context) -> bool:
        return context.executor.policy.decide("Bash", self.command).read_only

    def run(self, context: Context) -> str:
        policy = context.executor.policy
        usual = policy.settings["bash"]["timeout_ms"]
        # A limit that the user chose is not the model's to lift.
        most = usual if policy.configured("bash", "timeout_ms") else MAX_TIMEOUT_MS
        wanted = self.timeout and self.timeout * (1000 if self.timeout < SHORTEST_MS else 1)
        seconds = min(wanted or usual, most) / 1000
        result = context.executor.run(self.command, seconds, cancel=context.cancel)
        parts = [text.removesuffix("\n") for text in (result.stdout, result.stderr) if text]
        if result.timed_out:
            raise ToolError("\n".join([*parts, f"[Timed out after {seconds:g} s.]"]))
        if result.exit_code:
            raise ToolError("\n".join([*parts, f"[Exit code {result.exit_code}.]"]))
        return "\n".join(parts) or "[No output.]"


CORE_TOOLS = {kind.__name__: kind.tool() for kind in (Read, Write, Edit, Glob, Grep, List, Bash)}
