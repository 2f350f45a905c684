"""What bash's own builtins assign and evaluate."""

import re
from collections.abc import Iterator

from mantlet.policy.bash.values import known_values, unknown
from mantlet.policy.shell.arithmetic import evaluate
from mantlet.policy.shell.nodes import FIELDS, QUOTED, REPARSED, Assignment, Node, Opaque
from mantlet.rules.bash.arguments import Invocation
from mantlet.rules.bash.unknown import GAP, Unknown, shape_of, tail

_NAME = r"([A-Za-z_][A-Za-z0-9_]*)(?:\[(?:[0-9]+|[@*])\])?"
_COUNT = r"%[^A-Za-z%]*+[hjlLtz]*+n"
# Under any other option of `set` or `shopt`, later commands may not mean what they seem to.
_PLAIN_SETTINGS = (
    "errexit", "nounset", "pipefail", "xtrace", "verbose", "noclobber", "errtrace", "noglob",
    "nullglob", "failglob", "globstar", "nocasematch", "inherit_errexit", "lastpipe",
)  # fmt: skip


def effects(call: Invocation, *, listed: bool) -> Iterator[Node]:
    """`listed` says that the command's input is a list of names."""
    if call.entry.operands == ["test"]:
        yield from _test(call)
    for role, value, _ in call.values:
        shape = shape_of(value)
        if role == "setting" and value not in _PLAIN_SETTINGS:
            yield Opaque(value, "changes how bash reads later commands")
        elif role == "format":
            if any(
                "%" in each and re.search(_COUNT, each) for each in known_values(value) or [shape]
            ):
                yield Opaque(value, "assigns to a variable that an argument names")
        elif role == "arithmetic":
            yield from evaluate([(QUOTED if GAP not in shape else FIELDS, value, None)])
        elif role == "name" and (found := re.fullmatch(_NAME, shape)):
            yield Assignment(found[1], [unknown("", tame=listed)], f"{call.name} {value}")
        elif role == "declaration" and (found := re.match(_NAME + r"(\+?=|\Z)", shape)):
            yield from _declaration(call, value, found)
        elif role in ("name", "declaration"):
            yield Opaque(value, "is evaluated as a variable's name")


def _declaration(call: Invocation, value: str, found: re.Match[str]) -> Iterator[Node]:
    if found[2]:
        given = tail(value, found.end())
        if given.startswith("("):
            yield Opaque(value, REPARSED)
        appended = unknown(given, tame=False) if found[2] == "+=" else given
        # `local` fails outside a function, and so may the others with an option.
        sure = call.name != "local" and not call.flags and "[" not in found[0]
        assignment = Assignment(found[1], [appended], value, sure=sure)
        declares = call.name not in ("export", "readonly") or call.flags
        assignment.reparsed = bool(declares) and shape_of(given).startswith(GAP)
        yield assignment
    elif call.name != "export":
        yield Assignment(found[1], [""], f"{call.name} {value}")
    if {"-a", "-A"} & call.flags.keys() or "[" in found[0]:
        yield Assignment(found[1], [], value, whole=False)


def _test(call: Invocation) -> Iterator[Node]:
    """`test -v 'a[$(cmd)]'` runs the command, and a run-time word could supply either half."""
    exposed = False
    for word in call.argv[1:]:
        values = known_values(word)
        doubtful = values is None and not (isinstance(word, Unknown) and word.tame)
        splits = isinstance(word, Unknown) and word.splits
        if (exposed or splits) and (doubtful or any("[" in value for value in values or ())):
            yield Opaque(word, "may be evaluated as a variable's name")
        exposed = doubtful or "-v" in (values or ())
