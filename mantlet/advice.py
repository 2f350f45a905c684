"""What the commands and the agent suggest to the user about a policy. It decides nothing."""

from mantlet.policy.config.layer import Setting, checked_rule
from mantlet.policy.config.trust import CONFIG_FILES
from mantlet.policy.decision import Decision
from mantlet.policy.policy import Policy, StrPath
from mantlet.policy.text import shorten
from mantlet.rules.errors import ConfigError
from mantlet.rules.rule import Rule, Verdict
from mantlet.rules.tools import canonical_tool

_MOST_RULES_THINNED = 16  # each try judges the whole script again


def narrowest_rules(policy: Policy, decision: Decision, cwd: StrPath | None = None) -> list[str]:
    """The allow rules that would let this call through; none if no rules can."""
    tool, subject = decision.tool, decision.subject
    if decision.verdict == Verdict.ALLOW or canonical_tool(tool) is None:
        return []
    if tool == "Bash":
        parts = list(policy.judge_script(subject, cwd).walk())
    else:
        parts = [policy.judge_call(tool, subject, cwd)]
    grants = dict.fromkeys(part.grant for part in parts if part.verdict != Verdict.ALLOW)
    try:
        rules = [checked_rule(Verdict.ALLOW, grant or "", "") for grant in grants]
    except ConfigError:  # a part has no grant, or one that is too long to be a rule
        return []

    def enough(some: list[Rule]) -> bool:
        return policy.adding(some).decide(tool, subject, cwd=cwd).verdict == Verdict.ALLOW

    if not enough(rules):
        return []
    if len(rules) <= _MOST_RULES_THINNED:
        # A command's rule may already cover its paths.
        for rule in reversed(rules[1:]):
            if rule.tool != "Bash" and enough(fewer := [r for r in rules if r != rule]):
                rules = fewer
    return [rule.text for rule in rules]


def ignored(policy: Policy) -> list[str]:
    """A sentence for each file that holds something that waits for trust."""
    files: dict[str, list[Setting]] = {}
    for key, value, source in policy.merged.withheld:
        files.setdefault(source.rpartition(":")[0], []).append((key, value, source))
    changed = policy.trust.changed
    ended = f" A change to {shorten(changed[0])} ended your earlier trust." if changed else ""
    return [ignored_sentence(first, len(more)) + ended for first, *more in files.values()]


def ignored_sentence(withheld: Setting, more: int = 0) -> str:
    key, value, source = withheld
    if key == "permissions.allow":
        what = f"the allow rule {value}"
    elif key == "permissions.presets":
        what = f"what the preset {value} allows"
    elif isinstance(value, dict):
        what = f"{key}.{next(iter(value))}"
    else:
        what = f"{key} = {str(value).lower() if isinstance(value, bool) else value}"
    rest = f" (with {more} more in that file)" if more else ""
    file = source.rpartition(":")[0]
    trust = "mantlet trust" if file in CONFIG_FILES else f"mantlet trust --config {file}"
    return f"{source}: {shorten(what, 200)}{rest} is ignored until you run `{trust}`."
