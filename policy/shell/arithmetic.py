"""What bash evaluates when it takes text as arithmetic."""

import re

from mantlet.policy.shell.nodes import (
    NUMBER,
    PIPE,
    TEXT,
    Arithmetic,
    Assignment,
    Group,
    Node,
    Opaque,
    Piece,
    joined,
)

_TERM = r"([\w#@\0]+)(\s*=(?!=))?"  # a name or number, and whether it is assigned to


def evaluate(pieces: list[Piece]) -> list[Node]:
    """The variables that an expression reads and sets. A subscript in any text that it
    evaluates, such as `a[$(cmd)]`, runs a command."""
    text = joined(pieces)
    opaque: list[Node] = [Opaque(text, "is evaluated as arithmetic, which can run commands")]
    origins: list[str | Group] = []
    effects: list[Node] = []
    shape = ""  # the text, with a NUL for each expansion
    for kind, written, origin in pieces:
        if kind not in TEXT and kind != NUMBER:
            if origin is None or kind == PIPE:
                return opaque
            origins.append(origin)
        shape += written if kind in TEXT else "\0"
    if "$" in shape or "`" in shape:
        return opaque
    for term, assigned in re.findall(_TERM, shape):
        if term[0].isdigit() or not term.strip("\0"):
            continue
        if not term.isidentifier():
            return opaque
        if assigned:
            effects.append(Assignment(term, ["0"], text))
        else:
            origins.append(term)
    return [*effects, Arithmetic(text, origins)] if origins else effects
