"""Translates another agent's tool call into the calls that the policy judges.

A model can add keys that its host ignores. So no key stands in for another: each is judged.
"""

import os
import re
from collections.abc import Iterator

from mantlet.rules.errors import MantletError
from mantlet.rules.lite import Any
from mantlet.rules.tools import canonical_tool

Arguments = dict[str, Any]
Call = tuple[str, str, str]  # tool, subject, folder

# Tools that rules cannot name, but that do what one of ours does.
_LIKE = {"Monitor": "Bash", "view_image": "Read"}
_FILE = ("file_path", "notebook_path", "absolute_path", "path")
_NAME = ("subagent_type", "skill", "name")
_PATCH_HEADS = ("*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:")


def calls_of(event: Arguments, cwd: str) -> Iterator[Call]:
    """Everything that the event's tool would do. Nothing for a tool of no concern to rules."""
    name, arguments = event.get("tool_name"), event.get("tool_input")
    if not isinstance(name, str) or not name:
        raise MantletError("The hook's input has no tool_name.")
    tool = _LIKE.get(name) or canonical_tool(name)
    if name.startswith("mcp_"):
        yield from ((mcp, "", cwd) for mcp in _mcp_names(name, event.get("mcp_context")))
    elif tool is None:
        return
    elif not isinstance(arguments, dict):
        raise MantletError(f"The hook's input has no tool_input for {name}.")
    elif name == "apply_patch":
        patched = list(_patched("\n".join(_required(arguments, "command", "input", "patch")), cwd))
        if not patched:
            raise MantletError("The patch names no file.")
        yield from patched
    elif name == "read_many_files":
        yield from _many_files(arguments, cwd)
    elif name != "Monitor" or "command" in arguments:
        yield from _calls(name, tool, arguments, cwd)


def _calls(name: str, tool: str, arguments: Arguments, cwd: str) -> Iterator[Call]:
    if tool == "Bash":
        yield from _shell(name, arguments, cwd)
    elif tool in ("Read", "Write", "Edit"):
        paths = _tidied(name, _required(arguments, *_FILE))
        yield from ((tool, path, cwd) for path in paths)
        if name == "replace" and arguments.get("old_string"):
            _refuse_guess(paths, cwd)
    elif tool in ("List", "Glob", "Grep"):
        # A pattern can lead elsewhere, or single out a file: `../*`, `secrets/**`, `**/.env*`.
        keys = ("pattern",) if tool == "Glob" else ("glob", "include", "include_pattern")
        patterns = _given(arguments, *keys)
        if tool == "Grep":  # One text may list several: `*.py,.env` or `!*.md .env`.
            patterns += re.findall(r"(?:\{[^{}]*\}|[^\s,])+", " ".join(patterns))
        wanted = (pattern for pattern in dict.fromkeys(patterns) if not pattern.startswith("!"))
        named = (path for pattern in wanted for path in _named_by(pattern))
        own = "dir_path" if _is_gemini(name) else "path"
        folders = _tidied(name, _folders(arguments, own, "path", "dir_path"))
        yield from ((tool, folder, cwd) for folder in folders)
        yield from ((tool, os.path.join(f, path), cwd) for path in named for f in folders)
    elif tool == "WebFetch":
        _required(arguments, "url", "prompt")
        urls = _given(arguments, "url")
        # Claude Code's prompt is a question about the page; Gemini CLI's holds the addresses.
        if _is_gemini(name) or not urls:
            urls += _urls(" ".join(_given(arguments, "prompt")))
        yield from ((tool, url, cwd) for url in urls)
    else:
        # A skill may be called as it is typed: `/deploy`.
        names = (each.strip().removeprefix("/") for each in _given(arguments, *_NAME) or [""])
        yield from ((tool, subject, cwd) for subject in names)


def _tidied(name: str, paths: list[str]) -> list[str]:
    """Each path, and what a host may make of it before it opens the file."""
    ways = [*paths, *map(str.strip, paths)]
    if _is_gemini(name):
        ways += [path[1:].lstrip("/") for path in ways if path.startswith("@")]
        if any("%" in path for path in ways):
            from urllib.parse import unquote

            ways += [unquote(path) for path in ways]
    return list(dict.fromkeys(ways))


def _refuse_guess(paths: list[str], cwd: str) -> None:
    """For a relative path that leads nowhere, Gemini CLI edits any file whose path ends so."""
    if not any(os.path.isabs(path) or os.path.lexists(os.path.join(cwd, path)) for path in paths):
        raise MantletError(f"There is no file {paths[0][:200]}. Give its whole path.")


def _is_gemini(name: str) -> bool:
    """Claude Code's tools have capitals, and Gemini CLI's have none."""
    return name.islower()


