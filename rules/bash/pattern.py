"""The pattern in `Bash(...)`. Allow rules match it narrowly, deny and ask rules widely."""

import re
from collections.abc import Sequence
from enum import IntEnum
from itertools import takewhile

from mantlet.rules.bash.arguments import Invocation, Synonym
from mantlet.rules.bash.knowledge import Knowledge
from mantlet.rules.bash.unknown import GAP, Unknown, wildcard_match
from mantlet.rules.errors import RuleError

CONDITIONS = ("<remote>", "<repository>")
_WORD = r"""(?s)(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+|\S"""
_QUOTED = r"""(?s)\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)\""""
# Operands of these roles mean the same in any order.
_UNORDERED = frozenset(("read", "edit", "rewrite", "remove", "list", "item", "refspec"))
_SPECIAL = frozenset("'\"\\;&|<>")


class Match(IntEnum):
    NO = 0
    MAYBE = 1  # an argument known only at run time decides
    YES = 2


class CommandPattern:
    """In each of its words, GAP stands for a wildcard."""

    def __init__(self, spec: str) -> None:
        text = spec.strip()
        self.condition = next((word for word in CONDITIONS if text.endswith(" " + word)), "")
        self.family = text.endswith(":*")  # as a guard, `npm run db:*` is also `npm run db:drop`
        self.open = True  # any further arguments may follow
        if self.condition:
            text = text.removesuffix(self.condition)
        elif text.endswith((":*", " *")) or text == "*":
            text = text[:-2]
        else:
            self.open = False
        words = _words(text, spec)
        if not words and spec.strip() != "*":
            raise RuleError(f"Bash({spec}) names no command. Write Bash to cover them all.")
        self.variables = list(takewhile(lambda word: "=" in word, words))
        if command := words[len(self.variables) :]:
            command[0] = anchored(command[0])
        self.words = self.variables + command
        self.command = command or [GAP]
        self.program = self.command[0].rpartition("/")[2]
        self.wildcards = GAP in "".join(words)
        self.takes_more = self.open or self.command[-1].endswith(GAP)
        self._wanted: Invocation | None = None

    @property
    def exact(self) -> bool:
        """Whether it spells out every word."""
        return not (self.open or self.wildcards)

    def allows(self, argv: Sequence[str]) -> bool:
        """Whether these are the pattern's own words, in its order."""
        if not self.wildcards:
            size = len(self.words)
            return list(argv[:size]) == self.words and (self.open or len(argv) == size)
        # The program is matched alone, so that `npm*` is not `npm-x/other`, nor `bin/*` `bin/../x`.
        program, wanted = argv[0], self.words[0]
        strays = "/" not in wanted or program.count("../") > wanted.count("../")
        if "/" in program and wanted != GAP and strays:
            return False
        # A blank inside an argument must not pass for the gap between two.
        ours, theirs = ([word.replace(" ", "\1") for word in each] for each in (self.words, argv))
        return self._spells(ours, theirs)

    def catches(self, call: Invocation) -> Match:
        """Whether a call of this pattern's program does what it describes, however spelled."""
        for variable in self.variables:
            if not any(_same(variable, given) for given in call.variables):
                return Match.NO
        if self.wildcards:
            for start in {1, call.subcommand_at or 1}:
                if self._spells([self.program, *self.command[1:]], [call.name, *call.argv[start:]]):
                    return Match.YES
        if not wildcard_match(self.program.split(GAP), call.name):
            return Match.NO
        wanted = self.wanted(call.knowledge)
        # `git stash` is not `git stash -p`, but `git add .` is `git add -v .`.
        bare = not (self.takes_more or wanted.flags or wanted.operands)
        if bare and call.flags.keys() - call.global_flags:
            return Match.NO
        if self.command[-1] == "--" and "--" not in call.argv:
            return Match.NO
        flags = _flags(wanted, call)
        return min(flags, self._operands(wanted, call)) if flags else Match.NO

    def wanted(self, knowledge: Knowledge) -> Invocation:
        """The pattern itself, read as a command."""
        if self._wanted is None:
            self._wanted = Invocation(self.command, knowledge)
        return self._wanted

    def _spells(self, words: Sequence[str], argv: Sequence[str]) -> bool:
        pattern, text = " ".join(words), " ".join(argv)
        return wildcard_match(pattern.split(GAP), text) or (
            self.open and wildcard_match(f"{pattern} {GAP}".split(GAP), text)
        )

    def _operands(self, wanted: Invocation, call: Invocation) -> Match:
        """Follow every way in which the call's operands could spell the pattern's."""
        goal = wanted.words
        if not goal and self.takes_more:
            return Match.YES
        ordered = _UNORDERED.isdisjoint(call.entry.operands)
        first_file = len(call.words) if ordered else call.operands_at
        reached = {0: Match.YES}  # how many of the goal's words may be matched, and how surely
        for n, operand in enumerate(call.words):
            if self.family and operand.startswith(goal[-1] + ":"):
                operand = goal[-1]
            ahead: dict[int, Match] = {}
            for done, sure in reached.items():
                spare = self.takes_more and (done == len(goal) or n >= first_file)
                for step, fit in _steps(goal, done, operand, spare or n in call.doubtful):
                    ahead[step] = max(ahead.get(step, Match.NO), min(sure, fit))
            if not (reached := ahead):
                return Match.NO
        complete = (sure for done, sure in reached.items() if set(goal[done:]) <= {GAP})
        return max(complete, default=Match.NO)


