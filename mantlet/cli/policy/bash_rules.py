"""What the reports ask about one Bash rule, apart from any policy."""

from mantlet.policy.bash.judge import knowledge
from mantlet.policy.modes import UNMATCHED, Mode
from mantlet.policy.rulebook import Rulebook, Terms
from mantlet.rules.bash.arguments import Invocation
from mantlet.rules.bash.pattern import CommandPattern
from mantlet.rules.bash.unknown import GAP
from mantlet.rules.rule import Rule, Verdict


def rule_matches(rule: Rule, script: str) -> bool:
    """Whether a deny or ask rule meets any command of a script, or an allow rule is what a script
    needs. No file of any real workspace is looked at."""
    book = Rulebook([rule], "/nonexistent/workspace")
    terms = Terms(book, UNMATCHED[Mode.BYPASS])
    parts = list(book.scripts.judge(script, terms, book.workspace, exec_rules=True).walk())
    needs = (part.rule or part.effect == "read" for part in parts if part.kind != "path")
    return any(part.rule for part in parts) and (rule.verdict != Verdict.ALLOW or all(needs))


def covers(pattern: CommandPattern, other: CommandPattern) -> bool:
    """Whether, as allow rules, `pattern` matches all that `other` does."""
    if pattern.condition:
        return (pattern.words, pattern.condition) == (other.words, other.condition)
    if not other.words:
        return not pattern.words
    return pattern.allows(other.words) and (not other.open or pattern.takes_more)


def runs_any_code(pattern: CommandPattern) -> bool:
    """Whether, as an allow rule, it leaves the caller to choose what code runs."""
    if pattern.program == GAP:
        return True
    words = [word.replace(GAP, "") for word in pattern.command if word != GAP]
    call = Invocation(words, knowledge())
    chosen = call.operands or any(command for _, command in call.commands)
    chosen = chosen or any(option and role != "text" for role, _, option in call.values)
    return pattern.takes_more and call.entry.any_code and not (chosen or "inert" in call.tags)
