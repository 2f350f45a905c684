"""Finds the workspace's files that hooks run, by the way their commands use them."""

import os
import re
from collections.abc import Iterator

from mantlet.policy.config.files import try_inside
from mantlet.policy.places import is_within

_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php")
# What follows one of these is code, whatever its name.
_SOURCING = r"""(?:^|[;&|({"']|\bthen|\bdo)[ \t]{0,80}(?:source|\.)"""
_RUNNING = r"(?<![\w.-])(?:(?:ba|da|z)?sh|python[\d.]*|node|ruby|perl|php|(?:awk|sed|jq|make) +-f)"
# The first word after a program and its options. It looks ahead, since that word may be a program.
_OPERAND = r"(?=(?: ++-[\w-]++){0,9} ++((?:\$\([^)\n]{0,200}\)|[^\s;|&<>()]){1,400}))"


def hook_scripts(workspace: str, hooks: str) -> Iterator[str]:
    """The programs in the workspace that the hooks could start: any word that looks like one."""
    # Without YAML's own punctuation, what is left of each command reads as shell.
    commands = re.sub(r"[\[\],]", " ", hooks).replace('"', "")
    yield from code_of(workspace, re.sub(r"\bcommand'?:\s*[|>]?", "\n", commands))
    words = re.findall(r"""[^\s"'`;|&<>()=,\[\]\\]+""", hooks)
    # A name with blanks stands between two quotes, and any quote may be the opening one.
    words += re.findall(r'(?="([^"\n]+)")', hooks) + re.findall(r"(?='([^'\n]+)')", hooks)
    for folder, _, names in os.walk(os.path.join(workspace, ".mantlet/hooks")):
        folder = os.path.relpath(folder, workspace)
        yield folder  # a new file there could stand in for a module that a script imports
        words += [f"{folder}/{name}" for name in names]
    # What stands before a slash may be the project's folder, as in "$ROOT"/check.sh.
    words += [word.partition("/")[2] for word in words if word.startswith(("$", "/"))]
    for word in sorted(set(words)):
        path = os.path.normpath(os.path.join(workspace, word))
        if not word.isprintable() or not is_within(path, workspace):
            continue
        name = os.path.relpath(path, workspace)
        if os.path.isfile(path):
            if word.endswith(_SCRIPT_SUFFIXES) or _could_run(workspace, name):
                yield name
        elif word.endswith(_SCRIPT_SUFFIXES) and not re.search(r"[\s*?$]", name):
            yield name  # so that making it later ends the trust


def _could_run(workspace: str, name: str) -> bool:
    return (
        name.startswith(".mantlet/hooks/")
        or os.access(os.path.join(workspace, name), os.X_OK)
        or (try_inside(workspace, name) or b"").startswith(b"#!")
    )


def code_of(workspace: str, command: str) -> set[str]:
    """The files that `command` starts or hands to an interpreter, and those that they source."""
    words = [*_operands(command, f"{_RUNNING}|{_SOURCING}")]
    # A path where a command starts, after any "$FOLDER"/.
    words += re.findall(r"""(?m)(?:^|[;&|(]) *"?(?:\$[\w{}]+"?/)?([\w.-]*/[\w./-]+)""", command)
    for module in re.findall(r"\bpython[\d.]* -m +(\w[\w.]*)", command):
        words += [module.replace(".", "/") + end for end in (".py", "/__main__.py")]
    folders = ["", *_operands(command, r"\bcd")]
    pending = [os.path.join(folder, word) for word in words for folder in folders]
    found: set[str] = set()
    while pending:
        name = os.path.relpath(os.path.join(workspace, pending.pop()), workspace)
        if name in found or not name.isprintable():
            continue
        if (content := try_inside(workspace, name)) is not None:
            found.add(name)
            for word in _operands(content.decode(errors="replace"), _SOURCING):
                pending += [word, os.path.join(os.path.dirname(name), word)]
    return found


def _operands(script: str, program: str) -> Iterator[str]:
    for word in re.findall(f"(?m)(?:{program}){_OPERAND}", script):
        word = re.sub(r"""["']""", "", word)
        # What stands before the slash is the project's folder, or the script's.
        yield re.sub(r"^\$(?:\(.*\)|\{.*\}|\w+)/", "", word)
