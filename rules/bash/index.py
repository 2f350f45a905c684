"""Finds the Bash rules that match a command, at a cost that does not grow with their number."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from mantlet.rules.bash.arguments import Invocation, Synonym
from mantlet.rules.bash.knowledge import Knowledge
from mantlet.rules.bash.pattern import CommandPattern, Match, plain
from mantlet.rules.bash.unknown import GAP, Unknown
from mantlet.rules.lite import TypeAlias
from mantlet.rules.rule import Rule, Verdict

Patterned: TypeAlias = tuple[Rule, CommandPattern]


# A policy is rebuilt for each rule that is tried or saved.
_pattern = functools.lru_cache(maxsize=20_000)(CommandPattern)


class _Prefixes:
    """Items filed under a text, found by any text that starts with it."""

    def __init__(self) -> None:
        self.items: dict[str, list[Patterned]] = {}
        self._sizes: set[int] = set()

    def add(self, pattern: str, item: Patterned) -> None:
        prefix = pattern.partition(GAP)[0]
        self.items.setdefault(prefix, []).append(item)
        self._sizes.add(len(prefix))

    def find(self, text: str) -> list[Patterned]:
        items, longest = self.items, len(text)
        return [
            item for size in self._sizes if size <= longest for item in items.get(text[:size], ())
        ]


class BashRules:
    def __init__(self, rules: Iterable[Rule], knowledge: Knowledge) -> None:
        self.knowledge = knowledge
        self.blanket: list[Rule] = []  # rules for the whole tool
        self.guards: list[Patterned] = []  # the other deny and ask rules
        self._allows = _Prefixes()
        self._wildcards = _Prefixes()  # guards with a wildcard in their program
        self._named: dict[str, list[Patterned]] = {}  # the other guards, by their program
        self._by_word: dict[str, dict[str, list[Patterned]]] = {}  # those again, filed on first use
        for rule in rules:
            pattern = _pattern(rule.spec or "*")
            if not pattern.words:
                self.blanket.append(rule)
            elif rule.verdict == Verdict.ALLOW:
                if not pattern.condition:
                    self._allows.add(" ".join(pattern.words), (rule, pattern))
            else:
                self.guards.append((rule, pattern))
                if GAP in pattern.program:
                    self._wildcards.add(pattern.program, (rule, pattern))
                else:
                    self._named.setdefault(pattern.program, []).append((rule, pattern))

    def allowing(self, argv: Sequence[str]) -> list[Patterned]:
        near = self._allows.find(" ".join(argv))
        return [(rule, pattern) for rule, pattern in near if pattern.allows(argv)]

    def naming(self, program: str) -> list[Patterned]:
        """The deny and ask rules that could be about this program."""
        return [*self._wildcards.find(program), *self._named.get(program, ())]

    def catching(self, call: Invocation) -> Iterator[tuple[Rule, CommandPattern, Match]]:
        """The deny and ask rules that match, or may. A pattern's condition is the caller's job."""
        candidates = self._wildcards.find(call.name)
        if call.name in self._named:
            candidates += self._candidates(call)
        for rule, pattern in candidates:
            if match := pattern.catches(call):
                yield rule, pattern, match

    def _candidates(self, call: Invocation) -> list[Patterned]:
        program = call.name
        if program not in self._by_word:
            self._by_word[program] = self._file(self._named[program])
        filed = self._by_word[program]
        if call.wild or any(isinstance(word, Unknown) for word in call.words):
            return self._named[program]  # a run-time argument could be any word
        keys = {"", *map(_key, [*call.words, *call.flags, *" ".join(call.argv).split()])}
        return [item for key in keys for item in filed.get(key, ())]

    def _file(self, items: list[Patterned]) -> dict[str, list[Patterned]]:
        """File each rule under the least used of the words that a match must have."""
        filed: dict[str, list[Patterned]] = {}
        for rule, pattern in items:
            wanted = pattern.wanted(self.knowledge)
            keys = [_key(word) for word in wanted.words if GAP not in word and " " not in word]
            if not (keys or pattern.wildcards or wanted.entry.subcommands):
                # An option will do, unless a call could spell it in a way that the data lacks.
                options, exact = wanted.entry.options, not wanted.entry.abbreviations
                keys = [_key(flag) for flag in wanted.flags if exact or flag in options]
            key = min(keys, key=lambda each: len(filed.get(each, ())), default="")
            filed.setdefault(key, []).append((rule, pattern))
        return filed


def _key(word: str) -> str:
    return word.usual if isinstance(word, Synonym) else plain(word).partition(":")[0]
