"""An argument that is known only in part until the script runs."""

from collections.abc import Sequence

GAP = "\0"  # stands for any text, and no real argument can hold it
ANY_NAME = "\ufffd"  # stands for a name that only a rule for all in its folder matches


class Unknown(str):
    """An argument, as written, whose value exists only at run time."""

    shape = GAP  # its fixed text, with GAP for each part that is not
    splits = False  # it may become several words, each of which can be anything
    many = False  # it may become any number of words, each of that shape
    vanishes = False  # it is known that it may become no word at all
    tame = False  # it is a file name, a number or a commit, so not an option
    values: Sequence[str] | None = None  # what the script itself says that it holds
    sketches: Sequence[str] = ()  # failing that, what it may be, with ANY_NAME for each gap
    globs = False  # those values are patterns
    written = True  # False for what xargs appends

    def could_be(self, text: str) -> bool:
        return self.splits or wildcard_match(self.shape.split(GAP), text)

    @property
    def could_be_option(self) -> bool:
        return self.splits or self.shape.startswith(("-", GAP))


def wildcard_match(fixed: Sequence[str], text: str) -> bool:
    """Whether `text` is these pieces with anything between them. Linear, unlike a regex."""
    if len(fixed) == 1:
        return text == fixed[0]
    start, end = len(fixed[0]), len(text) - len(fixed[-1])
    if start > end or not text.startswith(fixed[0]) or not text.endswith(fixed[-1]):
        return False
    for piece in fixed[1:-1]:
        found = text.find(piece, start, end)
        if found < 0:
            return False
        start = found + len(piece)
    return True


def sketches_of(pattern: str) -> list[str]:
    """Paths that stand for what a glob finds: any such name, and the shortest, as `.env` is for
    `.env*`."""
    folder, slash, name = pattern.rpartition("/")
    names = [name.replace("*", ANY_NAME)]
    if name.lstrip("*.")[:1] not in "~":  # `.*.` names no parent, and `*~` no home
        names.append(name.replace("*", ""))
    return [folder.replace("*", ANY_NAME) + slash + each for each in dict.fromkeys(names)]


def shape_of(argument: str) -> str:
    return argument.shape if isinstance(argument, Unknown) else argument


def base_name(program: str) -> str:
    """Empty if only running the script would tell."""
    name = shape_of(program).rpartition("/")[2]
    return "" if GAP in name else name


def tail(argument: str, start: int) -> str:
    """The rest of an argument whose first `start` characters are fixed."""
    if not start:
        return argument
    if not isinstance(argument, Unknown):
        return argument[start:]
    rest = Unknown(argument[start:])
    rest.shape, rest.splits, rest.tame = argument.shape[start:], argument.splits, argument.tame
    rest.globs = argument.globs
    rest.sketches = [sketch[start:] for sketch in argument.sketches]
    if argument.values is not None:
        rest.values = [value[start:] for value in argument.values]
    return rest
