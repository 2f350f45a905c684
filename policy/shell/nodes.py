"""The tree that the reader makes of a script."""

from mantlet.rules.lite import Literal, TypeAlias

# The kinds of piece in a word.
BARE = 0  # text outside quotes, where braces and globs are live
QUOTED = 1
VALUE = 2  # an expansion that stays one word
FIELDS = 3  # an expansion that may become any number of words
NUMBER = 4  # an expansion that yields digits
PIPE = 5  # a process substitution, which yields /dev/fd/N
TEXT = (BARE, QUOTED)  # the kinds that are not expansions

# The kind, the text (as written, for an expansion), and a plain variable's name or a substitution.
Piece: TypeAlias = "tuple[int, str, str | Group | None]"
# A word that is nothing but fixed text is a plain string.
Word: TypeAlias = "str | Composite"
Node: TypeAlias = "Simple | Group | Assignment | Arithmetic | Opaque"
GroupKind = Literal["list", "chain", "pipeline", "subshell", "branches", "loop", "function", "not"]
REPARSED = "is parsed as shell if the variable is an array"
DECLARERS = ("declare", "typeset", "local", "export", "readonly")  # they take `name=value`


class Composite:
    """A word that bash expands, with what expanding it runs or evaluates."""

    __slots__ = ("effects", "pieces", "text")

    def __init__(self, pieces: list[Piece], effects: list[Node]) -> None:
        self.pieces = pieces
        self.effects = effects
        self.text = joined(pieces)


class Assignment:
    __slots__ = ("name", "reparsed", "sure", "text", "values", "whole")

    def __init__(
        self, name: str, values: list[Word], text: str, *, whole: bool = True, sure: bool = False
    ) -> None:
        self.name = name
        self.values = values
        self.text = text
        self.whole = whole  # False for an array, whose values are expanded like arguments
        self.sure = sure  # after it, `$name` is one of these values
        self.reparsed = False  # `declare` parses a value in parentheses, if the name is an array


class Redirect:
    __slots__ = ("descriptor", "operator", "target")

    def __init__(self, descriptor: str, operator: str, target: Word) -> None:
        if not descriptor:
            descriptor = "0" if operator[0] == "<" else "1"
        self.descriptor = descriptor.lstrip("0") or "0"  # a number, or `{name}`
        self.operator = operator
        self.target = target  # for a here-document, its body


class Simple:
    __slots__ = ("assignments", "redirects", "words")

    def __init__(self) -> None:
        self.assignments: list[Assignment] = []
        self.words: list[Word] = []
        self.redirects: list[Redirect] = []


class Group:
    """Commands that belong together. In a chain, `labels` has the && or || before each but the
    first; a function's one label is its name."""

    __slots__ = ("children", "kind", "labels", "redirects")

    def __init__(self, kind: GroupKind, children: list[Node], *labels: str) -> None:
        self.kind = kind
        self.children = children
        self.labels = list(labels)
        self.redirects: list[Redirect] = []


class Arithmetic:
    """Bash evaluates these variables and substitutions as code: harmless if they are numbers."""

    __slots__ = ("origins", "text")

    def __init__(self, text: str, origins: list[str | Group]) -> None:
        self.text = text
        self.origins = origins


class Opaque:
    """A place where bash runs text that exists only at run time."""

    __slots__ = ("text", "why")

    def __init__(self, text: str, why: str) -> None:
        self.text = text
        self.why = why


def joined(pieces: list[Piece]) -> str:
    return "".join([text for _, text, _ in pieces])


def text_of(word: Word) -> str:
    return word if isinstance(word, str) else word.text


def effects_of(word: Word) -> list[Node]:
    return [] if isinstance(word, str) else word.effects


def pieces_of(word: Word) -> list[Piece]:
    return [(QUOTED, word, None)] if isinstance(word, str) else word.pieces
