"""Turns text into the tokens of bashlex's grammar. What a word is depends on those before it."""

import re

from mantlet.policy.shell.arithmetic import evaluate
from mantlet.policy.shell.nodes import (
    BARE,
    DECLARERS,
    QUOTED,
    TEXT,
    VALUE,
    Assignment,
    Composite,
    Group,
    Opaque,
    Piece,
    Redirect,
    Word,
    joined,
    pieces_of,
    text_of,
)
from mantlet.policy.shell.scanner import Scanner

END = "END"
_OPERATORS = {
    "\n": "NEWLINE", ";": "SEMICOLON", "&": "AMPERSAND", "|": "BAR", "|&": "BAR_AND",
    "&&": "AND_AND", "||": "OR_OR", "(": "LEFT_PAREN", ")": "RIGHT_PAREN",
    ";;": "SEMI_SEMI", ";&": "SEMI_AND", ";;&": "SEMI_SEMI_AND",
}  # fmt: skip
_REDIRECTS = {
    "<": "LESS", ">": "GREATER", ">>": "GREATER_GREATER", ">|": "GREATER_BAR",
    "<>": "LESS_GREATER", "<&": "LESS_AND", ">&": "GREATER_AND", "&>": "AND_GREATER",
    "&>>": "AND_GREATER_GREATER", "<<": "LESS_LESS", "<<-": "LESS_LESS_MINUS",
    "<<<": "LESS_LESS_LESS",
}  # fmt: skip
_KEYWORDS = "if then else elif fi case esac for select while until do done in function time coproc"
_RESERVED = {word: word.upper() for word in _KEYWORDS.split()} | {
    "{": "LEFT_CURLY", "}": "RIGHT_CURLY", "!": "BANG", "[[": "COND_START", "]]": "COND_END",
}  # fmt: skip
# The tokens after which a command may start.
_BEFORE_COMMAND = {*_OPERATORS.values(), *_RESERVED.values(), "TIMEOPT", "TIMEIGN", "ARITH_CMD"} - {
    "CASE", "FOR", "SELECT", "IN", "FUNCTION", "COND_START",
}  # fmt: skip
_TAKE_ARRAYS = (*DECLARERS, "alias", "eval", "let")
_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_GAP = r"(?>(?:[ \t]++|\\\n)*)(?:#[^\n]*+)?"
# After blanks and a comment, either a word with nothing to expand or an operator, if one is next.
_TOKEN = re.compile(
    _GAP + r"""(?:([^ \t\n;&|()<>'"\\$`*?[{=]++)(?=[ \t\n;&|)]|\Z)"""
    r"|(\n|;;&|;[;&]?|&>>?|&&?|\|[|&]?|[()]|<<[<-]?|<[&>]|>[>&|]|[<>](?!\()))?"
)
_ASSIGNMENT = r"([A-Za-z_][A-Za-z0-9_]*)(?=\+?=|\[)"


