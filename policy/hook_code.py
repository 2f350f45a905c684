"""Finds the workspace's files that hooks run, by the way their commands use them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from mantlet.policy.errors import ConfigError
from mantlet.policy.reading import read_config

# What follows one of these is code, whatever its name.
_SOURCING = r"""(?:^|[;&|({"']|\bthen|\bdo)[ \t]{0,80}(?:source|\.)"""
_RUNNING = r"(?<![\w.-])(?:(?:ba|da|z)?sh|python[\d.]*|node|ruby|perl|php|(?:awk|sed|jq|make) +-f)"
_OPERAND = r"(?=(?: ++-[\w-]++){0,9} ++((?:\$\([^)\n]{0,200}\)|[^\s;|&<>()]){1,400}))"


def code_of(workspace: str, command: str) -> set[str]:
    """The files that `command` starts or hands to an interpreter, and those that they source."""
    words = [*_operands(command, f"{_RUNNING}|{_SOURCING}")]
    words += re.findall(r"""(?m)(?:^|[;&|(]) *"?(?:\$[\w{}]+"?/)?([\w.-]*/[\w./-]+)""", command)
    for module in re.findall(r"\bpython[\d.]* -m +(\w[\w.]*)", command):
        words += [module.replace(".", "/") + end for end in (".py", "/__main__.py")]
    folders = ["", *_operands(command, r"\bcd")]
    pending = [os.path.join(folder, word) for word in words for folder in folders]
    found: set[str] = set()
    while pending:
        path = os.path.join(workspace, pending.pop())
        name = os.path.relpath(path, workspace)
        if name in found or not name.isprintable():
            continue
        with suppress(ConfigError):  # It is a folder, or lies outside.
            if (content := read_config(path, name, workspace)) is not None:
                found.add(name)
                for word in _operands(content.decode(errors="replace"), _SOURCING):
                    pending += [word, os.path.join(os.path.dirname(name), word)]
    return found


def _operands(script: str, program: str) -> Iterator[str]:
    for word in re.findall(f"(?m)(?:{program}){_OPERAND}", script):
        word = re.sub(r"""["']""", "", word)
        # What stands before the slash is the project's folder, or the script's.
        yield re.sub(r"^\$(?:\(.*\)|\{.*\}|\w+)/", "", word)
