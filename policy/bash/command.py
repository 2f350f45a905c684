"""Judges one command, the files that it names and the commands that it wraps."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from mantlet.policy.bash.flow import After, Folders
from mantlet.policy.bash.listings import printed_by
from mantlet.policy.bash.paths import PATH_ROLES, in_bare_repository, locate
from mantlet.policy.bash.values import known_values, unknown
from mantlet.policy.bash.wrapping import judge_wrapped
from mantlet.policy.decision import Effect, Part
from mantlet.policy.shell.limits import LimitError
from mantlet.policy.shell.nodes import Composite
from mantlet.rules.bash.arguments import OVERFLOW, Invocation
from mantlet.rules.bash.pattern import CommandPattern, anchored, spell
from mantlet.rules.bash.unknown import Unknown, shape_of
from mantlet.rules.rule import Rule, Verdict

if TYPE_CHECKING:
    from mantlet.policy.bash.walk import Walk

Moved: TypeAlias = After | None  # None if the shell stays where it is
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin")
_MOVERS = ("cd", "pushd", "popd")
_DEPENDENT_ROLES = ("into", "store", "tracked")
_EVALUATED = ("name", "declaration", "arithmetic", "setting", "format", "test")
_NOTES = {"read": "is read-only", "edit": "changes files", "other": ""}


class Context(NamedTuple):
    folders: Folders
    cover: Sequence[Rule]  # allow rules that a wrapper passes on
    variables: Sequence[tuple[str, bool]]  # `NAME=value` in front, and whether it steers programs
    stdin: str | Composite | None  # the text of a here-document
    in_shell: bool  # the word may name a function
    grant: str | None = None  # a rule for the wrapper that would cover this too


class Command:
    def __init__(self, walk: "Walk", argv: Sequence[str], context: Context) -> None:
        self.walk, self.argv, self.context = walk, argv, context
        variables = [text for text, _ in context.variables]
        self.call = call = Invocation(argv, walk.judge.knowledge, variables)
        if call.overflows:
            raise LimitError(OVERFLOW)
        walk.reading.spend(sum(map(len, call.readings)) // 20)
        self.folders = context.folders
        self.dynamic = isinstance(argv[0], Unknown)
        self.effect: Effect = "other"
        self.note = ""
        self.unsafe = set(call.tags.get("unsafe", ()))  # options that a rule must name
        if call.unsure_at:
            self.unsafe |= self._hidden_options()
        self.exact = False  # only a rule that spells out every word covers it
        self.uses = list(self._uses())
        self._classify()
        self.patterns = [] if self.dynamic else self._allowing()
        self.cover = [rule for rule, _ in self.patterns]
        if not self.dynamic:
            self.cover += [*context.cover, *walk.judge.blanket_allows]
        self.edits: list[Part] = []

    def _hidden_options(self) -> set[str]:
        """In `rg --unlisted -e --pre=x`, the first option may take the second as its value."""
        call = self.call
        dashed = [word for word in self.argv[call.unsure_at :] if word[:1] == "-" and word != "--"]
        spaced = [each for word in dashed for each in (word, "x")]
        other = Invocation([*self.argv[: call.unsure_at - 1], *spaced], self.walk.judge.knowledge)
        if call.entry.effect != "read":
            return other.tags.get("unsafe", set())
        return (other.flags.keys() - call.flags.keys()).intersection(call.entry.risky)

    def _uses(self) -> Iterator[tuple[str, str, str]]:
        """The role of each value, with those inside sed, awk and git settings."""
        call = self.call
        for role, value, option in call.values:
            if role == "text" or role in PATH_ROLES:
                yield role, value, option
            else:
                from mantlet.policy.bash.embedded import uses

                yield from ((*use, option) for use in uses(call, role, value, self.walk.reading))
        if "here" in call.tags or (call.entry.searches and not self.walk.piped):
            last = call.entry.operands[-1]
            if not any(role == last and not option for role, _, option in call.values):
                yield last, ".", ""

    def _classify(self) -> None:
        call, program = self.call, self.argv[0]
        effect = "read" if "inert" in call.tags else call.entry.effect
        roles = {role for role, _, _ in self.uses}
        risky = call.entry.risky or call.entry.closed
        if effect == "read" and risky and any(map(self.may_be_option, call.wild)):
            self.exact, self.note = True, "has an argument that could be any option"
        if effect != "other" and risky and call.shifted:
            self.exact, self.note = True, "has an argument that may be empty and so shift the rest"
        if "unsafe" in roles:
            self.exact, self.note = True, "can run commands or open files of its own choosing"
        if self.unsafe:
            self.note = f"can run commands or change files through {min(self.unsafe)}"
        if steering := [text for text, steers in self.context.variables if steers]:
            self.note = f"has {steering[0].partition('=')[0]} set, which can change what it runs"
        if self.dynamic:
            self.note = "is a program known only at run time"
        elif self.context.in_shell and program in self.walk.declared:
            if call.entry.name or not self.walk.is_function(program):
                self.note = "may be a function that the script defines"
            elif not steering:
                self.effect, self.note = "read", "is a function, judged where it is defined"
        foreign = program.rpartition("/")[0] not in _SYSTEM_FOLDERS or program == "/" + call.name
        script_file = "source" in roles and not {"script", "stdin"} & call.tags.keys()
        changes = script_file or "changes" in call.tags or "new" in roles
        changes |= call.entry.closed and call.unlisted
        if not (self.note or foreign or changes or call.guessed):
            self.effect = "read" if effect == "read" else "edit" if effect == "edit" else "other"

    def may_be_option(self, word: Unknown) -> bool:
        names = self.walk.paths.names(word, self.folders)
        if names is None:
            return not word.tame or self.walk.dashed
        return any(name[:1] == "-" for name in names)

    def _allowing(self) -> list[tuple[Rule, CommandPattern]]:
        judge, variables = self.walk.judge, self.context.variables
        argv = [anchored(self.argv[0]), *self.argv[1:]]
        prefixes = {tuple(text for text, steers in variables if steers)}
        prefixes.add(tuple(text for text, _ in variables))
        return [
            (rule, pattern)
            for prefix in prefixes
            for rule, pattern in judge.rules.allowing([*prefix, *argv])
            if not prefix or "=" in pattern.words[0]
            if not (self.exact and (pattern.open or pattern.wildcards))
            if not self.unsafe or self.unsafe <= pattern.wanted(judge.knowledge).flags.keys()
        ]

    def follow(self) -> Moved:
        """Judge what the arguments name."""
        walk, call = self.walk, self.call
        if "opaque" in call.tags or call.entry.effect == "opaque":
            walk.opaque(" ".join(self.argv), "makes bash evaluate text at run time")
        for role, value, option in self.uses:
            if role in PATH_ROLES or role in _DEPENDENT_ROLES:
                self._path(role, value, option)
        if any(role in _EVALUATED for role, _, _ in self.uses):
            from mantlet.policy.bash.builtins import effects

            for node in effects(call, listed=bool(walk.listed)):
                walk.node(node, self.folders)
        if call.name == "unset":
            for name in filter(walk.is_function, call.operands):
                walk.values.sure[name + "()"] = False
        if call.name == "git" and any(
            in_bare_repository(at, walk.terms.workspace) for at in self.folders
        ):
            walk.opaque("git", "would obey the config of a bare repository here", "variable")
        listed = walk.listed
        if listed and (call.name == "xargs" or call.entry.operands == ["name"]):
            whole = listed == "paths" and call.flags.keys() & {"-0", "-d"}
            walk.dashed |= not (whole or listed in ("commits", "numbers"))
        moved = self._change_folder() if self.argv[0] in _MOVERS else judge_wrapped(self)
        if ">(" in walk.reading.operators:
            walk.listed = ""  # it can add anything to another command's output
        elif not call.commands or call.entry.output or "prints" in call.tags:
            walk.listed = printed_by(call, listed)
        return moved

    def _path(self, role: str, value: str, option: str) -> None:
        walk, cover = self.walk, self.cover
        if role == "output" and (self._names_output(option) or walk.judge.blanket_allows):
            role = "edit"
        names = [value]
        folders = (
            self.context.folders if option in self.call.tags.get("outer", ()) else self.folders
        )
        if role == "store":
            role = "read" if self.effect == "read" else "rewrite"
        elif role == "tracked":
            role, names = "edit", walk.paths.existing(value, folders)
        elif role == "into":
            role = "edit"
            if option or value.endswith("/") or locate(value, self.folders[0])[2]:
                sources = [each for each in self.call.operands if each is not value]
                names = [each for source in sources for each in self._inside(value, source)]
        parts = [part for name in names for part in walk.paths.judge(role, name, folders, cover)]
        if self.effect != "read" and role != "output" and any(part.grant for part in parts):
            parts = [part._replace(grant=self.grant) for part in parts]
        walk.parts += parts
        self.edits += [part for part in parts if part.access == "Edit"]
        if role == "cd":
            self.folders = self._entered(value) or self.folders

    def _inside(self, folder: str, source: str) -> list[str]:
        names = self.walk.paths.names(source, self.folders)
        if names is None or isinstance(folder, Unknown):
            return [folder]
        return [os.path.join(folder, os.path.basename(name.rstrip("/"))) for name in names]

    def _names_output(self, option: str) -> bool:
        knowledge = self.walk.judge.knowledge
        return any(
            option in pattern.wanted(knowledge).flags or not (pattern.open or pattern.wildcards)
            for _, pattern in self.patterns
        )

    def _entered(self, name: str) -> Folders:
        names = self.walk.paths.names(name, self.folders) or ()
        places = (locate(locate(each, at)[0], "/")[1] for each in names[:9] for at in self.folders)
        return tuple(dict.fromkeys(places))[:9]

    def _change_folder(self) -> Moved:
        walk, folders = self.walk, self.folders
        name = self.call.operands[0] if self.call.operands else "~" if self.argv[0] == "cd" else "-"
        if name == "-" or (name[:1] == "+" and self.argv[0] != "cd"):
            return walk.visited, ()
        if known_values(name) is None:
            name = unknown(name, tame=False, shape=shape_of(name))
        walk.parts += walk.paths.judge("cd", name, folders, self.cover)
        entered = self._entered(name) or folders
        if self.argv[0] in walk.declared or "-n" in self.call.flags:
            return entered + folders, folders
        return entered, () if all(map(os.path.isdir, entered)) else folders

    def part(self, children: list[Part]) -> Part:
        walk, argv = self.walk, self.argv
        judge = walk.judge
        text = " ".join([f"'{word}'" if " " in word or not word else word for word in argv])
        sure, possible = judge.guards(self.call, walk.paths, self.context.folders, walk.exec_rules)
        cover = self.cover
        if self.effect == "edit" and not cover and not judge.allowlist:
            # A command that only changes files is as allowed as those changes are.
            rules = [part.rule for part in self.edits if part.verdict == Verdict.ALLOW]
            if len(rules) == len(self.edits) and all(rules):
                cover = [rule for rule in rules[:1] if rule]
        note = self.note or ("" if sure or self.call.commands else _NOTES[self.effect])
        if note == _NOTES["read"] and any(part.effect != "read" for part in children):
            note = ""
        part = walk.terms.settle("command", text, self.effect, [*sure, *cover], note)
        exempt = self.effect == "read" and (self.call.entry.builtin or walk.is_function(argv[0]))
        if judge.allowlist and not cover and not exempt and not (sure and part.verdict == "deny"):
            part = Part(
                "command", text, Verdict.DENY, "allowlist", self.effect, self.note, None, sure
            )
        elif possible and part.verdict != Verdict.DENY and not sure:
            note = "has an argument known only at run time that could match"
            lost = [*possible[1:], *cover]
            part = Part("command", text, Verdict.ASK, "rule", self.effect, note, possible[0], lost)
        grant = self.grant if part.verdict != Verdict.ALLOW and part.basis != "rule" else None
        program = None if self.dynamic else argv[0]
        written = [str(word) for word in argv if not isinstance(word, Unknown) or word.written]
        return Part(*part[:8], children, written, program, grant=grant)

    @cached_property
    def grant(self) -> str | None:
        """The narrowest allow rule that covers the command, with the files that it names."""
        if self.dynamic or self.context.grant:
            return self.context.grant
        words = [text for text, steers in self.context.variables if steers] + list(self.argv)
        short = next((n for n, word in enumerate(words) if not word.isprintable()), len(words))
        if short == len(words):
            return f"Bash({spell(words)})"
        if not short or self.exact or self.call.entry.any_code:
            return None
        return f"Bash({spell(words[:short])}:*)"
