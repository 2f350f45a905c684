"""Path rules, in gitignore's syntax, matched one name at a time.

All patterns share one tree, so the cost of a path hardly grows with the number of rules. A regular
expression for a whole path would not do: a hostile `**/*a*a*a*a*b` makes it backtrack for hours.
"""

import os
import re
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache, reduce
from itertools import takewhile

from mantlet.rules.errors import RuleError
from mantlet.rules.lite import NamedTuple
from mantlet.rules.rule import Rule, Verdict

MAX_PATH = 4096  # the kernel's own limit
MAX_SEGMENTS = 64
_FOLDERS_REMEMBERED = 20_000
MAX_LINKS = 40


def _fold_as_macos(name: str) -> str:
    """macOS opens `.ENV` as `.env`, and takes an accent in either of its spellings."""
    from unicodedata import normalize

    return normalize("NFC", name).lower()


_fold = _fold_as_macos if sys.platform == "darwin" else str


class Pattern(NamedTuple):
    base: str  # "/", "~", or "." for the workspace
    segments: tuple[str, ...]
    folders_only: bool


@lru_cache(1024)
def split_pattern(spec: str) -> Pattern:
    """Read a path pattern, or raise RuleError."""
    if spec.startswith("!"):
        raise RuleError("a rule cannot be negated. Use `except` in a [[rule]] table.")
    if "\0" in spec or (len(spec) - len(spec.rstrip("\\"))) % 2:
        raise RuleError("it holds a NUL or ends with a backslash.")
    if spec.startswith(("$HOME", "${HOME}", "$PWD", "${PWD}")):
        raise RuleError("variables are not expanded. Write ~/ for home, or ./ for the workspace.")
    try:
        os.fsencode(spec)
    except UnicodeEncodeError:
        # In a plain C locale, Python spells the names of files byte by byte.
        spec = os.fsdecode(spec.encode(errors="replace"))
    if spec.startswith("//"):
        base, rest = "/", spec
    elif spec.partition("/")[0] == "~":
        base, rest = "~", spec[1:]
    else:
        base, rest = ".", spec
    segments = [segment for segment in rest.split("/") if segment not in ("", ".")]
    if len(segments) > MAX_SEGMENTS:
        raise RuleError(f"it is more than {MAX_SEGMENTS} folders deep.")
    if ".." in segments[segments.count("..") :]:
        raise RuleError("`..` may stand only at the start.")
    if base == "." and "/" not in spec.rstrip("/") and segments not in ([], [".."]):
        segments.insert(0, "**")  # a bare name matches at any depth
    folders_only = spec.endswith("/")
    if folders_only and segments[-1:] == ["**"]:
        segments[-1] = "*"
    # All that a folder holds is the folder: a match is handed down to everything below it.
    while segments[-1:] == ["**"]:
        segments.pop()
        folders_only = True
    return Pattern(base, tuple(segments), folders_only)


def foreign_syntax(spec: str) -> str | None:
    """Why a pattern does not match what it seems to, if it borrows another tool's syntax."""
    if "{" in spec and re.search(r"(?<!\\)\{[^{}]*,[^{}]*\}", spec):
        return "braces are plain text. Write one rule for each."
    if "\\" in spec and re.search(r"[\w*]\\\w", spec):
        return "separate folders with /."
    if "[[:" in spec:
        return "classes have no names here. Write a range, such as [0-9]."
    if spec.endswith(":*"):
        return "`:*` is for Bash rules. Write folder/**."
    return None


def link_chain(
    path: str, start: str = "", readlink: Callable[[str], str] = os.readlink
) -> list[str]:
    """Each symlink that resolving a path passes, then where it ends, there or not.

    A relative path begins at the real folder `start`. Past the kernel's limit on links a path
    leads nowhere, and so ends as it was named.
    """
    links: list[str] = []
    done, rest = "" if path.startswith("/") else start, path.split("/")[::-1]
    while rest:
        name = rest.pop()
        if name == "..":
            done = done.rpartition("/")[0]
        elif name not in ("", "."):
            try:
                target = readlink(f"{done}/{name}")
            except (OSError, ValueError):
                done = f"{done}/{name}"
                continue
            links.append(f"{done}/{name}")
            if len(links) > MAX_LINKS:
                return [*links, os.path.normpath(path)]
            rest += target.split("/")[::-1]
            done = "" if target.startswith("/") else done
    return [*links, done or "/"]