class Lexer:
    """The tokens of one script, or of one `$(...)` if `enclosed`."""

    def __init__(self, source: Scanner, enclosed: bool) -> None:
        self.source = source
        self.enclosed = enclosed
        self.last = self.before = "NEWLINE"  # the kinds of the last two tokens
        self.head = ""  # the latest of CASE, FOR and SELECT
        self.in_pattern = False  # of a `case`
        self.program: Word | None = None  # of the simple command being read
        self.queue: list[tuple[str, object]] = []  # tokens read ahead, the next one last
        self.documents: list[tuple[Redirect, str, bool]] = []  # delimiter, and whether quoted

    def next(self) -> tuple[str, object]:
        if self.queue:
            kind, value = self.queue.pop()
        else:
            plain, operator = self._advance()
            kind, value = self._operator(operator) if operator else self._word(plain)
        if kind != "WORD":
            self._track(kind)
        self.before, self.last = self.last, kind
        return kind, value

    def _advance(self) -> tuple[str | None, str | None]:
        """Skip blanks and a comment. Takes a plain word or an operator, if one comes next."""
        source = self.source
        source.tally.spend()
        if source.has_continuations:
            source.match(_GAP)
            source.join_lines()
        found = _TOKEN.match(source.text, source.pos)
        assert found
        source.pos = found.end()
        if found[2] == "\n" and self.documents:
            from mantlet.policy.shell.heredoc import read_body

            for redirect, delimiter, quoted in self.documents:
                read_body(source, redirect, delimiter, quoted=quoted, enclosed=self.enclosed)
            self.documents = []
        return found[1], found[2]

    def _track(self, kind: str) -> None:
        if kind in _BEFORE_COMMAND:
            self.program = None
        if kind in ("CASE", "FOR", "SELECT"):
            self.head = kind
        elif kind == "COPROC":
            self.source.tally.operators["coproc"] = None
        elif kind.startswith("SEMI_") or (kind == "IN" and self.head == "CASE"):
            self.in_pattern = True
        elif kind in ("RIGHT_PAREN", "ESAC"):
            self.in_pattern = False

    def _at_command(self) -> bool:
        if self.last == "WORD":
            return self.before in ("FUNCTION", "COPROC")
        return self.last in _BEFORE_COMMAND and not self.in_pattern

    def _operator(self, operator: str) -> tuple[str, object]:
        source = self.source
        if operator in _REDIRECTS:
            return self._redirect("", operator)
        if operator == "(" and (self.last == "FOR" or self._at_command()):
            source.pos -= 1
            source.effects = []
            if source.double_parentheses():
                source.tally.bashisms += 1
                kind = "ARITH_FOR_EXPRS" if self.last == "FOR" else "ARITH_CMD"
                return kind, Group("list", source.effects)
            source.pos += 1
            if self.before == "FUNCTION" and not source.match(r"(?=[ \t]*\))"):
                # The grammar takes a subshell as the body only on a line of its own.
                self.queue.append(("LEFT_PAREN", operator))
                return "NEWLINE", "\n"
        elif operator != "\n" and not self.in_pattern:
            source.tally.operators[operator] = None
        return _OPERATORS[operator], operator

    def _redirect(self, descriptor: str, operator: str) -> tuple[str, object]:
        """The operator's token carries the whole redirect; its target follows as a bare WORD."""
        source = self.source
        source.match(_GAP)
        start = source.pos
        # `>&-x` closes the descriptor, and x is the next word.
        target = "-" if operator[-1] == "&" and source.match("-") else self._scan()
        written = source.text[start : source.pos]
        if not written:
            raise source.error(f"nothing after `{operator}`")
        redirect = Redirect(descriptor, operator, target)
        if operator in ("<<", "<<-"):
            quoted = any(char in written.replace("\\\n", "") for char in "'\"\\")
            expansions = (text for kind, text, _ in pieces_of(target) if kind not in TEXT)
            if not all(text[1:].isalnum() for text in expansions):  # `$name` is only text there
                raise source.error("an expansion in a here-document delimiter")
            self.documents.append((redirect, text_of(target), quoted))
            redirect.target = ""
        if operator[-1] != "&" or not re.fullmatch(r"[0-9]*-?", text_of(target)):
            source.tally.operators[operator] = None  # `2>&1` opens no file, and does not count
        if operator[0] == "&" or len(descriptor) > 1:
            source.tally.bashisms += 1
        self.queue.append(("WORD", None))
        return _REDIRECTS[operator], redirect

    def _word(self, plain: str | None) -> tuple[str, object]:
        source = self.source
        word: Word | None = plain
        if word is None:
            if source.pos >= len(source.text):
                return END, None
            start = source.pos
            scanned = self._assignment_or_word()
            if isinstance(scanned, Assignment):
                return "ASSIGNMENT_WORD", scanned
            word, plain = scanned, source.text[start : source.pos].replace("\\\n", "")
            if source.text[source.pos : source.pos + 1] in ("<", ">") and _is_descriptor(plain):
                return self._numbered_redirect(plain)
        assert plain is not None
        special = plain in _RESERVED or self.last in ("TIME", "TIMEOPT")
        if special and (kind := self._reserved(plain)):
            if kind == "COND_START":
                self.queue += [("COND_END", "]]"), ("COND_CMD", self._condition())]
            return kind, plain
        if self.program is None:
            self.program = word
        return "WORD", word

    def _numbered_redirect(self, descriptor: str) -> tuple[str, object]:
        if "[" in descriptor:
            raise self.source.error("an array element as a descriptor")
        return self._redirect(descriptor, self._advance()[1] or "")

    def _reserved(self, word: str) -> str | None:
        last = self.last
        if (last, word) == ("TIME", "-p"):
            return "TIMEOPT"
        if last in ("TIME", "TIMEOPT") and word == "--":
            if last == "TIMEOPT":
                return "TIMEIGN"
            return "TIMEOPT"  # the grammar lacks `time --`, which reads the same
        if self.in_pattern:
            return "ESAC" if word == "esac" and last not in ("BAR", "LEFT_PAREN") else None
        if last == "WORD" and self.before == self.head:
            return _RESERVED[word] if word in ("in", "do") else None
        if word == "time" and (last in ("BAR", "BAR_AND", "COPROC", "WORD") or self._after_pipe()):
            return None
        return _RESERVED.get(word) if self._at_command() or last == "ARITH_FOR_EXPRS" else None

    def _after_pipe(self) -> bool:
        return self.last == "NEWLINE" and self.before in ("BAR", "BAR_AND")

    def _assignment_or_word(self) -> "Assignment | Word":
        source = self.source
        start = source.pos
        first = (  # it stands before the program, where it can be an assignment
            self.program is None
            and not self.in_pattern
            and self.last not in ("CASE", "FOR", "SELECT", "IN", "FUNCTION")
        )
        found = source.match(_ASSIGNMENT) if first or self.program in _TAKE_ARRAYS else None
        if not found:
            return self._scan(extglob=not first)
        source.effects = []
        pieces: list[Piece] = [(BARE, found[1], None)]
        subscript = None
        if first and source.match(r"\["):
            subscript = source.enclosed("]", quoted=True)
            pieces += [(BARE, "[", None), *subscript, (BARE, "]", None)]
            source.tally.bashisms += 1
        operator = source.match(r"\+?=")
        if operator and subscript is not None:
            source.effects += evaluate(subscript)
        if operator and source.match(r"\("):
            array = self._array(found[1], start)
            return array if first else Composite([(QUOTED, found[1], None)], [array])
        rest = source.word(extglob=True)
        if not (first and operator):
            pieces += [(BARE, operator[0], None)] if operator else []
            return Composite(pieces + rest, source.effects)
        if operator[0] == "+=":
            rest.insert(0, (VALUE, "$" + found[1], None))
        value = Composite(rest, source.effects)
        return Assignment(
            found[1], [value], source.text[start : source.pos], sure=subscript is None
        )

    def _array(self, name: str, start: int) -> Assignment:
        source = self.source
        values: list[Word] = [Composite([], source.effects)]
        while True:
            plain, operator = self._advance()
            if operator == ")" and source.match(r"(?![^ \t\n;&|)<>])"):
                return Assignment(name, values, source.text[start : source.pos], whole=False)
            if operator not in (None, "\n") or (not plain and source.pos >= len(source.text)):
                raise source.error("an array that `)` does not end")
            if not plain and not operator and source.match(r"\["):
                source.effects = []
                source.arithmetic("]")
                values.append(Composite([], source.effects))
            if not operator:
                values.append(plain or self._scan())

    def _condition(self) -> Group:
        """Read up to `]]`. Only what the operands run or evaluate matters."""
        source = self.source
        source.tally.bashisms += 1
        effects = Group("list", [])
        words: list[Word] = [""]
        while True:
            source.match(_GAP)
            start = source.pos
            regex = words[-1] == "=~"
            plain, operator = (None, None) if regex else self._advance()
            if plain == "]]" and len(words) > 1:
                break
            if operator in ("&&", "||", "(", ")", "<", ">", "\n"):
                continue
            word = plain or self._scan(regex=regex)
            if operator or source.pos == start or "]]" in (plain, source.text[start : source.pos]):
                raise source.error("a test that `]]` does not end")
            words.append(word)
        for before, word, after in zip(words, words[1:], [*words[2:], ""], strict=False):
            if isinstance(word, Composite):
                effects.children += word.effects
            if before in _COMPARISONS or after in _COMPARISONS:
                effects.children += evaluate(pieces_of(word))
            elif before == "-v" and not text_of(word).isidentifier():
                effects.children.append(Opaque(text_of(word), "is evaluated as a variable's name"))
        return effects

    def _scan(self, *, extglob: bool = True, regex: bool = False) -> Word:
        source = self.source
        source.effects = []
        pieces = source.word(extglob=extglob, regex=regex)
        for kind, text, _ in pieces:
            if kind not in TEXT or (kind == BARE and any(char in text for char in "*?[{(")):
                return Composite(pieces, source.effects)
        return joined(pieces)


def _is_descriptor(word: str) -> bool:
    if word[:1] == "{":
        return bool(re.fullmatch(r"(?s)\{[A-Za-z_][A-Za-z0-9_]*(\[.*\])?\}", word))
    return word.isascii() and word.isdigit() and len(word) <= 10 and int(word) < 2**31
