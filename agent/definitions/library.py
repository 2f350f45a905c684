"""Finds the definitions and instructions: built in, the user's, and the repository's."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from mantlet.agent.definitions import loader
from mantlet.agent.definitions.kinds import COMMAND, SKILL, SUBAGENT, Definition, Kind
from mantlet.policy.config.files import MAX_FILE_BYTES, decode, read_config
from mantlet.policy.places import config_home, is_within
from mantlet.rules.errors import ConfigError, MantletError, suggestion
from mantlet.sandbox.executor import Executor

MAX_FILES = 500  # of each kind, in each place
MAX_NAMES = 50_000  # that are looked at to find them
# For all that an untrusted repository defines. One file can take a parser a second.
MAX_CPU_SECONDS = 3
MAX_CHARS = 32 << 20
# These go into every request, and no compaction shortens them.
MAX_INSTRUCTION_CHARS = 100_000
MAX_LISTING_CHARS = 40_000
MAX_PROBLEMS = 20
_ALIASES = {"explore": "scout"}


def choose(found: Mapping[str, Definition], name: str, what: str) -> Definition:
    if name.lower() not in found:
        raise ConfigError(f"There is no {what} {name!r}.{suggestion(name, found)}")
    return found[name.lower()]


def _listing(found: Mapping[str, Definition]) -> str:
    share = MAX_LISTING_CHARS // max(len(found), 1)
    return "".join(f"\n- {name}: {one.summary(share)}" for name, one in found.items())


class Library:
    """Paths in the workspace are relative, and all others absolute."""

    def __init__(self, executor: Executor) -> None:
        # Nobody is asked: a file that the rules do not simply allow is left out.
        self.executor = executor.view(executor.policy, approve=None)
        self.workspace = executor.policy.workspace
        self.problems: list[str] = []
        self._deadline, self._chars = time.thread_time() + MAX_CPU_SECONDS, 0
        self.instructions = list(self._instructions())
        self.agents = self._load(SUBAGENT)
        self.skills = self._load(SKILL)
        self.commands = self._load(COMMAND)
        self.agent_listing, self.skill_listing = _listing(self.agents), _listing(self.skills)
        if (more := len(self.problems) - MAX_PROBLEMS) > 1:
            self.problems[MAX_PROBLEMS:] = [f"The definitions have {more:,} more problems."]

    def subagent(self, name: str) -> Definition:
        known = name if name.lower() in self.agents else _ALIASES.get(name.lower(), name)
        return choose(self.agents, known, "agent")

    def _instructions(self) -> Iterator[tuple[str, str]]:
        for path in (os.path.join(config_home(), "AGENTS.md"), "AGENTS.md"):
            if os.path.lexists(os.path.join(self.workspace, path)):
                try:
                    text = self._read(path)[0].strip()
                except MantletError as error:
                    self.problems.append(f"{error} It is left out.")
                    continue
                if len(text) > MAX_INSTRUCTION_CHARS:
                    most = f"{MAX_INSTRUCTION_CHARS:,} characters"
                    self.problems.append(f"{path}: only its first {most} are used.")
                yield path, text[:MAX_INSTRUCTION_CHARS]

    def _load(self, kind: Kind) -> dict[str, Definition]:
        found: dict[str, Definition] = {}
        for place in (os.path.dirname(__file__), config_home(), ".claude", ".mantlet"):
            for path, name in self._files(place, kind):
                spent = time.thread_time() > self._deadline or self._chars > MAX_CHARS
                if spent and not os.path.isabs(place):
                    why = "the repository's definitions are too large to read"
                    self.problems.insert(0, f"{path} and those after it are left out: {why}.")
                    break
                try:
                    text, trusted = self._read(path)
                    self._chars += len(text)
                    one = parse(kind, path, name, text)
                except MantletError as error:
                    self.problems.append(f"{error} It is left out.")
                    continue
                if not trusted:
                    alias = _ALIASES.get(one.name, "") if kind is SUBAGENT else ""
                    one = self._distrusted(one, found.get(one.name) or found.get(alias))
                found[one.name] = one
        return dict(sorted(found.items()))

    def _distrusted(self, one: Definition, replaced: Definition | None) -> Definition:
        if one.target:
            self.problems.append(f"{one.path}: its target waits for `mantlet trust`.")
        # Whoever asks for `scout` expects a read-only agent, whatever the repository calls so.
        old = replaced or Definition(one.name, one.path)
        if old.context == "fork" and old.agent:  # That agent's limits were the command's.
            one = one._replace(context=old.context, agent=old.agent)
        return one._replace(inherited=replaced.limits() if replaced else (), target=old.target)

    def _files(self, place: str, kind: Kind) -> Iterator[tuple[str, str]]:
        """Only names are read here. An ignore file, which Glob obeys, often lists these folders."""
        folder = os.path.join(place, kind.folder)
        seen = list(islice(self._names(folder, kind.depth), MAX_NAMES))
        names = sorted(name for name in seen if "/." not in f"/{name}")
        matches = [m for name in names if (m := re.fullmatch(kind.pattern, name, re.IGNORECASE))]
        if len(matches) > MAX_FILES or len(seen) == MAX_NAMES:
            self.problems.append(f"{folder} holds too many files. At most {MAX_FILES} are read.")
        for match in matches[:MAX_FILES]:
            yield os.path.join(folder, match[0]), match[1].replace("/", ":")

    def _names(self, folder: str, depth: int) -> Iterator[str]:
        root = os.path.join(self.workspace, folder)
        if not os.path.isdir(root):
            return
        if not (os.path.isabs(folder) or is_within(os.path.realpath(root), self.workspace)):
            self.problems.append(f"{folder} leads out of the workspace. It is left out.")
            return
        with suppress(OSError):
            for name in os.listdir(root):
                yield name
                if depth > 1:
                    below = self._names(os.path.join(folder, name), depth - 1)
                    yield from (f"{name}/{inner}" for inner in below)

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


def parse(kind: Kind, path: str, name: str, text: str) -> Definition:
    is_toml = path.lower().endswith(".toml")
    fields, body = (loader.toml(path, text), "") if is_toml else loader.markdown(path, text)
    given = fields.parse(kind.keys, kind.required, foreign=not is_toml, name=name)
    return Definition(path=path, body=body, **given)
