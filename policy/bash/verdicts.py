"""Settles one part's verdict from the rules that match it and the mode."""

from collections.abc import Sequence

from mantlet.policy.bash.part import Effect, Host, Kind, Part
from mantlet.rules.rule import Rule, Verdict


def settle(
    host: Host, kind: Kind, text: str, effect: Effect, rules: Sequence[Rule], note: str
) -> Part:
    unmatched = host.unmatched(effect)
    if not rules:
        return Part(kind, text, unmatched, "mode", effect, note)
    ranked = sorted(rules, key=rank, reverse=True)
    if unmatched == Verdict.DENY and ranked[0].verdict != Verdict.DENY:
        return Part(kind, text, unmatched, "mode", effect, note, None, ranked)
    return Part(kind, text, ranked[0].verdict, "rule", effect, note, ranked[0], ranked[1:])


def rank(rule: Rule) -> tuple[Verdict, int, str]:
    """Among rules of one verdict the longest is cited, whatever their order."""
    return rule.verdict, len(rule.text), rule.text
