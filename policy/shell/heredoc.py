"""Finds where a here-document ends, and what expanding it runs."""

import re

from mantlet.policy.shell.nodes import QUOTED, VALUE, Composite, Node, Redirect
from mantlet.policy.shell.scanner import Scanner

_MAX_DELIMITER = 1000
_CONTINUATIONS = r"(?>(?:\\\n)*)"
# Text and plain variables, which run nothing.
_IDLE = r"(?s)(?>(?:[^\\$`]++|\$(?:[\w$]|\{\w++\}|(?![({\[]))|\\.?){1,1000})"


def read_body(
    source: Scanner, redirect: Redirect, delimiter: str, *, quoted: bool, enclosed: bool
) -> None:
    """Read the lines after the newline just scanned, as the target of `redirect`."""
    if len(delimiter) > _MAX_DELIMITER or "\n" in delimiter:
        raise source.error("a here-document delimiter that is not one short line")
    source.tally.spend(10 + len(delimiter))
    text, start = source.text, source.pos
    strip_tabs = redirect.operator == "<<-"
    end = source.pos = len(text)  # bash lets the end of the script close it
    for found in _last_line(delimiter, quoted, strip_tabs, enclosed).finditer(text, start - 1):
        source.tally.spend()
        line = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
        backslashes = len(line) - len(line.rstrip("\\"))
        continued = backslashes % 2 == 1 and found.start() >= start
        if quoted or not continued:
            end = found.start() + 1
            source.pos = found.end() + 1 if text.startswith("\n", found.end()) else found.end()
            break
    body = text[start:end]
    if strip_tabs:
        body = re.sub(r"\n\t+", "\n", body.lstrip("\t"))
    if quoted:
        redirect.target = body
    else:
        # Pairs of backslashes are set aside, so that only a lone one escapes.
        body = body.replace("\\\\", "\0").replace("\\\n", "")
        plain = body.replace("\\$", "$").replace("\\`", "`").replace("\0", "\\")
        effects = _effects(Scanner(body.replace("\0", "\\\\"), source.tally, source.parse))
        redirect.target = Composite([(QUOTED, plain, None)], effects)


def _effects(body: Scanner) -> list[Node]:
    """What expanding an unquoted body runs."""
    while body.pos < len(body.text):
        body.tally.spend()
        if body.match(_IDLE):
            continue
        if body.text[body.pos] == "$":
            body.dollar(quoted=True)
        else:
            body.backticks(VALUE, "$`\\")
    return body.effects


def _last_line(delimiter: str, quoted: bool, strip_tabs: bool, enclosed: bool) -> re.Pattern[str]:
    gap = "" if quoted else _CONTINUATIONS
    indent = rf"(?:\t{gap})*" if strip_tabs else ""
    word = "".join(re.escape(char) + gap for char in delimiter)
    # Inside $(...), bash also stops at a line that starts with the delimiter and holds a `)`.
    after = r"(?=\n|\Z|[^\n)]*+\))" if enclosed else r"(?=\n|\Z)"
    # A run of continuations is tried once, from its start.
    fresh = "" if quoted else r"(?<!\n\\\n)"
    return re.compile(rf"\n{fresh}{gap}{indent}{word}{after}")
