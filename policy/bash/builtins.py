"""What bash's own builtins assign and evaluate."""

import re
from collections.abc import Iterator

from mantlet.policy.bash.values import item_of, known_values, unknown
from mantlet.policy.shell.arithmetic import evaluate
from mantlet.policy.shell.nodes import FIELDS, QUOTED, REPARSED, Assignment, Node, Opaque
from mantlet.rules.bash.arguments import Invocation
from mantlet.rules.bash.unknown import GAP, Unknown, shape_of, tail

_NAME = r"([A-Za-z_][A-Za-z0-9_]*)(?:\[(?:[0-9]+|[@*])\])?"
_COUNT = r"%[^A-Za-z%]*+[hjlLtz]*+n"  # printf's %n


def effects(call: Invocation, *, listed: str) -> Iterator[Node]:
    """`listed` is the kind of list that the command's input is, if any."""
    if call.entry.operands == ["test"]:
        yield from _test(call)
    for role, value, _ in call.values:
        shape = shape_of(value)
        if role == "setting" and not call.knowledge.is_a("plain_shell_option", value):
            yield Opaque(value, "changes how bash reads later commands")
        elif role == "format":
            formats = known_values(value) or [shape]
            if any("%" in each and re.search(_COUNT, each) for each in formats):
                yield Opaque(value, "assigns to a variable that an argument names")
        elif role == "arithmetic":
            yield from evaluate([(QUOTED if GAP not in shape else FIELDS, value, None)])
        elif role == "name" and (found := re.fullmatch(_NAME, shape)):
            yield Assignment(found[1], [item_of(listed, "")], f"{call.name} {value}")
        elif role == "declaration" and (found := re.match(_NAME + r"(\+?=|\Z)", shape)):
            yield from _declaration(call, value, found)
        elif role in ("name", "declaration"):
            yield Opaque(value, "is evaluated as a variable's name")


def _declaration(call: Invocation, value: str, found: re.Match[str]) -> Iterator[Node]:
    name, operator, indexed = found[1], found[2], "[" in found[0]
    if operator:
        given = tail(value, found.end())
        if given.startswith("("):
            yield Opaque(value, REPARSED)
        held = unknown(given, tame=False) if operator == "+=" else given
        # `local` fails outside a function, and so may the others with an option.
        sure = call.name != "local" and not call.flags and not indexed
        assignment = Assignment(name, [held], value, sure=sure)
        declares = call.name not in ("export", "readonly") or bool(call.flags)
        assignment.reparsed = declares and shape_of(given).startswith(GAP)
        yield assignment
    elif call.name != "export":
        yield Assignment(name, [""], f"{call.name} {value}")
    if indexed or "-a" in call.flags or "-A" in call.flags:
        yield Assignment(name, [], value, whole=False)  # from here on it is an array


def _test(call: Invocation) -> Iterator[Node]:
    """`test -v 'a[$(cmd)]'` runs the command, and a run-time word could supply either half."""
    exposed = False  # the word before may be -v
    for word in call.argv[1:]:
        values = known_values(word)
        doubtful = values is None and not (isinstance(word, Unknown) and word.tame)
        splits = isinstance(word, Unknown) and word.splits
        if (exposed or splits) and (doubtful or any("[" in value for value in values or ())):
            yield Opaque(word, "may be evaluated as a variable's name")
        exposed = doubtful or "-v" in (values or ())
