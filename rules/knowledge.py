"""What is known about programs, from the data in `commands/`. Its README gives the format."""

import marshal
import os
from collections.abc import Iterator
from typing import Any, TypeAlias, TypedDict, cast

# An option's main name, the role of its value ("" if it takes none), and its tags.
Option: TypeAlias = tuple[str, str, tuple[str, ...]]


class Entry(TypedDict):
    name: str
    effect: str
    options: dict[str, Option]
    operands: list[str]
    last: str
    subcommands: dict[str, str]
    implied: dict[str, str]
    expands: dict[str, str]
    abbreviations: bool
    any_code: bool
    assigns: bool
    builtin: bool
    bundle: bool
    closed: bool
    clusters: bool
    options_first: bool
    output: str
    searches: bool
    shell: str
    toolchains: bool


UNLISTED = Entry(
    name="",
    effect="other",
    options={},
    operands=["text"],
    last="",
    subcommands={},
    implied={},
    expands={},
    abbreviations=False,
    any_code=False,
    assigns=False,
    builtin=False,
    bundle=False,
    closed=False,
    clusters=True,
    options_first=False,
    output="",
    searches=False,
    shell="",
    toolchains=False,
)


class Knowledge:
    """Entries stay packed until asked for, since a decision needs only a few."""

    def __init__(self, packed: dict[str, bytes]) -> None:
        self._packed = packed
        self._entries: dict[str, Entry] = {}

    def entry(self, name: str) -> Entry:
        if name not in self._entries:
            if name not in self._packed:
                return UNLISTED
            self._entries[name] = cast(Entry, marshal.loads(self._packed[name]))
        return self._entries[name]


def tables() -> Iterator[tuple[str, dict[str, Any]]]:
    """Each program or sub-command with its table, as the files have it."""
    import tomllib

    folder = os.path.join(os.path.dirname(__file__), "commands")
    for name in sorted(os.listdir(folder)):
        if name.endswith(".toml"):
            with open(os.path.join(folder, name), "rb") as file:
                for names, table in tomllib.load(file).items():
                    yield from ((each, table) for each in names.split(", "))


def pack() -> dict[str, bytes]:
    """The argument of Knowledge."""
    entries: dict[str, dict[str, Any]] = {}
    for name, table in tables():
        parent = name.rpartition(" ")[0]
        entry = {**UNLISTED, "abbreviations": True, **table, "name": name, "subcommands": {}}
        entry["operands"] = table.get("operands", "text").split()
        entry["options"] = dict(_options(table.get("options", "")))
        if table.get("inherits"):
            entry["options"] = entries[parent]["options"] | entry["options"]
        for spelling in (name, *(f"{parent} {also}".strip() for also in table.get("also", ()))):
            entries[spelling] = {key: entry[key] for key in UNLISTED}
            if parent:
                entries[parent]["subcommands"][spelling.rpartition(" ")[2]] = name
    return {name: marshal.dumps(entry) for name, entry in entries.items()}


def _options(text: str) -> Iterator[tuple[str, Option]]:
    for line in text.replace("\n", ",").split(","):
        words = line.split()
        spellings = [word for word in words if word[0] == "-"]
        role = next((word[1:] or "text" for word in words if word[0] == "="), "")
        tags = tuple(word for word in words if word[0] not in "-=")
        yield from ((spelling, (spellings[0], role, tags)) for spelling in spellings)
