"""What is known about programs, from `commands/` (see its README) and `names.toml`."""

import marshal
import os
from collections.abc import Iterator, Mapping, Sequence

from mantlet.rules.lite import Any, TypeAlias

# An option's main name, the role of its value ("" if it takes none), and its tags.
Option: TypeAlias = tuple[str, str, tuple[str, ...]]
Names: TypeAlias = tuple[frozenset[str], tuple[str, ...], tuple[str, ...]]  # whole, starts, ends
# Each spelling's main name with its marshalled entry, and each kind of names.
Packed: TypeAlias = tuple[dict[str, tuple[str, bytes]], dict[str, Names]]

WRAPPED = ("command", "words")  # the roles of an operand that starts a wrapped command
STARTED = ("source", "executed", "task")  # and of one that may name a program
_RISKS = {"unsafe", "changes", "opaque", "script", "output", "cd"}  # roles and tags
_DATA = os.path.dirname(os.path.dirname(__file__))


class Entry:
    """One table of the data. These defaults describe a program that is not listed."""

    name = ""
    effect = "other"
    options: Mapping[str, Option] = {}
    operands: Sequence[str] = ["text"]
    last = output = shell = ""
    means: Sequence[str] = ()
    ignores: Sequence[str] = ()
    numbers: Sequence[str] = ()
    implied: Mapping[str, str] = {}
    expands: Mapping[str, str] = {}
    clusters = True
    abbreviations = any_code = assigns = builtin = bundle = closed = False
    options_first = searches = toolchains = versions = False
    # The rest follow from the tables.
    subcommands: Mapping[str, str] = {}  # each spelling, with the name of its table
    forms: Mapping[str, str] = {}  # each option that has a table of its own
    risky: Sequence[str] = ()  # the options with which it may do more than read
    before = 0  # how many operands precede its sub-command or what it runs


_UNLISTED = Entry()


class Knowledge:
    """Entries stay packed until asked for, since a decision needs only a few."""

    def __init__(self, packed: Packed) -> None:
        self._packed, self._names = packed
        self._entries: dict[str, Entry] = {}

    def is_a(self, kind: str, name: str) -> bool:
        """Whether `names.toml` lists this name under that kind."""
        whole, starts, ends = self._names[kind]
        return name in whole or name.startswith(starts) or name.endswith(ends)

    def entry(self, name: str) -> Entry:
        if name in self._entries:
            return self._entries[name]
        if name not in self._packed:
            stem = name.removesuffix("t").rstrip("0123456789.")  # python3.13t
            versioned = stem in self._packed and self.entry(stem).versions
            return self.entry(stem) if versioned else _UNLISTED
        entry = Entry()
        entry.name, keys = self._packed[name]
        vars(entry).update(marshal.loads(keys))
        self._entries[name] = entry
        return entry


def tables() -> Iterator[tuple[str, dict[str, Any]]]:
    """Each program, sub-command or form with its table, as the files have it."""
    for name in sorted(os.listdir(f"{_DATA}/commands")):
        if name.endswith(".toml"):
            for names, table in _load(f"commands/{name}").items():
                yield from ((each, table) for each in names.split(", "))


def pack() -> Packed:
    """All the data, in a form that a cache can hold."""
    packed = {}
    shared: dict[str, bytes] = {}  # so that the cache holds equal entries once
    for spelling, entry in _entries().items():
        keys = {key: value for key, value in entry.items() if key != "name"}
        packed[spelling] = entry["name"], shared.setdefault(repr(keys), marshal.dumps(keys))
    return packed, {kind: _names(patterns) for kind, patterns in _load("names.toml").items()}


def _load(name: str) -> dict[str, Any]:
    import tomllib

    with open(f"{_DATA}/{name}", "rb") as file:
        return tomllib.load(file)


def _names(patterns: list[str]) -> Names:
    return (
        frozenset(each for each in patterns if "*" not in each),
        tuple(each[:-1] for each in patterns if each.endswith("*")),
        tuple(each[1:] for each in patterns if each.startswith("*")),
    )


def _entries() -> dict[str, dict[str, Any]]:
    """The attributes of each Entry, by every spelling of its name."""
    entries: dict[str, dict[str, Any]] = {}
    for name, table in tables():
        above, _, word = name.rpartition(" ")
        parent = entries[above] if above else {}
        if word.startswith("-"):  # a form is its parent, but for the keys that it has
            form = entries[name] = _entry(parent | {"means": ()}, table, parent)
            parent["forms"][word] = name
            if form.get("effect") != parent.get("effect"):
                parent["risky"].append(word)
            continue
        fresh = {"name": name, "abbreviations": True, "subcommands": {}, "forms": {}}
        entry = entries[name] = _entry(fresh, table, parent if "inherits" in table else {})
        spellings = [word, *table.get("also", ())]
        if parent:
            parent["subcommands"].update(dict.fromkeys(spellings, name))
        elif len(spellings) > 1 or "versions" in table:
            entry["means"] = [*spellings, *table.get("means", ())]
            entries.update(dict.fromkeys(spellings, entry))
    return entries


def _entry(base: dict[str, Any], table: dict[str, Any], parent: dict[str, Any]) -> dict[str, Any]:
    """`base` with the table's keys, and with the options of `parent` too."""
    entry = base | {key: value for key, value in table.items() if hasattr(Entry, key)}
    options = parent.get("options", {}) | dict(_options(table.get("options", "")))
    risky = [name for name, role, tags in options.values() if _RISKS.intersection((role, *tags))]
    entry |= {"options": options, "risky": risky}
    if "operands" in table:
        roles = entry["operands"] = table["operands"].split()
        entry["before"] = max(n if role in WRAPPED + STARTED else 0 for n, role in enumerate(roles))
    return entry


def _options(text: str) -> Iterator[tuple[str, Option]]:
    for line in text.replace("\n", ",").split(","):
        words = line.split()
        spellings = [word for word in words if word[0] == "-"]
        role = next((word[1:] or "text" for word in words if word[0] == "="), "")
        tags = tuple(word for word in words if word[0] not in "-=")
        yield from ((spelling, (spellings[0], role, tags)) for spelling in spellings)
