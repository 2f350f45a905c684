"""A set of rules, indexed on first use for each kind of call. It knows nothing of modes."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from mantlet.policy.places import home
from mantlet.rules.hosts import Endpoint, HostPattern
from mantlet.rules.paths import PathFilter
from mantlet.rules.rule import Rule, Verdict
from mantlet.rules.syntax import matches_name

if TYPE_CHECKING:
    from mantlet.policy.bash.judge import ScriptJudge

_ALL = tuple(Verdict)


class Rulebook:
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
    def scripts(self) -> "ScriptJudge":
        from mantlet.policy.bash.judge import ScriptJudge

        rules = [*self.of("Bash"), *(rule._replace(tool="Bash") for rule in self.of("*"))]
        return ScriptJudge(rules, self.allowlist, self.blocked_operators)

    def path_filter(self, access: str, verdicts: tuple[Verdict, ...] = _ALL) -> PathFilter:
        found = self._filters.get((access, verdicts))
        if found is None:
            rules = [rule for rule in self.of(access) if rule.verdict in verdicts]
            # Most policies only deny paths, so judging and the sandbox can share one filter.
            shared = verdicts != _ALL and len(rules) == len(self.of(access))
            found = (
                self.path_filter(access) if shared else PathFilter(rules, self.workspace, home())
            )
            self._filters[access, verdicts] = found
        return found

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
        return [rule for rule in self.of(tool) if matches_name(rule, name)]

    @cached_property
    def _hosts(self) -> list[tuple[Rule, HostPattern]]:
        rules = (*self.of("WebFetch"), *self.of("Network"))
        return [(rule, HostPattern.parse(rule.spec or "*")) for rule in rules]
