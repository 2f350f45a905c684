"""Judges the files that a redirect or an argument names."""

import os
import re
from collections.abc import Iterator, Sequence

from mantlet.policy.bash.values import known_values
from mantlet.policy.decision import Access, Effect, Part
from mantlet.policy.places import is_within
from mantlet.policy.rulebook import Terms
from mantlet.policy.shell.limits import Tally
from mantlet.rules.bash.unknown import ANY_NAME, Unknown
from mantlet.rules.paths import MAX_PATH, escape, link_chain
from mantlet.rules.rule import Rule, Verdict

MAX_GLOB_NAMES = 5000  # for one script
# Writing to these, and reading from the next, touches no file. 63 stands for `<(...)`.
_SINKS = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2", "/dev/fd/63")
_SOURCES = (*_SINKS, "/dev/stdin", "/dev/fd/0", "/dev/zero", "/dev/random", "/dev/urandom")
_STANDARD = {"/dev/stdin": "0", "/dev/stdout": "1", "/dev/stderr": "2"}
_OWN_PROCESS = r"/proc/(?:self|thread-self)/"
_ACCESSES: dict[str, tuple[Access, ...]] = {
    "read": ("Read",),
    "executed": ("Read",),
    "list": ("Read",),
    "stat": ("Read",),
    "cd": ("Read",),
    "edit": ("Edit",),
    "output": ("Edit",),
    "remove": ("Edit",),
    "move": ("Read", "Edit"),
    "rewrite": ("Read", "Edit"),
}
PATH_ROLES = frozenset(_ACCESSES)
_NOTES = {"read": "would be read", "edit": "would be changed", "other": "is outside the workspace"}


