"""Judges one command, the files that it names and the commands that it wraps."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile

from mantlet.policy.bash.flow import MAX_FOLDERS, After, Folders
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
from mantlet.rules.lite import TYPE_CHECKING, NamedTuple, TypeAlias
from mantlet.rules.rule import Rule, Verdict

if TYPE_CHECKING:
    from mantlet.policy.bash.walk import Walk

Moved: TypeAlias = After | None  # None if the shell stays where it is
_MOVERS = ("cd", "pushd", "popd")
_DEPENDENT_ROLES = ("into", "store", "tracked")  # paths whose use the call or the disk decides
_EVALUATED = ("name", "declaration", "arithmetic", "setting", "format", "test")
_EFFECTS: dict[str, Effect] = {"read": "read", "edit": "edit"}
_NOTES = {"read": "is read-only", "edit": "changes files", "other": ""}


class Context(NamedTuple):
    """What surrounds a command."""

    folders: Folders
    cover: Sequence[Rule]  # allow rules that a wrapper passes on
    variables: Sequence[tuple[str, bool]]  # `NAME=value` in front, and whether it steers programs
    stdin: str | Composite | None  # the text of a here-document
    in_shell: bool  # the word may name a function
    grant: str | None = None  # a rule for the wrapper that would cover this too


class Command:
    """Making one reads it; `follow` judges what it names and runs; `part` gives its verdict."""

    def __init__(self, walk: "Walk", argv: Sequence[str], context: Context) -> None:
        self.walk, self.argv, self.context = walk, argv, context
        variables = [text for text, _ in context.variables]
        self.call = call = Invocation(argv, walk.judge.knowledge, variables)
        if call.overflows:
            raise LimitError(OVERFLOW)
        walk.tally.skim(sum(map(len, call.equivalents)))
        self.folders = context.folders
        self.dynamic = isinstance(argv[0], Unknown)
        self.unsafe = set(call.tags.get("unsafe", ()))  # options that a rule must name
        if call.unsure_at:
            self.unsafe |= self._hidden_options()
        self.uses = list(self._uses())
        self._steering = [text for text, steers in context.variables if steers]
        self._unclear = self._why_unclear()  # if so, only an exact rule covers it
        self.effect, self.note = self._classify()
        self.patterns = [] if self.dynamic else self._allowing()
        self.cover = [rule for rule, _ in self.patterns]
        if not self.dynamic:
            self.cover += [*context.cover, *walk.judge.blanket_allows]
        self._edits: list[Part] = []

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

                yield from ((*use, option) for use in uses(call, role, value, self.walk.tally))
        if "here" in call.tags or (call.entry.searches and not self.walk.piped):
            last = call.entry.operands[-1]
            if not any(role == last and not option for role, _, option in call.values):
                yield last, ".", ""
        if call.name == "ln" and len(call.operands) == 1 and "last" not in call.tags:
            yield "into", ".", "-t"

    @property
    def _usual_effect(self) -> str:
        return "read" if "inert" in self.call.tags else self.call.entry.effect

    def _why_unclear(self) -> str:
        """Why its words may do more than they say, if they may."""
        call = self.call
        if any(role == "unsafe" for role, _, _ in self.uses):
            return "can run commands or open files of its own choosing"
        if call.entry.risky or call.entry.closed:
            if self._usual_effect != "other" and call.shifted:
                return "has an argument that may be empty and so shift the rest"
            if self._usual_effect == "read" and any(map(self.may_be_option, call.wild)):
                return "has an argument that could be any option"
        return ""

    def _classify(self) -> tuple[Effect, str]:
        """Its row in the table of modes, and a note where the reason for that is not plain."""
        call, program = self.call, self.argv[0]
        if self.dynamic:
            return "other", "is a program known only at run time"
        if self.context.in_shell and program in self.walk.declared:
            if call.entry.name or not self.walk.values.is_function(program):
                return "other", "may be a function that the script defines"
            if not self._steering:
                return "read", "is a function, judged where it is defined"
        if self._steering:
            name = self._steering[0].partition("=")[0]
            return "other", f"has {name} set, which can change what it runs"
        if self.unsafe:
            return "other", f"can run commands or change files through {min(self.unsafe)}"
        if self._unclear or not self._is_as_described():
            return "other", self._unclear
        return _EFFECTS.get(self._usual_effect, "other"), ""

    def _is_as_described(self) -> bool:
        """Whether it is the program in the data, and does no more than its `effect` there."""
        call = self.call
        folder, slash, _ = self.argv[0].rpartition("/")
        if slash and not call.knowledge.is_a("system_folder", folder):
            return False
        if call.guessed or "changes" in call.tags or (call.entry.closed and call.unlisted):
            return False
        roles = {role for role, _, _ in self.uses}
        runs_file = "source" in roles and "script" not in call.tags and "stdin" not in call.tags
        return not runs_file and "new" not in roles

    def may_be_option(self, word: Unknown) -> bool:
        names = self.walk.paths.names(word, self.folders)
        if names is None:
            return not word.tame or self.walk.dashed
        return any(name[:1] == "-" for name in names)

    def _allowing(self) -> list[tuple[Rule, CommandPattern]]:
        """The allow rules that match. Of the variables in front, a rule spells out either all or
        just those that steer."""
        judge = self.walk.judge
        argv = [anchored(self.argv[0]), *self.argv[1:]]
        return [
            (rule, pattern)
            for prefix in {tuple(self._steering), tuple(self.call.variables)}
            for rule, pattern in judge.rules.allowing([*prefix, *argv])
            if not prefix or pattern.variables
            if pattern.exact or not self._unclear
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

            for node in effects(call, listed=walk.listed):
                walk.node(node, self.folders)
        if call.name == "unset":
            for name in call.operands:
                walk.values.unset_function(name)
        workspace = walk.terms.workspace
        if call.name == "git" and any(in_bare_repository(at, workspace) for at in self.folders):
            walk.opaque("git", "would obey the config of a bare repository here", "variable")
        listed = walk.listed
        if listed and (call.name == "xargs" or call.entry.operands == ["name"]):
            # Its input becomes arguments. Only a whole path is sure not to start with a dash.
            whole = listed == "paths" and ("-0" in call.flags or "-d" in call.flags)
            walk.dashed |= not (whole or listed in ("commits", "numbers"))
        moved = self._change_folder() if self.argv[0] in _MOVERS else judge_wrapped(self)
        if ">(" in walk.tally.operators:
            walk.listed = ""  # it can add anything to another command's output
        elif not call.commands or call.entry.output or "prints" in call.tags:
            walk.listed = printed_by(call, listed)  # a mere wrapper keeps its command's
        return moved

    def _path(self, role: str, value: str, option: str) -> None:
        walk, cover = self.walk, self.cover
        if role == "output" and (self._names_output(option) or walk.judge.blanket_allows):
            role = "edit"  # the rule covers this file, as it would any other argument
        names = [value]
        outer = option in self.call.tags.get("outer", ())
        folders = self.context.folders if outer else self.folders
        if role == "store":
            role = "read" if self.effect == "read" else "rewrite"
        elif role == "tracked":
            role = "edit"
            if "--" not in self.argv[: self.argv.index(value)]:  # it may be a branch
                names = walk.paths.existing(value, folders)
        elif role == "into":
            role = "edit"
            if option or value.endswith("/") or locate(value, self.folders[0])[2]:
                sources = list(self.call.operands)
                if not option:
                    sources.remove(value)
                names = [each for source in sources for each in self._inside(value, source)]
        parts = [part for name in names for part in walk.paths.judge(role, name, folders, cover)]
        if self.effect != "read" and role != "output" and any(part.grant for part in parts):
            # The command needs a rule in any case, and that one covers its files too.
            parts = [part._replace(grant=self.grant) for part in parts]
        walk.parts += parts
        self._edits += [part for part in parts if part.access == "Edit"]
        if role == "cd":
            self.folders = self._entered(value) or self.folders

    def _inside(self, folder: str, source: str) -> list[str]:
        names = self.walk.paths.names(source, self.folders)
        if names is None or isinstance(folder, Unknown):
            return [folder]
        return [os.path.join(folder, os.path.basename(name.rstrip("/"))) for name in names]

    def _names_output(self, option: str) -> bool:
        """Whether one of its allow rules spells out this option."""
        return any(
            pattern.exact or option in pattern.wanted(self.call.knowledge).flags
            for _, pattern in self.patterns
        )

    def _entered(self, name: str) -> Folders:
        """Where `cd name` may lead."""
        most = MAX_FOLDERS + 1  # enough to tell that there are too many
        names = self.walk.paths.names(name, self.folders) or ()
        # The shell goes up a `..` first, and only then follows symlinks.
        links = (locate(each, at)[0] for each in names[:most] for at in self.folders)
        return tuple(dict.fromkeys(locate(link, "/")[1] for link in links))[:most]

    def _change_folder(self) -> Moved:
        walk, folders = self.walk, self.folders
        is_cd = self.argv[0] == "cd"
        name = next(iter(self.call.operands), "~" if is_cd else "-")
        if name == "-" or (name.startswith("+") and not is_cd):  # back to an earlier folder
            return walk.visited, ()
        if known_values(name) is None:
            name = unknown(name, tame=False, shape=shape_of(name))
        walk.parts += walk.paths.judge("cd", name, folders, self.cover)
        entered = self._entered(name) or folders
        if self.argv[0] in walk.declared or "-n" in self.call.flags:
            return entered + folders, folders  # it may pass and yet stay
        can_fail = not all(map(os.path.isdir, entered))
        return entered, (folders if can_fail else ())

    def part(self, children: list[Part]) -> Part:
        part = self._settle(children)
        return part._replace(
            children=children,
            argv=[str(word) for word in self.argv if not isinstance(word, Unknown) or word.written],
            program=None if self.dynamic else self.argv[0],
            grant=self.grant if part.verdict != Verdict.ALLOW and part.basis != "rule" else None,
        )

    def _settle(self, children: list[Part]) -> Part:
        walk, effect = self.walk, self.effect
        judge = walk.judge
        text = " ".join([f"'{word}'" if " " in word or not word else word for word in self.argv])
        sure, possible = judge.guards(self.call, walk.paths, self.context.folders, walk.exec_rules)
        cover = self.cover or self._cover_from_edits()
        note = self.note
        if not (note or sure or self.call.commands):
            touches_more = effect == "read" and any(part.effect != "read" for part in children)
            note = "" if touches_more else _NOTES[effect]
        part = walk.terms.settle("command", text, effect, [*sure, *cover], note)
        denied = part.verdict == Verdict.DENY
        if judge.allowlist and not cover and not self._needs_no_listing() and not (sure and denied):
            return Part("command", text, Verdict.DENY, "allowlist", effect, self.note, None, sure)
        if possible and not sure and not denied:
            note = "has an argument known only at run time that could match"
            lost = [*possible[1:], *cover]
            return Part("command", text, Verdict.ASK, "rule", effect, note, possible[0], lost)
        return part

    def _cover_from_edits(self) -> list[Rule]:
        """A command that only changes files is allowed if rules allow each of those changes."""
        if self.effect != "edit" or self.walk.judge.allowlist:
            return []
        rules = [part.rule for part in self._edits if part.rule and part.verdict == Verdict.ALLOW]
        return rules[:1] if len(rules) == len(self._edits) else []

    def _needs_no_listing(self) -> bool:
        """Whether it only steers the shell, and so passes an allowlist."""
        own = self.call.entry.builtin or self.walk.values.is_function(self.argv[0])
        return own and self.effect == "read"

    @cached_property
    def grant(self) -> str | None:
        """The narrowest allow rule that covers the command, with the files that it names."""
        if self.dynamic or self.context.grant:
            return self.context.grant
        words = [*self._steering, *self.argv]
        printable = list(takewhile(str.isprintable, words))
        if printable == words:
            return f"Bash({spell(words)})"
        # A rule is one line, so it must leave the rest open: `git commit -m:*`.
        if not printable or self._unclear or self.call.entry.any_code:
            return None
        return f"Bash({spell(printable)}:*)"