def _folders(arguments: Arguments, own: str | None, *others: str) -> list[str]:
    """Where a call may work: by the key that its host is known to read, and by the `others`."""
    known = _given(arguments, own) if own else []
    return list(dict.fromkeys([*(known or ["."]), *_given(arguments, *others)]))


def _named_by(pattern: str) -> Iterator[str]:
    """The shortest path that each alternative of a glob spells."""
    patterns = [pattern]
    if "{" in pattern:
        import bracex

        patterns = bracex.expand(pattern)
    for each in patterns:
        # `*.*.*` names no parent.
        names = (name for name in each.split("/") if "*" not in name or name.strip("*."))
        path = "/".join(names).replace("*", "")
        yield os.path.expanduser(path) or ("/" if each.startswith("/") else ".")


def _urls(prose: str) -> Iterator[str]:
    """Each address in a text, without the punctuation or Markdown around it."""
    for word in re.split(r"(?i)\s|\]\((?=https?://)", prose):
        if found := re.search(r"(?i)(https?://(?:\[[\w:.]+\])?)(.*)", word):
            yield found[1] + found[2].rstrip(".,;:!?)]>'\"`*")


def _shell(name: str, arguments: Arguments, cwd: str) -> Iterator[Call]:
    if isinstance(arguments.get("command"), list):
        import shlex

        arguments = {**arguments, "command": shlex.join(_list(arguments, "command"))}
    own = "dir_path" if _is_gemini(name) else None
    folders = _folders(arguments, own, "dir_path", "directory")
    # Codex's cwd follows its workdir already, so a relative one must not count twice.
    folders += filter(os.path.isabs, _given(arguments, "workdir"))
    for script in _required(arguments, "command", "cmd"):
        for folder in dict.fromkeys(cwd if f == "." else os.path.join(cwd, f) for f in folders):
            yield "Bash", script, folder
            if "*** Begin Patch" in script and re.search("apply_?patch", script):
                for start in _patch_folders(script, folder):
                    yield from _patched(script, start)


def _patch_folders(script: str, folder: str) -> list[str]:
    """Where a script may be when it hands a patch to Codex's `apply_patch`."""
    before = script.rpartition("*** Begin Patch")[0]
    folders = [folder]
    for found in re.finditer(r"""\bcd\s+(?:'([^']*)'|"([^"]*)"|([^\s;&|)]+))""", before):
        folders.append(os.path.join(folders[-1], "".join(found.groups(""))))
    # Only in this form is the move certain.
    plain = len(folders) == 2 and re.match(r"\s*cd\s[^;&|\n]*&&\s*apply_?patch", script)
    return folders[1:] if plain else folders


def _patched(patch: str, cwd: str) -> Iterator[Call]:
    for line in map(str.strip, patch.split("\n")):
        if line.startswith(_PATCH_HEADS):
            yield "Edit", line.partition(":")[2].strip(), cwd


def _many_files(arguments: Arguments, cwd: str) -> Iterator[Call]:
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.EXTGLOB | glob.IGNORECASE
    patterns = _list(arguments, "include") + _list(arguments, "paths")
    if not patterns:
        raise MantletError("The call has no list of files to include.")
    exclude = _list(arguments, "exclude")
    if arguments.get("useDefaultExcludes", True):
        exclude = ["**/node_modules/**", "**/.git/**", *exclude]
    for pattern in patterns:
        yield "Read", pattern, cwd
        found = glob.iglob([pattern, f"{pattern}/**"], flags=flags, root_dir=cwd, exclude=exclude)
        yield from (("Read", path, cwd) for path in found)


def _mcp_names(name: str, context: object) -> list[str]:
    if name.startswith("mcp__"):
        return [name]
    if isinstance(context, dict):
        return [
            f"mcp__{_required(context, 'server_name')[0]}__{_required(context, 'tool_name')[0]}"
        ]
    # In Gemini's mcp_SERVER_TOOL, any underscore could be the one between the two.
    words = name.split("_")[1:]
    splits = range(1, max(len(words), 2))
    return [f"mcp__{'_'.join(words[:n])}__{'_'.join(words[n:])}" for n in splits]


def _list(arguments: Arguments, key: str) -> list[str]:
    found = arguments.get(key) or []
    if not isinstance(found, list) or not all(isinstance(value, str) for value in found):
        raise MantletError(f"The call's {key} is not a list of texts.")
    return found


def _required(arguments: Arguments, *keys: str) -> list[str]:
    found = [arguments[key] for key in keys if arguments.get(key) is not None]
    if not found or not all(isinstance(value, str) for value in found):
        raise MantletError(f"The call's {keys[0]} is missing or is not text.")
    return found


def _given(arguments: Arguments, *keys: str) -> list[str]:
    return [text for key in keys if arguments.get(key) for text in _required(arguments, key)]