def real_path(path: str) -> str:
    """`os.path.realpath` for an absolute path, but no long chain of symlinks can crash it."""
    return link_chain(path)[-1]


def escape(path: str) -> str:
    """The pattern that matches just this text."""
    text = "".join("\\" + c if c in "\\*?[!{" else c for c in path)
    return f"{text[:-1]}[{text[-1]}]" if text[-1:].isspace() else text


class _Glob(NamedTuple):
    pattern: str  # in fnmatch's syntax
    needle: str  # what any match holds, once it has a slash on each side


_SPECIAL = frozenset("\\*?[")
_DEEP = _Glob("**", "/")


@lru_cache(1024)
def _read_segment(segment: str) -> str | _Glob:
    """The plain name that a segment spells, or its glob."""
    if _SPECIAL.isdisjoint(segment):
        return segment
    if segment == "**":
        return _DEEP
    pattern, at = "", 0
    runs = ["/"]  # the plain text between the wildcards
    while at < len(segment):
        c = segment[at]
        at += 1
        negated = segment.startswith(("!", "^"), at)
        first = at + 1 if negated else at  # where a class's members start; the first may be `]`
        if c == "[" and (close := segment.find("]", first + 1)) > 0:
            pattern += ("[!" if negated else "[") + segment[first : close + 1]
            at = close + 1
            runs.append("")
        elif c in "*?":
            pattern += c
            runs.append("")
        else:
            if c == "\\":
                c = segment[at : at + 1]
                at += 1
            pattern += f"[{c}]" if c in ("*", "?", "[") else c
            runs[-1] += c
    if len(runs) == 1:
        return runs[0][1:]
    runs[-1] += "/"
    return _Glob(pattern, max(runs, key=len))


class _Node:
    __slots__ = ("deep", "endings", "globs", "loops", "names")

    def __init__(self, loops: bool = False) -> None:
        self.names: dict[str, _Node] = {}
        self.globs: dict[_Glob, _Node] = {}
        self.deep: _Node | None = None  # what follows a `**`
        self.loops = loops  # it is a `**`, and so stays in play at every depth
        self.endings: list[tuple[int, bool, bool]] = []  # rule, is an exception, folders only

    def child(self, segment: str | _Glob) -> "_Node":
        if isinstance(segment, str):
            return self.names.get(segment) or self.names.setdefault(segment, _Node())
        if segment is _DEEP:
            self.deep = self.deep or (self if self.loops else _Node(loops=True))
            return self.deep
        return self.globs.get(segment) or self.globs.setdefault(segment, _Node())


# Where matching stands at a path: the nodes that the next name meets, and the rules that match.
_State = tuple[tuple[_Node, ...], frozenset[int]]


