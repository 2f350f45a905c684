"""Turns words into arguments, using what the script says its variables hold."""

import os
import re
from collections.abc import Sequence

from mantlet.policy.shell.limits import Tally
from mantlet.policy.shell.nodes import (
    BARE,
    FIELDS,
    NUMBER,
    PIPE,
    TEXT,
    Composite,
    Group,
    Piece,
    Word,
    joined,
)
from mantlet.rules.bash.unknown import ANY_NAME, GAP, Unknown

MAX_VALUES = 200
_LONGEST_VALUE = 4096
_PROCESSORS = "$(nproc)"  # never several words
_OWN_NUMBERS = ("RANDOM", "SRANDOM", "SECONDS", "LINENO", "PPID", "UID", "EUID", "EPOCHSECONDS")
# Bash sets these itself, from text that a script controls.
_OWN_TEXT = ("_", "REPLY", "OPTARG", "MAPFILE", "FUNCNAME", "DIRSTACK", "PWD", "OLDPWD", "COPROC")


class Listing(str):
    """The kind of a list of files that a command prints."""

    sought: Sequence[str]  # sketches of the files that it singles out


class Values:
    """What the variables may hold, and which variables and functions are sure to be set."""

    def __init__(self, workspace: str, tally: Tally, late: set[str]) -> None:
        self.workspace = workspace
        self.tally = tally
        self.listings: dict[Group, str] = {}  # substitutions that print only a list, with its kind
        # What is sure to be set here, oldest first. A function is `name()`, and False once unset.
        self.sure = {"IFS": True}
        self.repeating = False  # a loop, function or trap encloses this place
        self.watched: set[str] = set()  # variables read by code that may run again
        self._late = late  # those that changed after that, whose values are therefore unknown
        self._held = {"IFS": [" \t\n"]}  # all that each variable was given so far

    def assign(self, name: str, values: Sequence[str]) -> None:
        held = self._held.setdefault(name, [])
        given = [each for value in values for each in known_values(value) or [value]]
        enough = name in self.watched or len(held) > MAX_VALUES
        if enough and are_numbers(held) and are_numbers(given):
            return  # one number is as good as another
        if name in self.watched and (_any_unknown(given) or not set(given) <= set(held)):
            self._late.add(name)
        held += given
        if len(held) > MAX_VALUES and not are_numbers(held):
            held[:] = [unknown("$" + name, tame=all(map(is_tame, held)))]

    def define_function(self, name: str) -> None:
        self.sure.setdefault(name + "()", True)

    def unset_function(self, name: str) -> None:
        if self.is_function(name):
            self.sure[name + "()"] = False

    def is_function(self, name: str) -> bool:
        """Whether the script is sure to have defined it here."""
        return self.sure.get(name + "()", False)

    def mark(self) -> int:
        return len(self.sure)

    def forget(self, mark: int) -> None:
        """Nothing that was set since `mark` is sure any longer: that code may not have run."""
        while len(self.sure) > mark:
            self.sure.popitem()

    def is_number(self, origin: str | Group) -> bool:
        if isinstance(origin, Group):
            return self.listings.get(origin) == "numbers"
        held = self._lookup(origin)
        return (origin in _OWN_NUMBERS) if held is None else are_numbers(held)

    def _lookup(self, name: str) -> Sequence[str] | None:
        if name not in self._held:
            return None
        if name in self._late or name in _OWN_TEXT or name.startswith("BASH"):
            return [unknown("$" + name, tame=False)]
        if self.repeating:
            self.watched.add(name)
        self.tally.skim(len(self._held[name]))
        return self._held[name] or [""]

    def arguments(self, word: Composite, folders: Sequence[str]) -> list[str]:
        pieces = word.pieces
        if any(kind == BARE and "{" in text for kind, text, _ in pieces):
            from mantlet.policy.shell.braces import expand_braces

            return [self._argument(each, folders) for each in expand_braces(pieces, self.tally)]
        return [self._argument(pieces, folders)] if pieces else []

    def value(self, word: Word, folders: Sequence[str]) -> str:
        """A word where bash neither splits nor globs, as after `=`."""
        if isinstance(word, str):
            return word
        return self._argument(word.pieces, folders, split=False)

    def _argument(self, pieces: list[Piece], folders: Sequence[str], split: bool = True) -> str:
        """Plain text, or an Unknown with all that can be told of it."""
        text = joined(pieces)
        live = "".join([each for kind, each, _ in pieces if kind == BARE]) if split else ""
        globs = "*" in live or "?" in live or "(" in live or ("[" in live and "]" in text)
        if not globs and all(kind in TEXT for kind, _, _ in pieces):
            return text
        argument = Unknown(text)
        argument.shape = "".join([_shape(piece, globs) for piece in pieces])
        argument.splits = split and any(
            kind == FIELDS and written != _PROCESSORS for kind, written, _ in pieces
        )
        argument.many = argument.splits or globs
        argument.globs = globs
        choices = [self._choices(piece, folders) for piece in pieces]
        for n, (kind, written, _) in enumerate(pieces):
            if kind == FIELDS and split and self._splits_oddly(choices[n]):
                choices[n] = [unknown(written, tame=False)]
        given: list[str] = []  # all that its expansions may yield
        for (kind, _, _), some in zip(pieces, choices, strict=True):
            if kind not in TEXT:
                given += some
        texts = self._combinations(argument, pieces, choices, split)
        if texts is None:
            gaps = (ANY_NAME, "") if "" in given else (ANY_NAME,)
            argument.vanishes = argument.splits and "" in given
            texts = argument.sketches = [argument.shape.replace(GAP, gap) for gap in gaps]
        elif _any_unknown(given):
            argument.sketches = texts
        else:
            argument.values = texts
        # An expansion may be empty, which leaves `"$(ls none)--pre=x"` an option.
        argument.tame = all(map(is_tame, given)) and not any(each[:1] == "-" for each in texts)
        return argument

    def _combinations(
        self, argument: Unknown, pieces: list[Piece], choices: list[Sequence[str]], split: bool
    ) -> list[str] | None:
        """Each text that the pieces can make together; None if there are too many.

        It also notes on `argument` whether those texts are patterns, or may be no word at all.
        """
        texts = [""]
        escapes = argument.globs
        for (kind, _, _), some in zip(pieces, choices, strict=True):
            ends = [end for each in some for end in _sketches(each)]
            if kind == FIELDS and split:
                argument.globs |= any(char in end for end in ends for char in "*?[")
            elif escapes and kind != BARE:  # in a pattern, quoted wildcards are text
                ends = [re.sub(r"([*?[])", r"[\1]", end) for end in ends]
            if len(texts) * len(ends) > MAX_VALUES:
                return None
            self.tally.skim(len(texts) * len(ends))
            texts = [text + end for text in texts for end in ends]
            if max(map(len, texts), default=0) > _LONGEST_VALUE:
                return None
        if not argument.splits:
            return texts
        argument.vanishes = not all(map(str.split, texts))
        return [field for text in texts for field in text.split()]

    def _splits_oddly(self, choices: Sequence[str]) -> bool:
        """Whether the script's own IFS may cut these values somewhere else than at blanks."""
        settings = self._lookup("IFS") or ()
        marks = set("".join(settings)) - set(" \t\n")
        if _any_unknown(settings) or (marks and _any_unknown(choices)):
            return True
        return bool(marks) and not all(map(marks.isdisjoint, choices))

    def _choices(self, piece: Piece, folders: Sequence[str]) -> Sequence[str]:
        """What one piece may expand to. Any number is as good as zero."""
        kind, text, origin = piece
        if kind in TEXT:
            return [text]
        if kind in (NUMBER, PIPE):
            return ["0" if kind == NUMBER else "/dev/fd/63"]
        if isinstance(origin, str) and (held := self._lookup(origin)):
            if origin not in self.sure or "[" in text:
                held = [*held, ""]
            return held if _any_unknown(held) else list(dict.fromkeys(held))
        if origin in _OWN_NUMBERS:
            return ["0"]
        if isinstance(origin, Group) and self.is_number(origin):
            return ["0", ""]
        if origin == "HOME":
            return [os.path.expanduser("~")]
        if origin == "PWD" or text in ("$(pwd)", "`pwd`", "$(pwd -P)"):
            return folders
        if text == "$(git rev-parse --show-toplevel)":
            return [self.workspace]
        listed = self.listings.get(origin, "") if isinstance(origin, Group) else ""
        return [item_of(listed, text), ""] if listed else [unknown(text, tame=False)]


