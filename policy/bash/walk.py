"""Walks a script's tree: expands each command's words, and judges what they do."""

import re
from collections.abc import Sequence
from functools import cached_property

from mantlet.policy.bash import flow
from mantlet.policy.bash.command import Command, Context, Moved
from mantlet.policy.bash.flow import MAX_FOLDERS, After, Folders
from mantlet.policy.bash.paths import Paths
from mantlet.policy.bash.values import Values
from mantlet.policy.decision import Kind, Part
from mantlet.policy.rulebook import Terms
from mantlet.policy.shell.limits import LimitError, ShellError, Tally
from mantlet.policy.shell.nodes import (
    DECLARERS,
    PIPE,
    REPARSED,
    Assignment,
    Group,
    Node,
    Opaque,
    Redirect,
    Simple,
    Word,
    effects_of,
    pieces_of,
)
from mantlet.policy.shell.parser import read
from mantlet.rules.bash.knowledge import Knowledge
from mantlet.rules.bash.unknown import GAP, Unknown
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.rule import Rule, Verdict

if TYPE_CHECKING:
    from mantlet.policy.bash.judge import ScriptJudge
    from mantlet.policy.bash.redirects import Redirects

_OWN_ARRAYS = ("COPROC", "DIRSTACK", "FUNCNAME", "GROUPS", "MAPFILE", "PIPESTATUS")