class PathFilter:
    """Finds the rules that match an absolute, normal path. It reads the disk only when made."""

    def __init__(self, rules: Iterable[Rule], workspace: str, home: str) -> None:
        self._rules = sorted(rules, key=lambda rule: rule.verdict, reverse=True)
        self._bases = {"/": "/", "~": home, ".": workspace}
        self._folders: dict[str, _State] = {}
        root = _Node()
        anchors: dict[str, _Node] = {}
        fixed: dict[str, None] = {}
        for index, rule in enumerate(self._rules):
            specs = [(rule.spec or "**", False), *((spec, True) for spec in rule.exceptions)]
            for spec, is_exception in specs:
                for folder, segments, folders_only in self._places(spec, rule.verdict):
                    if folder not in anchors:
                        names = _fold(folder).rstrip("/").split("/")
                        anchors[folder] = reduce(_Node.child, names, root)
                    node = anchors[folder]
                    for segment in segments:
                        node = node.child(_read_segment(_fold(segment)))
                    node.endings.append((index, is_exception, folders_only))
                    if not is_exception and (folder != workspace or not segments):
                        fixed[folder] = None
        self._start: _State = ((root,), frozenset())
        self.fixed = list(fixed)  # the literal leading path of each anchored pattern

    def __getstate__(self) -> dict[str, object]:
        """What a search's helper process gets: the cache is large, and other threads change it."""
        return {**vars(self), "_folders": {}}

    @cached_property
    def key(self) -> str:
        """Changes when the patterns do."""
        return repr((self._bases, [(r.verdict.value, r.spec, r.exceptions) for r in self._rules]))

    @cached_property
    def tails(self) -> dict[str, list[str]]:
        """For each folder that a workspace pattern names, the literal paths it leads on to.

        A symlink of such a name would carry those paths out from under their rule.
        """
        tails: dict[str, dict[str, None]] = {}
        for rule in self._rules:
            base, segments, folders_only = split_pattern(rule.spec or "**")
            names = [_read_segment(segment) for segment in segments if base == "."]
            for position, name in enumerate(names if folders_only else names[:-1], 1):
                if isinstance(name, str) and name != "..":
                    rest = takewhile(lambda later: isinstance(later, str), names[position:])
                    tails.setdefault(name, {})["/".join(map(str, rest))] = None
        return {name: list(rests) for name, rests in tails.items()}

    def rules_for(self, path: str, is_dir: bool) -> list[Rule]:
        """The rules that match `path` or a folder above it, strictest first."""
        folder, _, name = path.rpartition("/")
        state = self._folder(folder)
        found = _step(state, name, is_dir)[1] if name else state[1]
        return [self._rules[index] for index in sorted(found)] if found else []

    def rule_for(self, path: str, is_dir: bool, besides: Container[Rule] = ()) -> Rule | None:
        """The strictest rule that matches `path` and, for a folder, everything in it."""
        for rule in self.rules_for(path, is_dir):
            if not (is_dir and rule.exceptions) and rule not in besides:
                return rule
        return None

    def candidates(self, folder: str, names: list[str]) -> list[str]:
        """A superset of the names in `folder` that a rule matches."""
        nodes, found = self._folder(folder.rstrip("/"))
        if found or _fold is not str:
            return names
        # One search of the whole listing for each glob is what makes large trees cheap.
        listing = f"/{'/'.join(names)}/"
        kept: set[str] = set()
        for node in nodes:
            kept |= node.names.keys() & names
            for _, needle in node.globs:
                if needle in listing:
                    kept.update(name for name in names if needle in f"/{name}/")
        return sorted(kept)

    def _folder(self, path: str) -> _State:
        """The state inside a folder. The root is the empty path."""
        state = self._folders.get(path)
        if state is None:
            parent, slash, name = path.rpartition("/")
            above = self._folders.get(parent) if slash else None
            state = above or self._start
            for segment in [name] if above else path.split("/"):
                state = _step(state, segment, True)
            if len(self._folders) >= _FOLDERS_REMEMBERED:
                self._folders.clear()
            self._folders[path] = state
        return state

    def _places(self, spec: str, verdict: Verdict) -> Iterator[tuple[str, Sequence[str], bool]]:
        """Each way to anchor a pattern: its literal folder, the rest, and whether only folders."""
        base, segments, folders_only = split_pattern(spec)
        plain = []
        while segments and isinstance(name := _read_segment(segments[0]), str):
            plain.append(name)
            segments = segments[1:]
        folders = [os.path.normpath("/".join([self._bases[base], *plain])).replace("//", "/")]
        if base != ".":
            folders.append(real_path(folders[0]))
        elif spec.startswith("/") and verdict != Verdict.ALLOW:
            # `/x` starts at the workspace, but whoever spells out one of these folders means it.
            absolute = "/" + "/".join(plain)
            if (absolute + "/").startswith((self._bases["~"] + "/", self._bases["."] + "/")):
                folders.append(absolute)
        for folder in dict.fromkeys(folders):
            yield folder, segments, folders_only


def _step(state: _State, name: str, is_dir: bool) -> _State:
    """The state one name further down."""
    nodes, found = state
    name = _fold(name)
    framed = f"/{name}/"
    reached, following = [], []
    for node in nodes:
        if node.loops:
            following.append(node)
        if name in node.names:
            reached.append(node.names[name])
        for glob in node.globs:
            if glob.needle in framed and fnmatchcase(name, glob.pattern):
                reached.append(node.globs[glob])
    if not reached:
        return tuple(following), found
    matched: set[int] = set()
    excepted: set[int] = set()
    for node in reached:
        for index, is_exception, folders_only in node.endings:
            if is_dir or not folders_only:
                (excepted if is_exception else matched).add(index)
    following += reached + [node.deep for node in reached if node.deep]
    return tuple(dict.fromkeys(following)), (found | matched) - excepted
