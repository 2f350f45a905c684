"""Tells when a command prints nothing but a list, which is then safe to use as arguments.

The kinds are `names` of files, `paths` that end in NUL, `commits` and `numbers`.
"""

from mantlet.policy.bash.values import Listing, are_numbers, is_tame, known_values
from mantlet.rules.bash.arguments import Invocation
from mantlet.rules.bash.unknown import ANY_NAME, sketches_of

_COMMIT_FORMATS = ("%H", "%h", "format:%H", "format:%h")
_MOST_SOUGHT = 16


def printed_by(call: Invocation, given: str) -> str:
    """The kind of list that a call prints when its input is of the kind `given`, or ""."""
    if "prints" in call.tags:
        return "commits" if _logs_commits(call) else ""
    kind = next((tag for tag in ("names", "paths") if tag in call.tags), call.entry.output)
    reads = any(role == "read" for role, _, _ in call.values)
    if kind == "filter":
        # A filter may add words, such as a heading, and arithmetic would evaluate those.
        return "" if reads or given == "numbers" or "here" in call.tags else given
    if kind == "commits" and (call.unlisted or not all(map(is_tame, call.operands))):
        return ""  # `git rev-parse` repeats what it does not know
    if kind == "numbers" and (reads or call.unlisted or not _has_numeric_operands(call)):
        return ""
    if kind in ("names", "paths"):
        kind = Listing(kind)
        kind.sought = sought_by(call)
    return kind


def sought_by(call: Invocation) -> list[str]:
    """The files that a listing singles out, so that path rules meet what is then done to them."""
    given = [
        each
        for role, value, option in call.values
        if role in ("list", "read") and not option
        for each in known_values(value) or ()
    ][:_MOST_SOUGHT]
    patterns = _found_by(call, given) if call.name == "find" else set(given) - {"."}
    return [each for pattern in sorted(patterns)[:_MOST_SOUGHT] for each in sketches_of(pattern)]


def _found_by(call: Invocation, operands: list[str]) -> set[str]:
    starts = {each for each in operands if each not in ("(", ")", "!")} or {"."}
    flags = call.flags
    if "narrows" not in call.tags and "-maxdepth" not in flags and "f" in flags.get("-type", "f"):
        return starts  # all that they hold
    names = [*flags.get("-name", ()), *flags.get("-iname", ())]
    if "!" in operands or "-not" in flags or "-prune" in flags:
        names = []  # it may name them to leave them out
    names = [each for name in names for each in known_values(name) or ()][:_MOST_SOUGHT]
    return {f"{start.rstrip('/')}/{ANY_NAME}/{name}" for start in starts for name in names or "*"}


def _logs_commits(call: Invocation) -> bool:
    """Whether it is `git log --format=%H`, with no other option than a count."""
    formats = [each for flag in call.tags["prints"] for each in call.flags[flag] or [""]]
    others = call.flags.keys() - {"-n", "--format"}
    return (
        call.entry.name == "git log"
        and all(each in _COMMIT_FORMATS for each in formats)
        and all(flag[1:].isdigit() for flag in others)
    )


def _has_numeric_operands(call: Invocation) -> bool:
    if call.entry.numbers:
        return len(call.operands) == 1 and call.operands[0] in call.entry.numbers
    return all(are_numbers(known_values(operand) or [operand]) for operand in call.operands)