class Walk:
    """The state of judging one script."""

    def __init__(
        self, judge: "ScriptJudge", terms: Terms, exec_rules: bool, tally: Tally, late: set[str]
    ) -> None:
        self.judge = judge
        self.terms = terms
        self.exec_rules = exec_rules
        self.tally = tally
        self.values = Values(terms.workspace, tally, late)
        self.paths = Paths(terms, self.tally)
        self.parts: list[Part] = []  # where new parts go
        self.cover: Sequence[Rule] = ()  # an allow rule that spells out the script being read
        self.listed = ""  # the kind of list that the last command printed, if it printed only that
        self.dashed = False  # a listed name became an argument, and a file can be called `--pre=x`
        self.piped = False  # commands here get their input from a pipe
        self.visited: Folders = ()  # where `cd -` or `popd` may lead
        self.declared: dict[str, tuple[Node, Folders]] = {}  # each body, and where it was judged
        self.deferred = False  # a function or a trap may run at any later time
        self.reparsed: dict[str, str] = {}  # variables taken for scalars, with the declaration
        self.arrays = set(_OWN_ARRAYS)  # variables that may be arrays

    def whole(self, tree: Group, folder: str) -> None:
        """Judge the script, and then what only all of it can tell."""
        self.visited = (folder,)
        self.node(tree, (folder,))
        for name in sorted(self.arrays & self.reparsed.keys()):
            self.opaque(self.reparsed[name], REPARSED)
        if self.paths.reopened:
            self.parts += self.redirects.reopened()

    @cached_property
    def redirects(self) -> "Redirects":
        from mantlet.policy.bash.redirects import Redirects

        return Redirects(self.paths)

    def script(self, text: str, folders: Folders, *, posix: bool = False) -> Folders:
        """Judge shell text that a command was given."""
        if isinstance(text, Unknown):
            self.opaque(text, "is a script known only at run time")
            # What is fixed of it can still meet a guard.
            text = text.shape.replace(GAP, "${_}") if text.shape != GAP else ""
        bashisms, depth = self.tally.bashisms, self.tally.depth
        try:
            tree = read(text, self.tally)
        except LimitError:
            raise
        except ShellError as error:
            # A shell runs the lines before the error, so judge those that can be read alone.
            self.tally.depth = depth
            self.tally.spend(10)
            self.opaque(text, str(error))
            if "\n" in text:
                for line in text.split("\n"):
                    self.script(line, folders)
            return folders
        if posix and self.tally.bashisms > bashisms:
            self.opaque(text, "uses bash syntax, which another shell reads differently")
        return flow.either(self, *flow.perhaps(self, tree, folders))

    def command(self, argv: Sequence[str], context: Context, inner: list[Part]) -> Moved:
        """Add a command's part. `inner` has the parts of its words and redirects."""
        self.tally.spend(1 + len(argv) // 8)
        self.tally.descend()
        outer, self.parts = self.parts, inner
        mark = self.values.mark()
        command = Command(self, argv, context)
        moved = command.follow()
        if not context.in_shell:  # what another process sets ends with it
            self.values.forget(mark)
        self.parts = outer
        outer.append(command.part(inner))
        self.tally.depth -= 1
        return moved

    def opaque(self, text: str, why: str, kind: Kind = "opaque") -> None:
        """Add something that cannot be followed. A rule can cover it only as a "variable": a change
        to the shell's state, which runs no code itself."""
        rules = [*self.cover, *self.judge.blanket_allows] if kind == "variable" else []
        part = self.terms.settle(kind, text, "other", rules, why)
        if self.judge.allowlist and part.basis == "mode":
            part = part._replace(verdict=Verdict.DENY, basis="allowlist")
        self.parts.append(part)

    def node(self, node: Node, folders: Folders) -> After:
        if isinstance(node, (Simple, Group)):
            return self._statement(node, folders)
        if isinstance(node, Assignment):
            _, steers = self.assign(node, folders)
            if steers:
                self.opaque(node.text, "can change what later commands run", "variable")
            if node.sure:
                self.values.sure[node.name] = True
        elif isinstance(node, Opaque):
            self.opaque(node.text, node.why)
        elif not all(map(self.values.is_number, node.origins)):
            self.opaque(node.text, "evaluates text as arithmetic, which can run commands")
        return folders, folders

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
        knowledge = self.judge.knowledge
        if knowledge.is_a("expanded_variable", node.name) and not _is_plain(value):
            self.opaque(node.text, "is expanded again by bash, which can run commands")
        steering = _steers(node.name, value, knowledge)
        if steering and value and knowledge.is_a("command_variable", node.name):
            self.script(value, folders)
        return f"{node.name}={value}", steering

    def _statement(self, node: Simple | Group, folders: Folders) -> After:
        mark, depth = self.values.mark(), self.tally.depth
        if isinstance(node, Simple):
            after = self._simple(node, folders)
        else:
            if node.kind != "list":
                self.tally.descend()
            for redirect in node.redirects:
                self._redirect(redirect, folders)
            after = flow.follow(self, node, folders)
            self.tally.depth = depth
            if node.kind != "chain":
                self.values.forget(mark)
        for redirect in node.redirects:
            self.values.forget(mark)  # where it fails, nothing runs
            if (
                redirect.operator not in ("<", "<<", "<<-", "<<<")
                and redirect.target != "/dev/null"
            ):
                self.listed = ""  # error messages may be among it, and they repeat arguments
        return after

    def _simple(self, node: Simple, folders: Folders) -> After:
        listed = self.listed  # its input, which the commands in its words must not replace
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
            if redirect.descriptor == "0" and redirect.operator[0] == "<":
                stdin = text
        inner, self.parts = self.parts, outer
        if not argv:
            outer += inner
            return folders, folders
        self._call(argv[0], folders)
        context = Context(folders, self.cover, variables, stdin, in_shell=True)
        moved = self.command(argv, context, inner)
        if moved is None:
            return folders, folders
        passed, failed = moved
        self.visited = tuple(dict.fromkeys(self.visited + passed))[-MAX_FOLDERS:]
        return passed[-MAX_FOLDERS:], failed

    def _call(self, name: str, folders: Folders) -> None:
        """A function called from another folder names other files."""
        if name in self.declared:
            body, judged = self.declared[name]
            if not set(folders) <= set(judged):
                self.declared[name] = body, judged + folders
                self.tally.spend(100)
                flow.perhaps(self, body, folders)

    def _arguments(self, words: list[Word], folders: Folders) -> list[str]:
        argv: list[str] = []
        for word in words:
            if isinstance(word, str):
                argv.append(word)
                continue
            self._effects([word], folders)
            if argv and words[0] in DECLARERS and re.match(r"\w+\+?=", word.text):
                argv.append(self.values.value(word, folders))  # `export a=$b` is not split
            else:
                argv += self.values.arguments(word, folders)
        return argv

    def _effects(self, words: list[Word], folders: Folders) -> None:
        for word in words:
            for effect in effects_of(word):
                self.node(effect, folders)

    def _redirect(self, redirect: Redirect, folders: Folders) -> "Word | None":
        """Judge it. Gives the text that it supplies as input, if it is a here-document."""
        operator, descriptor = redirect.operator, redirect.descriptor
        if descriptor[0] == "{":  # `{name}>file` sets the variable to a number
            self.node(Assignment(descriptor[1:-1], ["10"], descriptor + operator), folders)
        if operator.startswith("<<"):
            self._effects([redirect.target], folders)
            self.listed = ""
            return redirect.target
        listed = self.listed
        for name in self._arguments([redirect.target], folders):
            if operator == ">&" and (isinstance(name, Unknown) or "$" in name or "`" in name):
                self.opaque(name, "is expanded twice after >&, which can run commands")
            self.parts += self.redirects.judge(redirect, name, folders)
        if descriptor != "0":
            self.listed = listed
        elif [kind for kind, _, _ in pieces_of(redirect.target)] != [PIPE]:  # not `< <(ls)`
            self.listed = ""
        return None


def _is_plain(value: str | None) -> bool:
    """Whether expanding it again would change nothing."""
    return value is not None and not isinstance(value, Unknown) and set(value).isdisjoint("$`\\")


def _steers(name: str, value: str | None, knowledge: Knowledge) -> bool:
    if name.lower().startswith("npm_config_") or name.endswith("_proxy"):
        name = name.upper()  # programs read these in either case
    if knowledge.is_a("command_variable", name):
        return value is None or not knowledge.is_a("idle_command", value)
    risky = knowledge.is_a("steering_variable", name)
    return risky and not knowledge.is_a("harmless_variable", name)
