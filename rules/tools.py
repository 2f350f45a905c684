"""The names of tools: mantlet's own, and those that other agents use for the same things."""

_ALIASES = {
    "Bash": "shell shell_exec run_shell_command exec_command",
    "Read": "read_file read_files read_many_files NotebookRead",
    "Write": "write_file",
    "Edit": "edit_file replace apply_patch MultiEdit NotebookEdit",
    "Glob": "",
    "Grep": "grep_search search_file_content",
    "List": "list_files list_directory LS",
    "WebFetch": "web_fetch",
    "Network": "",
    "Task": "run_task Agent",
    "ActivateSkill": "load_skill activate_skill Skill",
    "TodoWrite": "todo_write write_todos",
    "MemorySave": "memory_save save_memory",
    "MemorySearch": "memory_search",
}
_CANONICAL = {
    name.lower(): tool for tool, others in _ALIASES.items() for name in (tool, *others.split())
}

TOOLS = tuple(_ALIASES)

# What each file tool does to its path.
ACCESS = {
    "Read": "Read",
    "Glob": "Read",
    "Grep": "Read",
    "List": "Read",
    "Write": "Edit",
    "Edit": "Edit",
}


def canonical_tool(name: str) -> str | None:
    """mantlet's name for a tool, or None. `mcp.server.tool` becomes `mcp__server__tool`."""
    lower = name.lower()
    if lower.startswith("mcp__"):
        return "mcp__" + name[5:]
    if lower.startswith("mcp."):
        return "mcp__" + name[4:].replace(".", "__", 1)
    return _CANONICAL.get(lower)
