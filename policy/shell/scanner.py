"""Scans one word: its quotes, and every expansion that can hold a command."""

import re
from collections.abc import Callable

from mantlet.policy.shell.arithmetic import evaluate
from mantlet.policy.shell.limits import ShellError, Tally
from mantlet.policy.shell.nodes import (
    BARE,
    FIELDS,
    NUMBER,
    PIPE,
    QUOTED,
    VALUE,
    Assignment,
    Composite,
    Group,
    Node,
    Opaque,
    Piece,
)

# Groups repeat as `(?>(...)*)`, since `(...)*+` is broken in Python before 3.11.5.
_BARE = re.compile(r"""[^ \t\n;&|()<>'"\\$`]+""")
# The rest are compiled on first use, which most cold starts never reach.
_TEXT = r'[^"\\$`]+'
_DOCUMENT = r"[^\\$`]+"
_ENCLOSED = r"""[^][(){}<>'"\\$`]+"""
_NAME = r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]"
_PARAMETER = r"([#!](?=[\w@*#?$!]))?([A-Za-z_][A-Za-z0-9_]*|[0-9]+|[@*#?$!-])"
_PARENTHESES = r"""(?s)[()]|\\.|'[^']*+'|"(?>(?:[^"\\]++|\\.)*)\""""
_UNQUOTED_RUN = r"""(?>(?:[^ \t\n'"`\\#]++|\\\n(?![ \t]))*)"""
_OPENERS = {")": "(", "]": "["}  # braces do not nest in `${...}`


