"""A set of rules, and how they and the mode settle a verdict."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from mantlet.policy.decision import Effect, Kind, Part
from mantlet.policy.places import home
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.paths import PathFilter
from mantlet.rules.rule import Rule, Verdict

if TYPE_CHECKING:
    from mantlet.policy.bash.judge import ScriptJudge
    from mantlet.rules.hosts import Endpoint, HostPattern

_ALL = tuple(Verdict)


class Rulebook:
    """Rules, indexed on first use for each kind of call. It knows nothing of modes."""

    def __init__(
        self,
        rules: Iterable[Rule],
        workspace: str,
        allowlist: bool = False,
        blocked_operators: Sequence[str] = (),
    ) -> None:
        self.rules = tuple(rules)
        self.workspace = workspace
        self.allowlist, self.blocked_operators = allowlist, blocked_operators
        self._filters: dict[tuple[str, tuple[Verdict, ...]], PathFilter] = {}
        self._by_tool: dict[str, list[Rule]] = {}
        for rule in self.rules:
            self._by_tool.setdefault(rule.tool, []).append(rule)

    def of(self, tool: str) -> Sequence[Rule]:
        return self._by_tool.get(tool, ())

    @cached_property
    def scripts(self) -> ScriptJudge:
        from mantlet.policy.bash.judge import ScriptJudge

        return ScriptJudge(self)

    def path_filter(self, access: str, verdicts: tuple[Verdict, ...] = _ALL) -> PathFilter:
        if (access, verdicts) not in self._filters:
            rules = [rule for rule in self.of(access) if rule.verdict in verdicts]
            if verdicts != _ALL and len(rules) == len(self.of(access)):
                # Most policies only deny paths, so judging and the sandbox can share one filter.
                found = self.path_filter(access)
            else:
                found = PathFilter(rules, self.workspace, home())
            self._filters[access, verdicts] = found
        return self._filters[access, verdicts]

    def for_path(self, access: str, link: str, target: str, is_dir: bool) -> list[Rule]:
        """Deny and ask rules that match the link or its target, and allow rules that match both."""
        paths = self.path_filter(access)
        named = paths.rules_for(link, is_dir)
        if link == target:
            return named
        opened = paths.rules_for(target, is_dir)
        both = set(named).intersection(opened)
        either = dict.fromkeys(named + opened)
        return [rule for rule in either if rule.verdict != Verdict.ALLOW or rule in both]

    def for_host(self, tool: str, endpoint: Endpoint) -> list[Rule]:
        """A host denied to WebFetch or to commands is denied to both. Allows do not cross."""
        return [
            rule
            for rule, pattern in self._hosts
            if (rule.tool == tool or (rule.verdict != Verdict.ALLOW and rule.spec is not None))
            and pattern.matches(endpoint, widely=rule.verdict != Verdict.ALLOW)
        ]

    def for_name(self, tool: str, name: str) -> list[Rule]:
        """The rules for an MCP tool (`server__tool`), an agent or a skill."""
        return [rule for rule in self.of(tool) if _matches_name(rule, name)]

    @cached_property
    def _hosts(self) -> list[tuple[Rule, HostPattern]]:
        from mantlet.rules.hosts import HostPattern

        rules = (*self.of("WebFetch"), *self.of("Network"))
        return [(rule, HostPattern.parse(rule.spec or "*")) for rule in rules]


class Terms:
    """What a call is judged on: rules, and a verdict for each effect where none of them matches."""

    __slots__ = ("book", "confined", "unmatched", "workspace")

    def __init__(
        self, book: Rulebook, unmatched: Mapping[Effect, Verdict], confined: bool = True
    ) -> None:
        self.book = book
        self.confined = confined  # a sandbox keeps commands from changing what lies outside
        self.unmatched = unmatched
        self.workspace = book.workspace

    def settle(
        self, kind: Kind, text: str, effect: Effect, rules: Sequence[Rule], note: str = ""
    ) -> Part:
        """The part for something that these rules match. The strictest of them wins."""
        unmatched = self.unmatched[effect]
        if not rules:
            return Part(kind, text, unmatched, "mode", effect, note)
        winner, *lost = ranked(rules)
        if unmatched == Verdict.DENY and winner.verdict != Verdict.DENY:  # nothing lifts `plan`
            return Part(kind, text, unmatched, "mode", effect, note, None, [winner, *lost])
        return Part(kind, text, winner.verdict, "rule", effect, note, winner, lost)


def ranked(rules: Iterable[Rule]) -> list[Rule]:
    """Strictest first, then longest, so that their order never changes which one is cited."""
    return sorted(rules, key=lambda rule: (rule.verdict, len(rule.text), rule.text), reverse=True)


def _matches_name(rule: Rule, name: str) -> bool:
    if rule.spec is None:
        return True
    if rule.verdict == Verdict.ALLOW:
        return fnmatchcase(name, rule.spec)
    return fnmatchcase(name.lower(), rule.spec.lower())
