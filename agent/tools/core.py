"""The seven tools that work on the workspace. The Executor judges and confines each."""

from collections.abc import Sequence
from typing import Annotated

from mantlet.agent.tools.base import Arguments, Context, ToolError
from mantlet.agent.tools.typed import typed_tool
from mantlet.sandbox.executor import Executor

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


def read(
    context: Context,
    file_path: str,
    offset: Annotated[int, "The first line, counted from 1", {"minimum": 0}] = 1,
    limit: Annotated[int, "How many lines", {"minimum": 1}] = MAX_LINES,
) -> str:
    """Read a text file. Each line comes after its number and a tab, which are not in the file."""
    first, limit = max(offset, 1), min(limit, MAX_CHARS)
    # One line too many tells whether the file goes on.
    text = context.executor.read(file_path, first, limit + 1)
    if not text:
        return "[The file is empty.]" if first == 1 else f"[The file ends before line {first}.]"
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    kept = [f"{n:6}\t{line}" for n, line in enumerate(_fit(lines, limit), first)]
    if len(kept) < len(lines):
        kept.append(f"[The file goes on. Read it with offset={first + len(kept)}.]")
    return "\n".join(kept)


def write(
    context: Context,
    file_path: str,
    content: str,
    append: Annotated[bool, "Add to the end of the file"] = False,
) -> str:
    """Create or replace a file, with its folders. To change part of a file, use Edit."""
    context.executor.write(file_path, content, append=append)
    return f"{'Appended to' if append else 'Wrote'} {file_path}."


def edit(
    context: Context, file_path: str, old_string: str, new_string: str, replace_all: bool = False
) -> str:
    """Replace exact text in a file. old_string must occur once, unless replace_all is true."""
    context.executor.edit(file_path, old_string, new_string, replace_all=replace_all)
    return f"Edited {file_path}."


def find(context: Context, pattern: str, path: Annotated[str, "The folder to search"] = ".") -> str:
    """Find files by a pattern such as **/*.py."""
    return _listing(context.executor.glob(pattern, path or "."), "No files match.")


def grep(
    context: Context,
    pattern: str,
    path: Annotated[str, "The file or folder to search"] = ".",
    glob: Annotated[str, "Only files that match, such as *.py"] = "",
) -> str:
    """Search the contents of files with a regular expression. Returns path:line:text."""
    return _listing(context.executor.grep(pattern, path or ".", glob or None), "No matches.")


def list_folder(context: Context, path: str = ".", recursive: bool = False) -> str:
    """List a folder."""
    return _listing(context.executor.list(path or ".", recursive), "The folder is empty.")


def bash(
    context: Context,
    command: str,
    timeout: Annotated[float, "Time limit in milliseconds", {"minimum": 0}] = 0,
) -> str:
    """Run a bash script in a sandbox, with no input. Each call starts a new shell at the top of
    the workspace. Background processes and /tmp last from call to call."""
    policy = context.executor.policy
    usual = policy.settings["bash"]["timeout_ms"]
    # A limit that the user chose is not the model's to lift.
    most = usual if policy.configured("bash", "timeout_ms") else MAX_TIMEOUT_MS
    wanted = timeout * (1000 if timeout < SHORTEST_MS else 1)
    seconds = min(wanted or usual, most) / 1000
    result = context.executor.run(command, seconds, cancel=context.cancel)
    parts = [text.removesuffix("\n") for text in (result.stdout, result.stderr) if text]
    if result.timed_out:
        raise ToolError("\n".join([*parts, f"[Timed out after {seconds:g} s.]"]))
    if result.exit_code:
        raise ToolError("\n".join([*parts, f"[Exit code {result.exit_code}.]"]))
    return "\n".join(parts) or "[No output.]"


def _bash_only_reads(executor: Executor, arguments: Arguments) -> bool:
    return executor.policy.decide("Bash", arguments["command"]).read_only


CORE_TOOLS = {
    tool.name: tool
    for tool in (
        typed_tool("Read", read, read_only=True),
        typed_tool("Write", write),
        typed_tool("Edit", edit),
        typed_tool("Glob", find, read_only=True),
        typed_tool("Grep", grep, read_only=True),
        typed_tool("List", list_folder, read_only=True),
        typed_tool("Bash", bash, read_only=_bash_only_reads, timeout=None),
    )
}