class Scanner:
    """A position in a text. `effects` gathers what the words scanned so far run or evaluate."""

    def __init__(self, text: str, tally: Tally, parse: "Callable[[Scanner, bool], Group]") -> None:
        self.text = text
        self.pos = 0
        self.tally = tally
        self.parse = parse
        self.effects: list[Node] = []
        self.has_continuations = "\\\n" in text
        self._joined = 0  # up to here they have been dropped

    def error(self, problem: str) -> ShellError:
        line = self.text.count("\n", 0, min(self.pos, len(self.text)) - 1) + 1
        return ShellError(f"is not valid bash: {problem} on line {line}")

    def match(self, pattern: str) -> re.Match[str] | None:
        found = re.compile(pattern).match(self.text, self.pos)
        if found:
            self.pos = found.end()
        return found

    def join_lines(self) -> None:
        """Drop line continuations from the unquoted text ahead: they can split any token."""
        if self.has_continuations and self.pos >= self._joined:
            found = re.compile(_UNQUOTED_RUN).match(self.text, self.pos)
            assert found
            run = found[0]
            joined = run.replace("\\\n", "")
            if joined != run:
                self.tally.spend(len(self.text) // 4000)
                self.text = self.text[: self.pos] + joined + self.text[self.pos + len(run) :]
            self._joined = self.pos + len(joined)

    def word(self, *, extglob: bool, regex: bool = False) -> list[Piece]:
        pieces: list[Piece] = []
        while True:
            if found := _BARE.match(self.text, self.pos):
                pieces.append((BARE, found[0], None))
                self.pos = found.end()
            char = self.text[self.pos : self.pos + 1]
            if char == "(" and (regex or (extglob and found and found[0][-1] in "?*+@!")):
                self.pos += 1
                pieces += [(BARE, "(", None), *self.enclosed(")"), (BARE, ")", None)]
            elif char == "|" and regex:
                self.pos += 1
            elif not self._special(char, pieces, quoted=False):
                return pieces

    def enclosed(self, closer: str, *, quoted: bool = False) -> list[Piece]:
        """Scan through the bracket that closes. If `quoted`, single quotes hide the bracket, but
        bash still expands what they hold."""
        self.tally.descend()
        pieces: list[Piece] = []
        depth = 0
        while True:
            if found := self.match(_ENCLOSED):
                pieces.append((BARE, found[0], None))
            char = self.text[self.pos : self.pos + 1]
            if not char:
                raise self.error(f"no closing `{closer}`")
            if char == "$" and closer == "}":
                self._check_decoded()
            if not self._special(char, pieces, quoted=quoted):
                self.pos += 1
                if char == closer and not depth:
                    self.tally.depth -= 1
                    return pieces
                if char == closer:
                    depth -= 1
                elif char == _OPENERS.get(closer):
                    depth += 1
                pieces.append((BARE, char, None))

    def arithmetic(self, closer: str) -> list[Piece]:
        pieces = self.enclosed(closer, quoted=True)
        if not _is_every(pieces):
            self.effects += evaluate(pieces)
        return pieces

    def double_parentheses(self) -> bool:
        """Scan `((...))` if that is what stands here, and not two subshells. Looking ahead
        settles it, where trying one and then the other would take exponential time."""
        if not self.text.startswith("((", self.pos):
            return False
        depth, subshells, end = 2, False, len(self.text)
        for found in re.compile(_PARENTHESES).finditer(self.text, self.pos + 2):
            self.tally.spend()
            if found[0] == "(":
                depth += 1
            elif found[0] == ")":
                depth -= 1
            if depth == 1 and not subshells:  # the inner one has just closed
                if self.text.startswith(")", found.end()):
                    break
                subshells = True
            elif depth == 0:
                end = found.end()
                break
        if subshells:
            # Bash finds their end by counting parentheses, and so misreads these.
            if re.compile(r"(?<!<)<<(?!<)|[\s;&|()]#|\bcase\b").search(self.text, self.pos, end):
                raise self.error("`((` that is not arithmetic (write `( (`)")
            return False
        self.pos += 2
        self.arithmetic(")")
        if not self.match(r"\)"):
            raise self.error("no closing `))`")
        return True

    def _special(self, char: str, pieces: list[Piece], *, quoted: bool) -> bool:
        """Scan the quote or expansion that starts here, if one does."""
        self.tally.spend()
        start = self.pos
        if char == "'" or (char == "$" and self._dollar_quote("'")):
            body = self._single_quotes()
            if quoted:  # these quotes do not stop expansions
                inner = Scanner(body, self.tally, self.parse)
                inner.effects = self.effects
                pieces += inner._interpolated("")
            else:
                pieces.append((QUOTED, body, None))
        elif char == '"' or (char == "$" and self._dollar_quote('"')):
            self.pos += 2 if char == "$" else 1
            pieces += self._interpolated('"')
        elif char == "$":
            pieces.append(self.dollar(quoted=quoted))
        elif char == "`":
            pieces.append(self.backticks(FIELDS, "$`\\"))
        elif char == "\\":
            escaped = self.text[start + 1 : start + 2]
            self.pos += 1 + len(escaped)
            if escaped != "\n":
                pieces.append((QUOTED, escaped or "\\", None))
        elif char in ("<", ">") and not quoted and self.text.startswith("(", start + 1):
            pieces.append(self._substitution(PIPE))
        else:
            return False
        return True

    def _check_decoded(self) -> None:
        """Within `"${...}"`, bash may decode `$'...'` first and then expand the result."""
        start = self.pos
        if self._dollar_quote("'") and re.search(r"""[$`<>'"}\\]""", self._single_quotes()):
            self.effects.append(Opaque(self.text[start : self.pos], "may be expanded twice"))
        self.pos = start

    def _dollar_quote(self, quote: str) -> bool:
        self.join_lines()
        return self.text.startswith(quote, self.pos + 1)

    def _single_quotes(self) -> str:
        if self.text[self.pos] == "$":
            self.tally.bashisms += 1
            if found := self.match(r"(?s)\$'((?>(?:[^'\\]++|\\.)*))'"):
                from mantlet.policy.shell import ansi

                self.tally.spend(found[1].count("\\") // 4)
                return ansi.decode(found[1])
        elif (end := self.text.find("'", self.pos + 1)) >= 0:
            start, self.pos = self.pos, end + 1
            return self.text[start + 1 : end]
        raise self.error("no closing `'`")

    def _interpolated(self, closer: str) -> list[Piece]:
        pieces: list[Piece] = [(QUOTED, "", None)]
        escapable = "$`\\" + closer
        plain = re.compile(_TEXT if closer else _DOCUMENT).match
        while True:
            if found := plain(self.text, self.pos):
                pieces.append((QUOTED, found[0], None))
                self.pos = found.end()
            char = self.text[self.pos : self.pos + 1]
            if char == closer:
                self.pos += 1
                return pieces
            self.tally.spend()
            if char == "$":
                self.join_lines()
                pieces.append(self.dollar(quoted=True))
            elif char == "`":
                pieces.append(self.backticks(VALUE, escapable))
            elif char:
                pair = self.text[self.pos : self.pos + 2]
                self.pos += len(pair)
                if pair != "\\\n":
                    pieces.append((QUOTED, pair[-1] if pair[-1] in escapable else pair, None))
            else:
                raise self.error('no closing `"`')

    def dollar(self, *, quoted: bool) -> Piece:
        start = self.pos
        self.pos += 1
        kind = VALUE if quoted else FIELDS
        origin = None
        char = self.text[self.pos : self.pos + 1]
        if char == "(":
            if not self.double_parentheses():
                self.pos = start
                return self._substitution(kind)
            kind = NUMBER
        elif char == "[":
            self.pos += 1
            self.tally.bashisms += 1
            self.arithmetic("]")
            kind = NUMBER
        elif char == "{":
            kind, origin = self._parameter(kind)
        elif found := self.match(_NAME):
            kind, origin = _variable(found[0], kind), found[0]
        else:
            return (QUOTED if quoted else BARE, "$", None)
        return (kind, self.text[start : self.pos], origin)

    def _parameter(self, kind: int) -> tuple[int, str | None]:
        """Scan `{...}` after a dollar sign. Gives its kind, and its name if it has no operator."""
        start, quoted = self.pos - 1, kind == VALUE
        self.pos += 1
        if self.match(r"[ \t\n|]"):
            raise self.error("a blank after `${`")
        found = self.match(_PARAMETER)
        mark, name = found.groups("") if found else ("", "")
        subscript = self.arithmetic("]") if self.match(r"\[") else []
        every = _is_every(subscript)
        # `@P` is left out, since it runs commands: it is opaque, like any unknown operator.
        found = self.match(r":?[-=?+]|[:#%/^,]|@[A-OQ-Za-z](?=\})|[@*]?(?=\})")
        operator = found[0] if found else None
        if operator == ":":
            self.arithmetic("}")
        else:
            # Bash expands patterns and the message of `?` as if no double quotes stood around.
            rest = self.enclosed("}", quoted=quoted and (operator or "-")[-1] in "-=+")
            if any(each == FIELDS for each, _, _ in rest) or every:
                kind = FIELDS
        text = self.text[start : self.pos]
        if operator in ("=", ":="):
            self.effects.append(Assignment(name, [Composite([(VALUE, text, None)], [])], text))
        lists_names = operator in ("@", "*") or (every and not operator)
        if not name or operator is None or (mark == "!" and not lists_names):
            self.effects.append(Opaque(text, "evaluates a variable's text, which can run commands"))
        if mark == "#":
            return NUMBER, None
        if mark or operator:
            return (FIELDS if "@" in (name, operator) else kind), None
        return _variable(name, kind), name

    def _substitution(self, kind: int) -> Piece:
        start = self.pos
        self.tally.operators[self.text[start : start + 2]] = None
        self.pos += 2
        return self._nested(kind, start, self, enclosed=True)

    def backticks(self, kind: int, escapable: str) -> Piece:
        start = self.pos
        found = self.match(r"(?s)`((?>(?:[^`\\]++|\\.)*))`")
        if not found:
            raise self.error("no closing backtick")
        self.tally.operators["`"] = None
        self.tally.spend(found[1].count("\\") // 4)
        plain = {"\\" + char: char for char in escapable} | {"\\\n": ""}
        body = re.sub(r"(?s)\\.", lambda pair: plain.get(pair[0], pair[0]), found[1])
        return self._nested(kind, start, Scanner(body, self.tally, self.parse), enclosed=False)

    def _nested(self, kind: int, start: int, source: "Scanner", *, enclosed: bool) -> Piece:
        effects = self.effects
        group = Group("subshell", self.parse(source, enclosed).children)
        self.effects = effects
        effects.append(group)
        return (kind, self.text[start : self.pos], group)


def _is_every(subscript: list[Piece]) -> bool:
    return [text for _, text, _ in subscript] in (["@"], ["*"])


def _variable(name: str, kind: int) -> int:
    """The kind of piece that `$name` is, where most variables would be of this `kind`."""
    if name in ("#", "?", "$", "!"):
        return NUMBER
    return FIELDS if name == "@" else kind
