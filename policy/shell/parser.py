"""Drives bashlex's LR tables with this package's lexer and actions."""

import functools
import re
from collections.abc import Callable

from mantlet.policy.cache import cached
from mantlet.policy.shell.lexer import END, Lexer
from mantlet.policy.shell.limits import (
    MAX_CHARACTERS,
    MAX_DEPTH,
    MAX_STEPS,
    TOO_DEEP,
    LimitError,
    ShellError,
    Tally,
)
from mantlet.policy.shell.nodes import (
    FIELDS,
    Assignment,
    Composite,
    Group,
    GroupKind,
    Node,
    Redirect,
    Simple,
    text_of,
)
from mantlet.policy.shell.scanner import Scanner
from mantlet.rules.lite import Any, TypeAlias

_Action: TypeAlias = Callable[[list[Any]], object]
_OPENERS = ("LEFT_PAREN", "LEFT_CURLY", "IF", "CASE", "DO")
_CLOSERS = ("RIGHT_PAREN", "RIGHT_CURLY", "FI", "ESAC", "DONE")
# Text that is sure to cost a step. Counting these refuses a huge script without parsing it.
_PLAIN_STEP = (
    r"""[ \t]*+(?>[^ \t\n'"\\#;&|<>()`$]++|[;&|>\n]++|\$\w++|\$?\(|\)|'[^']*+'"""
    r"""|"(?>(?:[^"\\`$]++|\$\w)*)")"""
)


