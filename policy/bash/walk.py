"""Follows a script's structure: its lists, loops, functions, variables and redirects."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from mantlet.policy.bash.builtins import REPARSED
from mantlet.policy.bash.command import Command, Context, Moved
from mantlet.policy.bash.part import Access, Host, Kind, Part
from mantlet.policy.bash.paths import Paths
from mantlet.policy.bash.values import Values
from mantlet.policy.bash.verdicts import settle
from mantlet.policy.shell.limits import LimitError, Reading, ShellError
from mantlet.policy.shell.nodes import (
    Assignment,
    Group,
    Node,
    Opaque,
    Redirect,
    Simple,
    Word,
    effects_of,
)
from mantlet.policy.shell.parser import read
from mantlet.rules.arguments import GAP, Unknown
from mantlet.rules.rule import Rule, Verdict
from mantlet.rules.variables import is_expanded, names_command, steers

if TYPE_CHECKING:
    from mantlet.policy.bash.judge import ScriptJudge

Folders: TypeAlias = tuple[str, ...]  # where the shell may be
MAX_FOLDERS = 8
_OWN_ARRAYS = ("COPROC", "DIRSTACK", "FUNCNAME", "GROUPS", "MAPFILE", "PIPESTATUS")
_DECLARES = ("declare", "typeset", "local", "export", "readonly")
_ROLES: dict[Access, str] = {"Read": "read", "Edit": "output"}


class After(NamedTuple):
    passed: Folders
    failed: Folders


class Walk:
    """The state of judging one script."""

    def __init__(
        self, judge: "ScriptJudge", host: Host, exec_rules: bool, reading: Reading, late: set[str]
    ) -> None:
        self.judge = judge
        self.host = host
        self.exec_rules = exec_rules
        self.reading = reading
        self.values = Values(host.workspace, reading, late)
        self.paths = Paths(host, self.reading)
        self.parts: list[Part] = []  # where new parts go
        self.cover: Sequence[Rule] = ()  # an allow rule that spells out the script being read
        self.listed = ""  # what the last command printed, if only `names`, `paths` or `commits`
        self.dashed = False  # a listed name became an argument, and a file can be called `--pre=x`
        self.piped = False  # commands here get their input from a pipe
        self.opened: list[tuple[str, Access, str, Folders]] = []  # by redirects, with descriptors
        self.mixed = False  # descriptors were copied, so any may stand for any of those files
        self.visited: Folders = ()
        self.declared: dict[str, tuple[Node, Folders]] = {}  # each body, and where it was judged
        self.functions: frozenset[str] = frozenset()  # those that are sure to exist here
        self.deferred = False  # a function or a trap may run at any later time
        self.reparsed: dict[str, str] = {}  # variables taken for scalars, with the declaration
        self.arrays = set(_OWN_ARRAYS)  # variables that may be arrays

    def whole(self, tree: Group, folder: str) -> None:
        self.visited = (folder,)
        self._sequence(tree.children, (folder,))
        for name in sorted(self.arrays & self.reparsed.keys()):
            self.opaque(self.reparsed[name], REPARSED)
        # `1<file >/dev/stdout` writes to a file that was opened only for reading.
        for wanted, number in sorted(self.paths.reopened):
            self.reading.spend(len(self.opened) // 20)
            for descriptor, access, name, folders in self.opened:
                if access != wanted and (self.mixed or descriptor == number):
                    self.parts += self.paths.judge(_ROLES[wanted], name, folders)

    def script(self, text: str, folders: Folders, *, posix: bool = False) -> Folders:
        """Judge shell text that a command was given."""
        if isinstance(text, Unknown):
            self.opaque(text, "is a script known only at run time")
            text = text.shape.replace(GAP, "${_}") if text.shape != GAP else ""
        bashisms, depth = self.reading.bashisms, self.reading.depth
        try:
            tree = read(text, self.reading)
        except LimitError:
            raise
        except ShellError as error:
            # A shell runs the lines before the error, so judge those that can be read alone.
            self.reading.depth = depth
            self.reading.spend(10)
            self.opaque(text, str(error))
            lines = text.split("\n")
            for line in lines if len(lines) > 1 else ():
                self.script(line, folders)
            return folders
        if posix and self.reading.bashisms > bashisms:
            self.opaque(text, "uses bash syntax, which another shell reads differently")
        functions = self.functions
        after = self._sequence(tree.children, folders)
        self._forget_since(functions)
        return self._either(*after)

    def command(self, argv: Sequence[str], context: Context, inner: list[Part]) -> Moved:
        """Add a command's part. `inner` has the parts of its words and redirects."""
        self.reading.spend(1 + len(argv) // 8)
        self.reading.descend()
        outer, self.parts = self.parts, inner
        command = Command(self, argv, context)
        moved = command.follow()
        self.parts = outer
        outer.append(command.part(inner))
        self.reading.depth -= 1
        return moved

    def opaque(self, text: str, why: str, kind: Kind = "opaque") -> None:
        rules = [*self.cover, *self.judge.blanket_allows] if kind == "variable" else []
        part = settle(self.host, kind, text, "other", rules, why)
        if self.judge.allowlist and part.basis == "mode":
            part = part._replace(verdict=Verdict.DENY, basis="allowlist")
        self.parts.append(part)

    def node(self, node: Node, folders: Folders) -> After:
        if isinstance(node, Simple):
            return self._simple(node, folders)
        if isinstance(node, Group):
            depth = self.reading.depth
            if node.kind != "list":
                self.reading.descend()
            functions = self.functions
            for redirect in node.redirects:
                self._redirect(redirect, folders)
            after = self._group(node, folders)
            self._forget_since(functions)
            self.reading.depth = depth
            return after
        if isinstance(node, Assignment):
            if self.assign(node, folders)[1]:
                self.opaque(node.text, "can change what later commands run", "variable")
        elif isinstance(node, Opaque):
            self.opaque(node.text, node.why)
        elif not all(map(self.values.is_number, node.names)):
            self.opaque(node.text, "evaluates a variable as arithmetic, which can run commands")
        return After(folders, folders)

    def assign(self, node: Assignment, folders: Folders) -> tuple[str, bool]:
        """Record it. Gives it as `NAME=value`, and whether it steers programs."""
        if node.whole:
            self._effects(node.values, folders)
            values = [self.values.value(node.values[0], folders)]
        else:
            values = []
            for word in self._arguments(node.values, folders):
                values += self.paths.names(word, folders) or [word]
        self.values.assign(node.name, values)
        if node.reparsed:
            self.reparsed[node.name] = node.text
        else:
            self.arrays.add(node.name)
        value = values[0] if len(values) == 1 else None
        steering = steers(node.name, value)
        if is_expanded(node.name, None if isinstance(value, Unknown) else value):
            self.opaque(node.text, "is expanded again by bash, which can run commands")
        if steering and value and names_command(node.name):
            self.script(value, folders)
        return f"{node.name}={value}", steering

    def _forget_since(self, functions: frozenset[str]) -> None:
        """A function that a nested part defines may not exist after it."""
        if functions is not self.functions:
            self.functions &= functions

    def _sequence(self, nodes: list[Node], folders: Folders) -> After:
        after = After(folders, folders)
        for node in nodes:
            self.listed = self.listed if node is nodes[0] else ""
            after = self.node(node, self._either(*after))
            if isinstance(node, Group) and node.kind == "function":
                self.reading.spend(len(self.functions) // 20)
                self.functions |= {node.labels[0]}
        return after

    def _group(self, group: Group, folders: Folders) -> After:
        kind, children = group.kind, group.children
        if kind == "chain":
            return self._chain(group, folders)
        if kind == "pipeline":
            piped = self.piped
            for child in children:
                self.node(child, folders)
                self.piped = True
            self.piped = piped
            return After(folders, folders)
        if kind in ("list", "subshell", "not"):
            after = self._sequence(children, folders)
            if kind == "subshell" and len(children) == 1 and self.listed:
                self.values.listings.add(group)
                self.dashed |= self.listed != "commits"
            if len(children) > 1:
                self.listed = ""
            if kind == "not":
                return After(after.failed or after.passed, after.passed)
            return after if kind == "list" else After(folders, folders)
        if kind == "function":
            self.declared[group.labels[0]] = children[0], folders
            self.deferred = True
        self.values.repeating += kind != "branches"
        reached = last = folders
        for child in children:
            last = self._either(*self.node(child, last if kind == "loop" else reached))
            reached = self._either(reached, last)
        self.values.repeating -= kind != "branches"
        if not (self.values.repeating or self.deferred):
            self.values.watched.clear()
        if kind != "branches" and set(last) != set(folders):
            self.opaque("cd", "is repeated or put off, so later paths are unknown", "variable")
        self.listed = ""
        return After(reached, reached)

    def _chain(self, group: Group, folders: Folders) -> After:
        passed, failed = self.node(group.children[0], folders)
        for operator, child in zip(group.labels, group.children[1:], strict=True):
            self.listed = ""
            if operator == "&&":
                after = self.node(child, passed or folders)
                passed, failed = after.passed, self._either(failed, after.failed)
            else:
                after = self.node(child, failed or folders)
                passed, failed = self._either(passed, after.passed), after.failed
        self.listed = ""
        return After(passed, failed)

    def _either(self, some: Folders, others: Folders) -> Folders:
        if some == others or not others:
            return some
        folders = tuple(dict.fromkeys(some + others))
        if len(folders) > MAX_FOLDERS:
            self.opaque("cd", "leaves too many folders to follow", "variable")
        return folders[-MAX_FOLDERS:]

    def _simple(self, node: Simple, folders: Folders) -> After:
        listed = self.listed
        outer, self.parts = self.parts, []
        argv = self._arguments(node.words, folders)
        variables = []
        for assignment in node.assignments:
            if argv:
                variables.append(self.assign(assignment, folders))
            else:
                self.node(assignment, folders)
        self.listed = listed
        stdin = None
        for redirect in node.redirects:
            text = self._redirect(redirect, folders)
            if redirect.descriptor in ("", "0") and redirect.operator[0] == "<":
                stdin = text
        inner, self.parts = self.parts, outer
        if not argv:
            outer += inner
            return After(folders, folders)
        self._call(argv[0], folders)
        context = Context(folders, self.cover, variables, stdin, in_shell=True)
        moved = self.command(argv, context, inner)
        if moved is None:
            return After(folders, folders)
        self.visited = tuple(dict.fromkeys(self.visited + moved[0]))[-MAX_FOLDERS:]
        return After(moved[0][-MAX_FOLDERS:], moved[1])

    def _call(self, name: str, folders: Folders) -> None:
        """A function called from another folder names other files."""
        if name in self.declared:
            body, judged = self.declared[name]
            if not set(folders) <= set(judged):
                self.declared[name] = body, judged + folders
                self.reading.spend(100)
                self.node(body, folders)

    def _arguments(self, words: list[Word], folders: Folders) -> list[str]:
        argv: list[str] = []
        for word in words:
            if isinstance(word, str):
                argv.append(word)
                continue
            self._effects([word], folders)
            if argv and words[0] in _DECLARES and re.match(r"\w+\+?=", word.text):
                argv.append(self.values.value(word, folders))
            else:
                argv += self.values.arguments(word, folders)
        return argv

    def _effects(self, words: list[Word], folders: Folders) -> None:
        for word in words:
            for effect in effects_of(word):
                self.node(effect, folders)

    def _redirect(self, redirect: Redirect, folders: Folders) -> "Word | None":
        """Judge it. Gives the text that it supplies as input, if it is a here-document."""
        operator, target = redirect.operator, redirect.target
        if redirect.descriptor.startswith("{"):
            name = redirect.descriptor[1:-1]
            self.node(Assignment(name, ["10"], redirect.descriptor + operator), folders)
            self.mixed = True
        descriptor = redirect.descriptor.lstrip("0") or redirect.descriptor[:1]
        descriptor = descriptor or ("0" if operator[0] == "<" else "1")
        if descriptor == "0":
            self.listed = ""
        if operator.startswith("<<"):
            self._effects([target], folders)
            self.listed = ""
            return target
        for name in self._arguments([target], folders):
            self.mixed |= operator[-1] == "&" and not {descriptor, name} <= {"1", "2", "-"}
            if operator[-1] == "&" and re.fullmatch(r"[0-9]+-?|-", name):
                continue
            if operator == ">&" and (isinstance(name, Unknown) or "$" in name or "`" in name):
                self.opaque(name, "is expanded twice after >&, which can run commands")
            if operator[0] == "<":
                self._open(descriptor, "Read", "./-" if name == "-" else name, folders)
            if ">" in operator:
                self._open(descriptor, "Edit", name, folders)
        return None

    def _open(self, descriptor: str, access: Access, name: str, folders: Folders) -> None:
        self.mixed |= name.startswith(("/dev/fd/", "/dev/stdin"))
        self.opened.append((descriptor, access, name, folders))
        self.parts += self.paths.judge(_ROLES[access], name, folders)
