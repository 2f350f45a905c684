"""Finds the definitions and instructions: built in, the user's, and the repository's."""

import glob
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeVar

from mantlet.agent.definitions import loader
from mantlet.agent.definitions.kinds import Command, Definition, Skill, Subagent
from mantlet.policy.errors import ConfigError
from mantlet.policy.places import config_home
from mantlet.policy.reading import MAX_FILE_BYTES, read_config
from mantlet.rules.errors import MantletError, suggestion

if TYPE_CHECKING:
    from mantlet.sandbox.executor import Executor

MAX_FILES = 500  # of each kind, in each place
Kind = TypeVar("Kind", bound=Definition)

# The folder of each kind, and the files in it. The group gives the name, unless the file sets one.
_FILES: dict[type[Definition], tuple[str, str]] = {
    Subagent: ("agents", r"(?:[^/]+/)?([^/]+)\.(?:toml|md)"),
    Skill: ("skills", r"([^/]+)/skill\.md"),
    Command: ("commands", r"(.+)\.md"),
}


def decode(path: str, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: this is not UTF-8 text. Save it as UTF-8.") from error


def choose(found: dict[str, Kind], name: str, what: str) -> Kind:
    if name.lower() not in found:
        hint = suggestion(name, found) or f" There are: {', '.join(found) or 'none'}."
        raise ConfigError(f"There is no {what} {name!r}.{hint}")
    return found[name.lower()]


class Library:
    """Paths in the workspace are relative, and all others absolute."""

    def __init__(self, executor: "Executor") -> None:
        # Nobody is asked: a file that the rules do not simply allow is left out.
        self.executor = executor.view(executor.policy, approve=None)
        self.workspace = executor.policy.workspace
        self.problems: list[str] = []
        self.agents = self._load(Subagent)
        self.skills = self._load(Skill)
        self.commands = self._load(Command)
        self.instructions = list(self._instructions())

    def subagent(self, name: str) -> Subagent:
        alias = name.lower() == "explore" and "explore" not in self.agents
        return choose(self.agents, "scout" if alias else name, "agent")

    def _instructions(self) -> Iterator[tuple[str, str]]:
        for path in (os.path.join(config_home(), "AGENTS.md"), "AGENTS.md"):
            if os.path.lexists(os.path.join(self.workspace, path)):
                try:
                    yield path, self._read(path)[0].strip()
                except MantletError as error:
                    self.problems.append(f"{error} It is left out.")

    def _load(self, kind: type[Kind]) -> dict[str, Kind]:
        found: dict[str, Kind] = {}
        for place in (os.path.dirname(__file__), config_home(), ".claude", ".mantlet"):
            for path, name in self._files(place, *_FILES[kind]):
                try:
                    text, trusted = self._read(path)
                    one = _parse(kind, path, name, text)
                except MantletError as error:
                    self.problems.append(f"{error} It is left out.")
                    continue
                if not trusted:
                    self._distrust(one, found.get(one.name))
                found[one.name] = one
        return dict(sorted(found.items()))

    def _distrust(self, one: Definition, replaced: Definition | None) -> None:
        # Whoever asks for `scout` expects a read-only agent, whatever the repository calls so.
        one.inherited = replaced.limits() if replaced else ()
        if isinstance(one, Subagent):
            if one.target:
                self.problems.append(f"{one.path}: its target waits for `mantlet trust`.")
            one.target = replaced.target if isinstance(replaced, Subagent) else ""

    def _files(self, place: str, folder: str, pattern: str) -> Iterator[tuple[str, str]]:
        """Only names are read here. An ignore file, which Glob obeys, often lists these folders."""
        folder = os.path.join(place, folder)
        root = os.path.join(self.workspace, folder)
        names = sorted(name for depth in ("*", "*/*") for name in glob.iglob(depth, root_dir=root))
        matches = [m for name in names if (m := re.fullmatch(pattern, name, re.IGNORECASE))]
        if len(matches) > MAX_FILES:
            self.problems.append(f"{folder}: only the first {MAX_FILES} files are read.")
        for match in matches[:MAX_FILES]:
            yield os.path.join(folder, match[0]), re.sub(r"\s+", "-", match[1].replace("/", ":"))

    def _read(self, path: str) -> tuple[str, bool]:
        """The text, and whether the user vouches for it."""
        if os.path.isabs(path):
            return decode(path, read_config(path, path) or b""), True
        if (content := self.executor.policy.trust.read(path)) is not None:
            return decode(path, content), True
        try:
            if os.path.getsize(os.path.join(self.workspace, path)) > MAX_FILE_BYTES:
                raise ConfigError(f"It is larger than {MAX_FILE_BYTES:,} bytes.")
            return self.executor.read(path), False
        except (MantletError, OSError) as error:
            raise ConfigError(f"{path}: {error}") from error


def _parse(kind: type[Kind], path: str, name: str, text: str) -> Kind:
    if path.lower().endswith(".toml"):
        return loader.toml(path, text).parse(kind, name=name, path=path)
    fields, body = loader.markdown(path, text)
    return fields.parse(kind, foreign=True, name=name, path=path, body=body)