def unknown(text: str, *, tame: bool, shape: str = GAP, splits: bool = False) -> Unknown:
    argument = Unknown(text)
    argument.tame, argument.shape = tame, shape
    argument.splits = argument.many = splits
    argument.sketches = [shape.replace(GAP, ANY_NAME)]
    return argument


def item_of(listed: str, text: str, *, splits: bool = False) -> Unknown:
    """One item of some input. `listed` is the kind of list that the input is, if any."""
    item = unknown(text, tame=bool(listed), splits=splits)
    if isinstance(listed, Listing):
        item.sketches = [*item.sketches, *listed.sought]
    return item


def is_tame(value: str) -> bool:
    """Whether a value is no option, and as a path stays below the current folder."""
    if isinstance(value, Unknown):
        return value.tame
    return not any(field.startswith(("-", "/", "~")) or ".." in field for field in value.split())


def known_values(argument: str) -> Sequence[str] | None:
    return argument.values if isinstance(argument, Unknown) else [argument]


def are_numbers(values: Sequence[str]) -> bool:
    digits = (value.removeprefix("-") for value in values)
    return not _any_unknown(values) and not "".join(digits).strip("0123456789")


def _sketches(choice: str) -> Sequence[str]:
    return choice.sketches if isinstance(choice, Unknown) else [choice]


def _any_unknown(choices: Sequence[str]) -> bool:
    return any(isinstance(choice, Unknown) for choice in choices)


def _shape(piece: Piece, globs: bool) -> str:
    kind, text, _ = piece
    if kind == BARE and globs:
        # From a bracket on, the rest of the piece is one gap.
        return re.sub(r"(?s)[?*+@!]?[(\[].*|[*?)\]]", GAP, text)
    if kind in TEXT:
        return text
    return {PIPE: "/dev/fd/", NUMBER: "0"}.get(kind, "") + GAP
