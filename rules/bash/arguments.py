"""Sorts a command's arguments into sub-command, options and operands."""

from collections.abc import Sequence

from mantlet.rules.bash.knowledge import STARTED, WRAPPED, Entry, Knowledge, Option
from mantlet.rules.bash.unknown import GAP, Unknown, base_name, shape_of, tail

_MAX_COMMANDS = 200
OVERFLOW = f"is past the limit of {_MAX_COMMANDS} programs that one command may start"
_NO_PROGRAM = ("first", "script", "stdin", "inert")  # with these tags no operand names a program
_FILE_ROLES = ("read", "edit", "output")


class Invocation:
    """A command as its program would read it."""

    def __init__(
        self, argv: Sequence[str], knowledge: Knowledge, variables: Sequence[str] = ()
    ) -> None:
        self.argv = argv
        self.name = base_name(argv[0])
        self.variables = variables  # the `NAME=value` words in front
        self.words: list[str] = []  # the sub-commands, under their main names, and the operands
        self.doubtful: set[int] = set()  # those that may be an unlisted option's value
        self.subcommand_at = 0  # where the first is in argv
        self.operands_at = 0  # where the last ends in `words`
        self.flags: dict[str, list[str]] = {}  # each option under its main name, with its values
        self.global_flags: set[str] = set()
        self.tags: dict[str, set[str]] = {}  # each tag, with the options that carry it
        self.values: list[tuple[str, str, str]] = []  # the role, the value, the option or ""
        self.operands: list[str] = []
        self.wild: list[Unknown] = []  # arguments that may turn out to be options
        self.commands: list[tuple[int, Sequence[str]]] = []  # where each starts, and its words
        self.readings: list[Sequence[str]] = []  # the same deed, as a deny rule might spell it
        self.guessed = False  # another word may be the real sub-command
        self.shifted = False  # a word may vanish, and leave its role to the next
        self.unlisted = False  # it has an option that the data does not list
        self.unsure_at = 0  # from here on, what was taken for text may be options
        self._certain = 0  # operands that are not doubtful
        self._enter(knowledge.entry(self.name), 1)
        if self.name.startswith("git-"):  # git runs some sub-commands as programs of their own
            self.readings.append(["git", self.name[4:], *argv[1:]])
        self._read(knowledge)
        if self.entry.forms:
            self._choose_form(knowledge)
        self._assign_roles()

    @property
    def overflows(self) -> bool:
        """Whether reading stopped, since each possible command holds a copy of the rest."""
        return len(self.readings) + len(self.commands) > _MAX_COMMANDS

    def _enter(self, entry: Entry, at: int) -> None:
        self.entry = entry
        for other in entry.means:
            if other != self.name or at > 1:
                self.readings.append([*other.split(), *self.argv[at:]])

    def _choose_form(self, knowledge: Knowledge) -> None:
        for flag, name in self.entry.forms.items():
            if flag in self.flags and flag not in self.global_flags:
                form = knowledge.entry(name)
                # An unlisted option may undo this one, or take it as its value.
                if not (form.closed and self.unlisted):
                    self._switch(form)
                    return

    def _switch(self, form: Entry) -> None:
        for n, (_, value, name) in enumerate(self.values):
            if form.options.get(name) != self.entry.options.get(name):
                self.values[n] = form.options[name][1], value, name
        for name in form.ignores:
            self.flags.pop(name, None)
        self.entry = form

    def _read(self, knowledge: Knowledge) -> None:
        argv = self.argv
        at, options, doubt = 1, True, False
        while at < len(argv) and not self.overflows:
            argument = argv[at]
            at += 1
            shape = shape_of(argument)
            if isinstance(argument, Unknown) and options and _is_wild(argument):
                self.wild.append(argument)
            if options and argument == "--" and argument not in self.entry.options:
                self.unsure_at = self.unsure_at or (at if doubt else 0)
                options = doubt = False
            elif options and (self._is_option(shape) or argument in self.entry.options):
                start, may_be_value, inert = at, doubt, "inert" in self.tags
                at, doubt = self._option(argument, shape, at)
                if may_be_value and not inert:  # git config --comment --get NAME VALUE
                    self.tags.pop("inert", None)
                if may_be_value and start < min(at, len(argv)) and argv[start].startswith("-"):
                    self.unsure_at = self.unsure_at or start
            elif argument in self.entry.subcommands and self._certain == self.entry.before:
                self.subcommand_at = self.subcommand_at or at - 1
                self._enter(knowledge.entry(self.entry.subcommands[argument]), at)
                self._word(self.entry.name.rpartition(" ")[2], doubt)
                self.global_flags, self.operands_at = set(self.flags), len(self.words)
                self.guessed |= bool(self.operands)
                self.operands = []
                options, doubt = True, False
            elif self.entry.assigns and "=" in shape.partition(GAP)[0]:
                self.values.append(("variable", argument, ""))
                self._word(argument, True)
                doubt = False
            elif self._wraps(at - 1, doubt):
                return
            else:
                if self._names_program():
                    self.readings.append(argv[at - 1 :])
                self._word(argument, doubt)
                self.operands.append(argument)
                self._certain += not doubt
                options = options and not self.entry.options_first
                doubt = doubt and isinstance(argument, Unknown) and argument.vanishes

    def _names_program(self) -> bool:
        """Whether the next operand may be started, as in `bash FILE` or `yarn TOOL`."""
        roles = self.entry.operands
        due = self._certain < len(roles) and roles[self._certain] in STARTED
        return due and self.tags.keys().isdisjoint(_NO_PROGRAM)

    def _word(self, word: str, doubt: bool) -> None:
        if doubt:
            self.doubtful.add(len(self.words))
        self.words.append(word)

    def _is_option(self, shape: str) -> bool:
        if shape[:1] == "+" and (self.entry.shell or self.entry.toolchains):
            return True
        if len(self.argv) > 2 and self.entry.bundle and shape is self.argv[1]:
            return True  # tar xf
        return shape[:1] == "-" and shape[1:2] not in ("", GAP)

    def _wraps(self, at: int, doubt: bool) -> bool:
        """Take the rest as a command, if one starts here."""
        roles = self.entry.operands
        if roles[-1] not in WRAPPED or "inert" in self.tags or self._certain < self.entry.before:
            return False
        self.commands.append((at, self.argv[at:]))
        if doubt:
            return False  # it may be an option's value, and then the command starts later
        self.operands += self.argv[at:]
        self.words += self.argv[at:]
        return True

    def _option(self, argument: str, shape: str, at: int) -> tuple[int, bool]:
        """Read one word of options. Gives the next position, and whether the last is unlisted."""
        known = self.entry.options
        fixed = shape.partition(GAP)[0]
        if fixed[:1] in ("", "+") and not self.entry.shell:
            return at, False  # cargo +nightly
        name, equals, _ = fixed.partition("=")
        whole = name in known or name.startswith("--") or name[1:].isdigit()  # kill -19
        if whole or not self.entry.clusters:
            if not self.entry.clusters and name not in known:
                name = "-" + name.lstrip("-")
            option = known.get(name) or self._abbreviated(name)
            value = tail(argument, fixed.index("=") + 1) if equals else None
            if option and len(name) == 2 and not equals and fixed != shape:
                value = tail(argument, 2)
            return self._take(name, option, value, at), not (option or equals or name[1:].isdigit())
        bundled = fixed[0] not in "-+"
        attaches = not bundled and self.entry.shell in ("", "other")  # bash -oc pipefail SCRIPT
        option = None
        for end, letter in enumerate(fixed[not bundled :], 2):
            option = known.get("-" + letter)
            if option and option[1] and attaches:
                value = tail(argument, end) if len(shape) > end else None
                return self._take("-" + letter, option, value, at), False
            if not (option or letter.isalnum()):
                self.unlisted = True
                return at, False  # the rest is some option's value: -Dlog.level=info
            at = self._take("-" + letter, option, None, at)
        return at, not option and not fixed[-1].isdigit()

    def _abbreviated(self, name: str) -> Option | None:
        if not name.startswith("--") or not self.entry.abbreviations:
            return None
        found = [option for long, option in self.entry.options.items() if long.startswith(name)]
        for other, _, tags in found[1:]:  # the program may know which is meant; assume each
            self._take(other, (other, "", tags), None, 0)
        return found[0] if found else None

    def _take(self, name: str, option: Option | None, value: str | None, at: int) -> int:
        name, role, tags = option or (name, "", ())
        self.unlisted |= not option
        for each in self.entry.expands.get(name, name).split() or [name]:
            values = self.flags.setdefault(each, [])
        for tag in tags:
            self.tags.setdefault(tag, set()).add(name)
        if role in ("command", "until"):
            end = _terminator(self.argv, at) if role == "until" else len(self.argv)
            command = [*([] if value is None else [value]), *self.argv[at:end]]
            self.commands.append((at, command))
            self.words += command
            return end + 1
        if role and value is None and "optional" not in tags and at < len(self.argv):
            value = self.argv[at]
            at += 1
            if isinstance(value, Unknown) and value.splits:
                self.wild.append(value)
                self.shifted |= value.vanishes and at < len(self.argv)
                if (last := self.entry.operands[-1]) in _FILE_ROLES:
                    self.values.append((last, value, ""))  # its other words are operands
                if self.entry.subcommands:
                    self._word(value, True)
                    self.guessed = not value.tame
            if "pair" in tags and at < len(self.argv):
                value = self.argv[at]
                at += 1
        if value is not None:
            values.append(value)
            self.values.append((role or "text", value, name))
        return at

    def _assign_roles(self) -> None:
        roles = self.entry.operands
        for start, flag in self.entry.implied.items():
            if any(operand.startswith(start) for operand in self.operands):
                self._take(flag, self.entry.options[flag], None, len(self.argv))
        if roles[-1] in WRAPPED or "inert" in self.tags:
            roles = roles[:-1] if "inert" not in self.tags else []
            operands = self.operands[: len(roles)] if "first" not in self.tags else []
            self.values += [(role, value, "") for role, value in zip(roles, operands, strict=False)]
            return
        if roles[-1] == "refspec":
            self.readings.append([_destination(word) for word in self.argv])
        if "first" in self.tags:
            roles = roles[1:] or roles
        last = "" if "last" in self.tags or len(self.operands) < 2 else self.entry.last
        gone = [isinstance(operand, Unknown) and operand.vanishes for operand in self.operands]
        self.shifted |= any(gone[: min(len(roles), len(gone)) - 1])
        final = max((n for n, vanishes in enumerate(gone) if not vanishes), default=0)
        for n, operand in enumerate(self.operands):
            own = min(n, len(roles) - 1)
            # A word that may become several can fill the later places too.
            many = isinstance(operand, Unknown) and operand.many
            taken = [*roles[own:]] if many else [roles[own]]
            if last and n >= max(final, 1):
                taken = [last] if n == len(gone) - 1 else [*taken, last]
            self.values += [(role, operand, "") for role in taken]


def _is_wild(argument: Unknown) -> bool:
    named = argument.shape.startswith("-") and "=" in argument.shape.partition(GAP)[0]
    return argument.splits or (argument.could_be_option and not named)


def _destination(refspec: str) -> str:
    """The branch that `+topic:refs/heads/main` updates."""
    branch = refspec.rpartition(":")[2].removeprefix("+").removeprefix("refs/heads/")
    return refspec if isinstance(refspec, Unknown) else branch


def _terminator(argv: Sequence[str], start: int) -> int:
    for at in range(start, len(argv)):
        if argv[at] == ";" or (argv[at] == "+" and argv[at - 1] == "{}"):
            return at
    return len(argv)
