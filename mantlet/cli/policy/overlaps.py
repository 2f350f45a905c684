"""Finds the rules that match all that another rule does, without trying every pair."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

from mantlet.cli.policy.bash_rules import covers
from mantlet.policy.bash.judge import knowledge
from mantlet.policy.places import home
from mantlet.policy.rulebook import Rulebook
from mantlet.rules.bash.index import BashRules
from mantlet.rules.bash.pattern import CommandPattern, Match
from mantlet.rules.bash.unknown import GAP
from mantlet.rules.hosts import Endpoint, HostPattern
from mantlet.rules.paths import real_path, split_pattern
from mantlet.rules.rule import Rule

_ANYTHING = "\x01" * 64  # stands for "any text": only a wildcard can match it
_PATH_WILDCARD = r"[*?]|\[.*?\]"
_NOT_FIXED = r"\x01+|[?\\]|\[.*\]"  # in a sample
_SNIPPET = 10  # characters

_command = cache(CommandPattern)


class Overlaps:
    """To cover a rule, another must match its samples, so they must hold that one's fixed text.

    Each rule is filed under its rarest snippet of fixed text, and tried only where that occurs.
    """

    def __init__(self, rules: Sequence[Rule], workspace: str) -> None:
        self._workspace = workspace
        # Of rules that differ only in where and how they were written, the first speaks for all.
        firsts: dict[Rule, Rule] = {}
        for rule in rules:
            firsts.setdefault(rule._replace(text="", source="", reason=""), rule)
        self._rules = list(firsts.values())
        self._commands = BashRules((r for r in self._rules if r.tool == "Bash"), knowledge())
        snippets = [self._snippets(rule) for rule in self._rules]
        uses = Counter(snippet for some in snippets for snippet in some)
        self._filed: dict[str, list[int]] = {}
        for position, some in enumerate(snippets):
            rarest = min(some, key=lambda snippet: (uses[snippet], -len(snippet)), default="")
            self._filed.setdefault(rarest, []).append(position)
        self._sizes = {len(snippet) for snippet in self._filed}

    def covering(self, rule: Rule) -> list[Rule]:
        """The rules that match the least and the most that `rule` could match."""
        samples = self._samples(rule)
        text = samples[0].replace(_ANYTHING, GAP).lower()
        held = {snippet for size in self._sizes for snippet in _slices(text, size)}
        positions = sorted(n for snippet in held & self._filed.keys() for n in self._filed[snippet])
        book = Rulebook((self._rules[n] for n in positions), self._workspace)
        return [*_matching(book, rule, samples), *book.of("*"), *self._respelled(rule)]

    def _respelled(self, rule: Rule) -> list[Rule]:
        """The stricter Bash rules that match it however it is spelled: `rm -rf` for `rm -fr`."""
        if rule.tool != "Bash" or not rule.spec or (own := _command(rule.spec)).wildcards:
            return []
        return [
            other
            for other, pattern, match in self._commands.catching(own.wanted(knowledge()))
            if other.verdict > rule.verdict and match == Match.YES and not pattern.condition
            if pattern.takes_more or own.exact
        ]

    def _samples(self, rule: Rule) -> list[str]:
        """Subjects that the rule matches, with _ANYTHING for each of its wildcards."""
        spec = rule.spec or "*"
        if rule.tool == "Bash":
            return [" ".join(_command(spec).words).replace(GAP, _ANYTHING)]
        if rule.tool in ("WebFetch", "Network"):
            host, _, below = HostPattern.parse(spec)
            return [f"{_ANYTHING}.{host}" if below else host]
        if rule.tool not in ("Read", "Edit"):
            return [spec.replace("*", _ANYTHING)]
        base, segments, folders_only = split_pattern(rule.spec or "**")
        start = {"/": "", "~": home(), ".": self._workspace}[base]
        names = [*segments, "*"] if folders_only else segments
        paths = []
        for folders in [], [_ANYTHING] * 3:  # `**` as no folder, and as several
            spread = [name for each in names for name in (folders if each == "**" else [each])]
            path = re.sub(_PATH_WILDCARD, _ANYTHING, "/".join([start, *spread]))
            paths.append(os.path.normpath(path))
        return paths

    def _snippets(self, rule: Rule) -> list[str]:
        """Pieces of text that everything which the rule matches holds."""
        sample = self._samples(rule)[-1]
        if rule.tool in ("WebFetch", "Network") and "/" in sample:
            address, _, bits = sample.partition("/")  # a range fixes its first bytes
            sample = "" if ":" in address else ".".join(address.split(".")[: int(bits) // 8])
        runs = re.split(_NOT_FIXED, sample.removeprefix(self._workspace).lower())
        # A wildcard may stand for the separator beside it too, as in `a/**/b` and `*.example.com`.
        runs = [run.strip("/.") for run in runs]
        snippets = [each for run in runs if run for each in _slices(run, min(len(run), _SNIPPET))]
        if rule.tool in ("Read", "Edit") and split_pattern(rule.spec or "**").base != ".":
            target = real_path(sample).lower()  # such a pattern also matches where a link leads
            return [snippet for snippet in snippets if snippet in target]
        return snippets


def _slices(text: str, size: int) -> list[str]:
    return [text[at : at + size] for at in range(len(text) - size + 1)]


def _matching(book: Rulebook, rule: Rule, samples: list[str]) -> list[Rule]:
    spec = rule.spec or "*"
    if rule.tool == "Bash":
        return [
            other
            for other in book.of("Bash")
            if other.spec is None or covers(_command(other.spec), _command(spec))
        ]
    if rule.tool in ("WebFetch", "Network"):
        endpoint = Endpoint(samples[0], HostPattern.parse(spec).port or 0)
        return [] if "/" in endpoint.host else book.for_host(rule.tool, endpoint)
    if rule.tool not in ("Read", "Edit"):
        return book.for_name(rule.tool, samples[0])
    least, most = (book.path_filter(rule.tool).rules_for(path, False) for path in samples)
    # An exception may open just the part that `rule` is about.
    several = re.search(r"[*?[]|/$", spec)
    return [other for other in least if other in most and not (other.exceptions and several)]