def _steps(goal: list[str], done: int, operand: str, spare: bool) -> list[tuple[int, Match]]:
    """How many of the goal's words may be matched once `operand` is read too.

    A `spare` operand need not match any of them.
    """
    steps = [(done, Match.YES)] if spare else []
    if done < len(goal):
        if goal[done] == GAP:
            return [(done, Match.YES), *_steps(goal, done + 1, operand, spare)]
        if fit := _same(goal[done], operand):
            steps.append((done + 1, fit))
    if isinstance(operand, Unknown):
        if operand.many or operand.could_be_option:
            steps.append((done, Match.MAYBE))
        while operand.many and done < len(goal) and _same(goal[done], operand):
            done += 1
            steps.append((done, Match.MAYBE))
    return steps


def _same(wanted: str, given: str) -> Match:
    if wildcard_match(plain(wanted).split(GAP), plain(given)):
        return Match.YES
    if isinstance(wanted, Synonym) and isinstance(given, Synonym) and wanted.usual == given.usual:
        return Match.YES
    if not isinstance(given, Unknown):
        return Match.NO
    if GAP in wanted:
        ours, theirs = wanted.partition(GAP)[0], given.shape.partition(GAP)[0]
        possible = given.splits or ours.startswith(theirs) or theirs.startswith(ours)
    else:
        possible = given.could_be(wanted)
    return Match.MAYBE if possible else Match.NO


def plain(word: str) -> str:
    """One spelling for `./build/` and `build`, and for `$HOME` and `~`."""
    if word.startswith("$"):
        word = word.replace("${HOME}", "~").replace("$HOME", "~")
    return word.removeprefix("./").rstrip("/") or word[:1]


def anchored(program: str) -> str:
    """One spelling for `bin/test` and `./bin/test`."""
    relative = "/" in program and not program.startswith(("/", "./", "../", "~", GAP))
    return "./" + program if relative else program


def _flags(wanted: Invocation, call: Invocation) -> Match:
    """Whether the call has each of the pattern's options, with their values."""
    result = Match.YES
    for name, values in wanted.flags.items():
        given = _values_of(name, call)
        fit = Match.NO if given is None else Match.YES
        for value in values:
            # An unlisted option's value may stand among the operands.
            choices = [*(given or ()), *(call.words[n] for n in call.doubtful)]
            fit = min(fit, max((_same(value, each) for each in choices), default=Match.NO))
        if not fit and any(_could_set(word, name, call) for word in call.wild):
            fit = Match.MAYBE
        result = min(result, fit)
    return result


def _values_of(name: str, call: Invocation) -> list[str] | None:
    """The values that the call gives an option; None if it lacks that option."""
    if name in call.flags:
        return call.flags[name]
    # The rule may leave out the sub-command, under which the option has another main name.
    option = call.entry.options.get(name)
    if option and option[0] in call.flags:
        return call.flags[option[0]]
    if call.entry.abbreviations and name.startswith("--"):
        for flag, values in call.flags.items():
            if flag.startswith("--") and flag not in call.entry.options and name.startswith(flag):
                return values
    return None


def _could_set(word: Unknown, name: str, call: Invocation) -> bool:
    spellings = [each for each, option in call.entry.options.items() if option[0] == name]
    cluster = word.shape[:2] != "--" and word.shape.endswith(GAP)
    return cluster or any(word.could_be(spelling) for spelling in spellings or [name])


def _words(text: str, spec: str) -> list[str]:
    if _SPECIAL.isdisjoint(text):
        return text.replace("*", GAP).split()
    words = []
    for word in re.findall(_WORD, text):
        bare = re.sub(_QUOTED, "", word)
        if not _SPECIAL.isdisjoint(bare):
            raise RuleError(
                f"Bash({spec}) can never match: `{word}` holds a shell operator or an open quote."
                " A rule describes one command, and each command of a script is judged alone."
            )
        words.append(re.sub(_QUOTED, _unquote, re.sub(r"(?<!\\)\*", GAP, word)))
    return words


def _unquote(found: re.Match[str]) -> str:
    return found[1] or found[2] or re.sub(r'\\([$`"\\*])', r"\1", found[3] or "")


def spell(argv: Sequence[str]) -> str:
    """The text of a pattern that matches these words and no others."""
    return " ".join(
        word if re.fullmatch(r"[\w@%+=:,./~^-]+", word) else _quote(word) for word in argv
    )


def _quote(word: str) -> str:
    return '"' + re.sub(r'([$`"\\*])', r"\\\1", word) + '"'