def read(script: str, tally: Tally) -> Group:
    """The tree of a script. Raises ShellError."""
    if len(script) > MAX_CHARACTERS:
        raise LimitError(f"is longer than the limit of {MAX_CHARACTERS:,} characters")
    if "\0" in script:
        raise ShellError("is not valid bash: it holds a NUL character")
    tally.spend(len(script) // 1000)
    if len(script) > MAX_STEPS and re.match(f"(?>{_PLAIN_STEP}){{{MAX_STEPS}}}", script):
        tally.spend(MAX_STEPS)
    return _parse(Scanner(script, tally, _parse), enclosed=False)


def _parse(source: Scanner, enclosed: bool) -> Group:
    """Parse as the inside of a subshell, which a `)` ends if `enclosed`, or else the text's end."""
    source.tally.descend()
    lexer = Lexer(source, enclosed)
    kind, value = lexer.next()
    while kind == "NEWLINE":
        kind, value = lexer.next()
    empty = kind == ("RIGHT_PAREN" if enclosed else END)
    tree = Group("list", [] if empty else _commands(lexer, kind, value))
    if enclosed and lexer.documents:
        raise source.error("a here-document that outlasts its `$(...)`")
    source.tally.depth -= 1
    return tree


def _commands(lexer: Lexer, kind: str, value: object) -> list[Node]:
    """The usual LR loop, started as if a `(` had just been read."""
    table, columns, productions = _grammar()
    source = lexer.source
    states = [table[0][columns["LEFT_PAREN"]]]
    values: list[Any] = [None]
    nesting = 0
    while True:
        ended = kind == END
        token = "RIGHT_PAREN" if ended else kind
        column = columns[token]
        while (step := table[states[-1]][column]) < 0:
            made, size, action = productions[-step]
            if size != 1:
                cut = len(values) - size
                values[cut:] = [action(values[cut:]) if action else None]
                states[cut:] = [table[states[cut - 1]][made]]
            else:  # the same, but faster, for the commonest case
                if action:
                    values[-1] = action(values[-1:])
                states[-1] = table[states[-2]][made]
        closes = token == "RIGHT_PAREN" and len(states) == 2  # it matches that first `(`
        if step and closes and ended != lexer.enclosed:
            commands = _flat("list", values[1]).children
            if len(commands) > 1:
                source.tally.operators["\n"] = None
            return commands
        if ended and lexer.before in ("BANG", "TIME", "TIMEOPT", "TIMEIGN"):
            kind = lexer.before = "NEWLINE"  # these may stand alone, on a line that ends
            continue
        if ended or not step or closes:
            raise source.error("an unexpected " + ("end" if ended else _spelling(value)))
        if token != "WORD":
            nesting = _nesting(source.tally, token, nesting)
        states.append(step)
        values.append(value)
        kind, value = lexer.next()


def _nesting(tally: Tally, token: str, nesting: int) -> int:
    """Refuse deep nesting as soon as it opens. A pattern's `)` makes this count low, never high."""
    if token in _OPENERS:
        nesting += 1
        if nesting > MAX_DEPTH:
            raise LimitError(TOO_DEEP)
    elif token in _CLOSERS:
        nesting -= 1
    elif token == "NEWLINE" and nesting:
        tally.operators["\n"] = None
    return nesting


def _spelling(value: object) -> str:
    if value == "\n":
        return "end of line"
    return f"`{text_of(value)[:40]}`" if isinstance(value, str | Composite) else "word"


def _nodes(values: list[Any]) -> list[Node]:
    return [value for value in values if isinstance(value, Simple | Group)]


def _flat(kind: GroupKind, node: Node) -> Group:
    """`node` if it is an open group of this kind, so that long lists stay shallow."""
    if isinstance(node, Group) and node.kind == kind and not node.redirects:
        return node
    return Group(kind, [node])


def _simple(values: list[Any]) -> Simple:
    command: Simple = values[0] if len(values) == 2 else Simple()
    element = values[-1]
    if isinstance(element, Redirect):
        command.redirects.append(element)
    elif isinstance(element, Assignment):
        command.assignments.append(element)
    else:
        command.words.append(element)
    return command


def _list(values: list[Any]) -> Node:
    left, operator, _, *rest = values
    if operator in ("&&", "||"):
        chain = _flat("chain", left)
        chain.children.append(rest[0])
        chain.labels.append(operator)
        return chain
    group = _flat("list", left)
    if operator == "&":
        group.children[-1:] = [Group("subshell", group.children[-1:])]
    group.children += rest
    return group


def _pipeline(values: list[Any]) -> Node:
    if values[1] == "|&":
        values[0].redirects.append(Redirect("2", ">&", "1"))
    group = _flat("pipeline", values[-1])
    group.children.insert(0, values[0])
    return group


def _compound(kind: GroupKind) -> Callable[[list[Any]], Group]:
    """Gathers every command among the values, with what their words run and their redirects."""

    def action(values: list[Any]) -> Group:
        group = Group(kind, [])
        for value in values:
            if isinstance(value, Simple | Group):
                group.children.append(value)
            elif isinstance(value, Composite):
                group.children += value.effects
            elif isinstance(value, list):
                group.redirects = value
        return group

    return action


def _branches(values: list[Any]) -> Group:
    group = Group("branches", [])
    for node in _compound("branches")(values).children:
        nested = _flat("branches", node).children
        if group.children:
            group.children += nested
        else:
            group.children = nested
    return group


def _for(values: list[Any]) -> Group:
    name = text_of(values[1])
    words = next((value for value in values if isinstance(value, list)), None)
    if words is None or values[0] == "select":
        words = [*(words or ()), Composite([(FIELDS, "$@", "@")], [])]
    loop = Assignment(name, words, f"{values[0]} {name}", whole=False, sure=True)
    return Group("list", [loop, Group("loop", _nodes(values))])


def _append(values: list[Any]) -> list[Any]:
    items: list[Any] = values[0] if len(values) == 2 else []
    items.append(values[-1])
    return items


def _function(values: list[Any]) -> Group:
    name = values[0] if len(values) == 5 else values[1]
    return Group("function", values[-1:], text_of(name))


def _coproc(values: list[Any]) -> Group:
    group = Group("list", [_compound("subshell")(values)])
    if isinstance(values[1], str | Composite):
        name = text_of(values[1])
        group.children.append(Assignment(name, ["0"], f"coproc {name}"))
    return group


# Actions for every production of a name, then for those of more than one symbol.
_ALWAYS: dict[str, _Action] = {
    "simple_command": _simple,
    "word_list": _append,
    "redirection_list": _append,
    "pattern": _branches,
    "timespec": lambda values: "time",
}
_LONG: dict[str, _Action] = {
    "redirection": lambda values: values[0],
    "list": lambda values: values[1],
    "compound_list": lambda values: values[1],
    "list0": _list,
    "list1": _list,
    "pipeline": _pipeline,
    "pipeline_command": lambda values: Group("not" if values[0] == "!" else "list", _nodes(values)),
    "command": _compound("list"),
    "function_body": _compound("list"),
    "cond_command": _compound("list"),
    # The extra level keeps a following && or & from joining the commands inside.
    "group_command": lambda values: Group("list", [Group("list", _nodes(values))]),
    "subshell": _compound("subshell"),
    "coproc": _coproc,
    "shell_command": _compound("loop"),
    "arith_for_command": _compound("loop"),
    "for_command": _for,
    "select_command": _for,
    "function_def": _function,
    **dict.fromkeys(("if_command", "elif_clause", "case_command", "case_clause"), _branches),
    **dict.fromkeys(("case_clause_sequence", "pattern_list"), _branches),
}


@functools.cache
def _grammar() -> tuple[list[memoryview], dict[str, int], list[tuple[int, int, _Action | None]]]:
    # The release is pinned, so its name stands for its content.
    rows, columns, productions = cached("bash-grammar", b"bashlex 0.18", _bashlex_tables)
    actions = [
        (columns[name], size, _ALWAYS.get(name) or (_LONG.get(name) if size > 1 else None))
        for name, size in productions
    ]
    return [memoryview(row).cast("h") for row in rows], columns, actions


def _bashlex_tables() -> tuple[list[bytes], dict[str, int], list[tuple[str, int]]]:
    """A row for each state and a column for each symbol, as bytes since those load at once. A cell
    holds the next state, or minus the number of the production to reduce by, or 0 for an error."""
    from array import array

    from bashlex.parser import yaccparser as parser  # this rebuilds the tables, which is slow

    rows = [parser.action[n] | parser.goto[n] for n in range(len(parser.action))]
    productions = [(production.name, production.len) for production in parser.productions]
    symbols = sorted({name for name, _ in productions}.union(*rows))
    table = [array("h", [row.get(symbol) or 0 for symbol in symbols]).tobytes() for row in rows]
    return table, {symbol: n for n, symbol in enumerate(symbols)}, productions