class Paths:
    """Those of one script, which share a limit on globs."""

    def __init__(self, terms: Terms, tally: Tally) -> None:
        self.terms = terms
        self.tally = tally
        self.names_left = MAX_GLOB_NAMES
        self.reopened: set[tuple[Access, str]] = set()  # descriptors that were opened by name
        self._matches: dict[tuple[str, str], list[str]] = {}

    def judge(
        self, role: str, argument: str, folders: Sequence[str], cover: Sequence[Rule] = ()
    ) -> list[Part]:
        """The parts for one argument. `cover` holds the allow rules of its command."""
        names = self.names(argument, folders)
        if names is None:
            return self._unknown(role, argument, folders, cover)
        for name in names:
            if name.startswith("/") and (descriptor := _descriptor(os.path.normpath(name))):
                self.reopened |= {(access, descriptor) for access in _ACCESSES[role]}
        if role == "list" and len(names) > 1:
            role = "cd"  # `ls *` is not aimed at a denied folder, and the sandbox hides its content
        parts = [
            part
            for access in _ACCESSES[role]
            for name in names
            if name not in (_SOURCES if access == "Read" else _SINKS)
            for folder in (folders[:1] if name.startswith("/") else folders)
            if (part := self._path(role, access, name, folder, cover))
        ]
        if len(names) > 1 and len(parts) > 1:  # the worst file of a glob speaks for them all
            return [max(parts, key=_gravity)]
        return parts

    def names(self, argument: str, folders: Sequence[str]) -> Sequence[str] | None:
        """The file names that an argument stands for; None if only running it would tell."""
        values = known_values(argument)
        if values is None or not (isinstance(argument, Unknown) and argument.globs):
            return values
        names: list[str] = []
        for pattern in values:
            found: list[str] = []
            for folder in folders:
                if (pattern, folder) not in self._matches:
                    self._matches[pattern, folder] = self._glob(pattern, folder)
                found += self._matches[pattern, folder]
            self.tally.skim(len(found))
            # With no match it may still name files that the script makes first.
            names += found if found and self.names_left > 0 else [*found, pattern]
        return names

    def existing(self, argument: str, folders: Sequence[str]) -> list[str]:
        names = self.names(argument, folders) or ()
        return [
            each for each in names if any(os.path.lexists(locate(each, at)[0]) for at in folders)
        ]

    def _glob(self, pattern: str, folder: str) -> list[str]:
        """Matches on disk now. Not the library's glob, which cannot be told to stop."""
        from fnmatch import fnmatchcase

        if len(pattern) > MAX_PATH:
            return []
        found = [""]
        for step in _expand_home(pattern, folder).split("/"):
            if not any(char in step for char in "*?["):
                found = [f"{path}{step}/" for path in found]
                continue
            self.tally.spend(10)
            wanted = step.replace("[^", "[!")
            if "[:" in wanted or "(" in wanted:  # fnmatch lacks these, so take a superset
                wanted = wanted.partition("[")[0].partition("(")[0][:-1] + "*"
            found = [
                f"{path}{name}/"
                for path in found
                for name in self._listing(os.path.join(folder, path))
                if (name[0] != "." or step[0] == ".") and fnmatchcase(name, wanted)
            ]
        names = (path[:-1] for path in found)
        return sorted(name for name in names if os.path.lexists(os.path.join(folder, name)))

    def _listing(self, folder: str) -> Iterator[str]:
        self.names_left -= 1
        try:
            if self.names_left > 0:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        self.names_left -= 1
                        if self.names_left <= 0:
                            return
                        yield entry.name
        except (OSError, ValueError):
            return  # bash finds no match there either

    def _unknown(
        self, role: str, argument: str, folders: Sequence[str], cover: Sequence[Rule]
    ) -> list[Part]:
        """The parts for a path that only running the script would tell."""
        assert isinstance(argument, Unknown)
        # In `$commit~1` the tilde is text, even where nothing comes before it.
        literal = argument.tame and not argument.shape.startswith("~")
        names = [name.lstrip("~") if literal else name for name in argument.sketches]
        parts = []
        for access in _ACCESSES[role]:
            # What is fixed may be enough for a rule: "$dir/.env", "secrets/$name".
            tried = (self._path(role, access, name, folders[0], ()) for name in names)
            part = max(filter(None, tried), key=_gravity, default=None)
            if part and part.rule and part.rule.verdict != Verdict.ALLOW:
                parts.append(part._replace(text=argument, link="", target=""))
            elif not (part and part.effect == "read" and argument.tame):
                note = "is a path known only at run time"
                verdict = self.terms.settle("path", argument, "other", _lent(role, cover), note)
                parts.append(verdict._replace(access=access))
        return parts

    def _path(
        self, role: str, access: Access, name: str, folder: str, cover: Sequence[Rule]
    ) -> Part | None:
        if name in ("", "-") and role != "output":
            return None
        self.tally.spend(1 + name.count("/") // 8)  # each folder on the way is looked at
        terms, book = self.terms, self.terms.book
        link, target, is_dir = locate(name, folder, follow=role not in ("remove", "move", "stat"))
        # What the script has yet to make, and then removes, may be a whole folder.
        is_dir = is_dir or (role == "remove" and not os.path.lexists(link))
        effect: Effect = "read" if access == "Read" else "edit"
        if not is_within(target, terms.workspace):
            effect = "other"
        rules = book.for_path(access, link, target, is_dir)
        if is_dir and role not in ("cd", "stat"):
            within = book.for_path(access, f"{link}/{ANY_NAME}", f"{target}/{ANY_NAME}", False)
            # Whether it works through all that the folder holds.
            whole = (role != "list") if access == "Read" else (role in ("remove", "move"))
            below = self._below(access, target) if whole else ()
            rules = list(dict.fromkeys([*rules, *within, *below]))
        elif role in ("list", "cd", "stat"):  # names and sizes are no secret
            rules = [rule for rule in rules if rule.verdict == Verdict.ALLOW]
        part = terms.settle("path", name, effect, [*rules, *_lent(role, cover)], _NOTES[effect])
        grant = None if part.verdict == Verdict.ALLOW else _grant(access, target, terms.workspace)
        return part._replace(access=access, link=link, target=target, grant=grant)

    def _below(self, access: Access, folder: str) -> Iterator[Rule]:
        """The deny and ask rules for paths that exist further down, within a command's reach."""
        book = self.terms.book
        reach = book.workspace if self.terms.confined else "/"
        # A search may pass over what is denied, since the sandbox hides that.
        verdicts = (Verdict.ASK,) if access == "Read" else (Verdict.ASK, Verdict.DENY)
        for path in book.path_filter(access, verdicts).fixed:
            if is_within(path, folder) and is_within(path, reach) and os.path.exists(path):
                child = f"{path}/{ANY_NAME}" if os.path.isdir(path) else path
                rules = book.for_path(access, child, child, False)
                yield from (rule for rule in rules if rule.verdict != Verdict.ALLOW)


def locate(name: str, folder: str, *, follow: bool = True) -> tuple[str, str, bool]:
    """A path as named and with its symlinks resolved, and whether it is a folder."""
    name = _expand_home(name[:MAX_PATH], folder)
    path = os.path.join(folder, name)
    link = os.path.normpath(path).replace("//", "/", 1)
    # These links must be read as the shell would read them, not as this process does.
    if link.startswith("/proc/") and (own := re.match(_OWN_PROCESS + r"cwd(?:/|$)", link)):
        return link, *_resolve(os.path.join(folder, link[own.end() :]), follow)
    if _descriptor(link):
        return link, link, False
    if len(link_chain(name, folder)) == 1:  # most paths pass no symlink
        # The shell's own folder is one, even if the script has yet to make it.
        return link, link, link == folder or os.path.isdir(link)
    return link, *_resolve(path, follow)


def _descriptor(path: str) -> str | None:
    """The number of the open file that this path opens again."""
    if not path.startswith(("/dev/", "/proc/")) or path == "/dev/null":
        return None
    found = re.fullmatch(rf"(?:/dev/|{_OWN_PROCESS})fd/(\d+)", path)
    return found[1] if found else _STANDARD.get(path)


def in_bare_repository(folder: str, workspace: str) -> bool:
    """A repository can commit a second one, whose config git obeys from inside it."""
    while is_within(folder, workspace) and folder != workspace:
        if os.path.lexists(f"{folder}/HEAD") and not folder.endswith("/.git"):
            return True
        folder = os.path.dirname(folder)
    return False


def _resolve(path: str, follow: bool) -> tuple[str, bool]:
    parent, last = os.path.split(path)
    try:
        if follow or last in ("", ".", ".."):
            target = os.path.realpath(path)
        else:
            target = os.path.join(os.path.realpath(parent), last)
    except (OSError, ValueError):
        return "/", False  # a link that cannot be read counts as leading outside
    return target, os.path.isdir(target) and not os.path.islink(target)


def _expand_home(name: str, folder: str) -> str:
    if not name.startswith("~"):
        return name
    user, slash, rest = name.partition("/")
    if user == "~":
        return os.path.expanduser(name)
    # Another user's home, or the folder before the last cd: somewhere else.
    return (folder if user == "~+" else "/" + user) + slash + rest


def _gravity(part: Part) -> tuple[Verdict, bool, bool]:
    """Which of several files to report: the strictest, then one that a guard names."""
    guarded = part.basis == "rule" and part.verdict != Verdict.ALLOW
    return part.verdict, guarded, part.effect != "read"


def _lent(role: str, cover: Sequence[Rule]) -> Sequence[Rule]:
    """A command's rule covers the files that it works on, but never what acts like a redirect."""
    return cover if role != "output" else ()


def _grant(access: Access, target: str, workspace: str) -> str:
    path = "." + target[len(workspace) :] if is_within(target, workspace) else "/" + target
    return f"{access}({escape(path)})"
