"""Sorts a command's arguments into sub-command, options and operands."""

from collections.abc import Sequence

from mantlet.rules.bash.knowledge import STARTED, WRAPPED, Entry, Knowledge, Option
from mantlet.rules.bash.unknown import GAP, Unknown, base_name, shape_of, tail

_MAX_COMMANDS = 200
OVERFLOW = f"is past the limit of {_MAX_COMMANDS} programs that one command may start"
_NO_PROGRAM = ("first", "script", "stdin", "inert")  # with these tags no operand names a program
_FILE_ROLES = ("read", "edit", "output")


class Synonym(str):
    """A value, as written, that has other spellings."""

    usual: str  # what all of them have in common


class Invocation:
    """A command as its program would read it.

    The data does not list every option, and an unlisted one may or may not take the next word as
    its value. That word is then in doubt, and both ways of reading it are kept.
    """

    def __init__(
        self, argv: Sequence[str], knowledge: Knowledge, variables: Sequence[str] = ()
    ) -> None:
        self.argv = argv
        self.knowledge = knowledge
        self.name = base_name(argv[0])
        self.variables = variables  # the `NAME=value` words in front

        # What it says.
        self.words: list[str] = []  # the sub-commands, under their main names, and the operands
        self.operands: list[str] = []
        self.subcommand_at = 0  # where the first sub-command is in argv
        self.operands_at = 0  # where the last one ends in `words`
        self.flags: dict[str, list[str]] = {}  # each option under its main name, with its values
        self.global_flags: set[str] = set()  # those before the last sub-command
        self.tags: dict[str, set[str]] = {}  # each tag, with the options that carry it
        self.values: list[tuple[str, str, str]] = []  # the role, the value, the option or ""
        self.commands: list[tuple[int, Sequence[str]]] = []  # what it wraps: the start, the words
        self.equivalents: list[Sequence[str]] = []  # the same deed, as a deny rule might spell it

        # What could not be told.
        self.unlisted = False  # it has an option that the data does not list
        self.doubtful: set[int] = set()  # the `words` that may be such an option's value
        self.unsure_at = 0  # from here on in argv, what was taken for text may be options
        self.guessed = False  # another word may be the real sub-command
        self.wild: list[Unknown] = []  # run-time arguments that may turn out to be options
        self.shifted = False  # a word may vanish, and leave its role to the next

        # Where reading stands.
        self._at = 1
        self._options_open = True
        self._doubt = False  # the next word may be an unlisted option's value
        self._certain = 0  # how many operands were not in doubt

        self._enter(knowledge.entry(self.name))
        if self.name.startswith("git-"):  # git runs some sub-commands as programs of their own
            self.equivalents.append(["git", self.name.removeprefix("git-"), *argv[1:]])
        self._read()
        self._choose_form()
        self._assign_roles()

    @property
    def overflows(self) -> bool:
        """Whether reading stopped, since each possible command holds a copy of the rest."""
        return len(self.equivalents) + len(self.commands) > _MAX_COMMANDS

    def _enter(self, entry: Entry) -> None:
        """Go on with the table of the program or sub-command that was just read."""
        self.entry = entry
        for other in entry.means:
            if other != self.name or self._at > 1:
                self.equivalents.append([*other.split(), *self.argv[self._at :]])

    def _next(self) -> str:
        self._at += 1
        return self.argv[self._at - 1]

    def _more(self) -> bool:
        return self._at < len(self.argv)

    def _read(self) -> None:
        while self._more() and not self.overflows:
            argument = self._next()
            entry, shape = self.entry, shape_of(argument)
            if self._options_open and isinstance(argument, Unknown) and _is_wild(argument):
                self.wild.append(argument)
            if self._options_open and argument == "--" and argument not in entry.options:
                if self._doubt:  # as a value, it would not end the options
                    self.unsure_at = self.unsure_at or self._at
                self._options_open = self._doubt = False
            elif self._options_open and self._is_option(argument, shape):
                self._read_options(argument, shape)
            elif argument in entry.subcommands and self._certain == entry.before:
                self._read_subcommand(argument)
            elif entry.assigns and "=" in shape.partition(GAP)[0]:
                self.values.append(("variable", argument, ""))
                self._add_word(argument, doubtful=True)  # a rule need not spell it out
                self._doubt = False
            else:
                self._read_operand(argument)

    def _is_option(self, argument: str, shape: str) -> bool:
        entry = self.entry
        if argument in entry.options or (shape[:1] == "-" and shape[1:2] not in ("", GAP)):
            return True
        if shape[:1] == "+" and (entry.shell or entry.toolchains):
            return True
        # tar xf FILE
        return entry.bundle and self._at == 2 and self._more() and not isinstance(argument, Unknown)

    def _read_subcommand(self, name: str) -> None:
        self.subcommand_at = self.subcommand_at or self._at - 1
        self._enter(self.knowledge.entry(self.entry.subcommands[name]))
        self._add_word(self.entry.name.rpartition(" ")[2], self._doubt)
        self.global_flags, self.operands_at = set(self.flags), len(self.words)
        # It may be only a value or a path: `git stash -- list` stashes the file of that name.
        self.guessed |= bool(self.operands) or self._doubt or not self._options_open
        self.operands = []
        self._options_open, self._doubt = True, False

    def _read_operand(self, argument: str) -> None:
        roles, start = self.entry.operands, self._at - 1
        due = self._certain + ("first" in self.tags) >= self.entry.before
        if roles[-1] in WRAPPED and "inert" not in self.tags and due:
            self.commands.append((start, self.argv[start:]))
            if not self._doubt:  # if it is an option's value, the command starts later
                self.operands += self.argv[start:]
                self.words += self.argv[start:]
                self._at = len(self.argv)
                return
        started = self._certain < len(roles) and roles[self._certain] in STARTED
        if started and self.tags.keys().isdisjoint(_NO_PROGRAM):  # `bash FILE`, `yarn TOOL`
            self.equivalents.append(self.argv[start:])
        role = "" if self._certain else roles[0]
        self._add_word(_synonym(role, argument), self._doubt)
        self.operands.append(argument)
        if not self._doubt:
            self._certain += 1
        if self.entry.options_first:
            self._options_open = False
        if not _vanishes(argument):
            self._doubt = False

    def _add_word(self, word: str, doubtful: bool) -> None:
        if doubtful:
            self.doubtful.add(len(self.words))
        self.words.append(word)

    def _read_options(self, argument: str, shape: str) -> None:
        """Read a word of options, and the values that they take."""
        after, may_be_value, was_inert = self._at, self._doubt, "inert" in self.tags
        fixed = shape.partition(GAP)[0]
        name = fixed.partition("=")[0]
        single = name in self.entry.options or name.startswith("--") or name[1:].isdigit()
        signal = self.entry.options.get("--signal")
        if signal and isinstance(_synonym(signal[1], argument[1:]), Synonym):  # kill -9
            self._take("--signal", signal, argument[1:])
            self._doubt = False
        elif fixed[:1] in ("", "+") and not self.entry.shell:
            self._doubt = False  # cargo +nightly
        elif single or not self.entry.clusters:
            self._read_option(argument, shape, fixed)
        else:
            self._read_cluster(argument, shape, fixed)
        if may_be_value:
            if not was_inert:  # git config --comment --get NAME VALUE
                self.tags.pop("inert", None)
            # If this word is only a value, then what it took as its own value is an option.
            if after < min(self._at, len(self.argv)) and self.argv[after].startswith("-"):
                self.unsure_at = self.unsure_at or after

    def _read_option(self, argument: str, shape: str, fixed: str) -> None:
        name, equals, _ = fixed.partition("=")
        if not self.entry.clusters and name not in self.entry.options:
            name = "-" + name.lstrip("-")  # such programs take --name for -name
        option = self.entry.options.get(name) or self._abbreviated(name)
        value = None
        if equals:
            value = tail(argument, fixed.index("=") + 1)
        elif option and len(name) == 2 and fixed != shape:  # -n$count
            value = tail(argument, 2)
        self._take(name, option, value)
        self._doubt = not (option or equals or name[1:].isdigit())  # head -19 takes no value

    def _read_cluster(self, argument: str, shape: str, fixed: str) -> None:
        dashed = fixed[0] in "-+"
        # In `tar xfC A B` and `bash -oc pipefail SCRIPT`, each letter takes a word of its own.
        attaches = dashed and self.entry.shell in ("", "other")
        option = None
        self._doubt = False
        for end, letter in enumerate(fixed[1:] if dashed else fixed, 2):
            option = self.entry.options.get("-" + letter)
            if option and option[1] and attaches:
                self._take("-" + letter, option, tail(argument, end) if len(shape) > end else None)
                return
            if not (option or letter.isalnum()):
                self.unlisted = True
                return  # the rest is some option's value: -Dlog.level=info
            self._take("-" + letter, option, None)
        self._doubt = not option and not fixed[-1].isdigit()

    def _abbreviated(self, name: str) -> Option | None:
        if not name.startswith("--") or not self.entry.abbreviations:
            return None
        found = [option for long, option in self.entry.options.items() if long.startswith(name)]
        for other, _, tags in found[1:]:  # the program may know which is meant; assume each
            self._take(other, (other, "", tags), None)
        return found[0] if found else None

    def _take(self, name: str, option: Option | None, value: str | None) -> None:
        """Record one option. If it needs a value and none was attached, read that too."""
        name, role, tags = option or (name, "", ())
        self.unlisted |= not option
        for each in self.entry.expands.get(name, name).split() or [name]:
            values = self.flags.setdefault(each, [])
        for tag in tags:
            self.tags.setdefault(tag, set()).add(name)
        if role in ("command", "until"):
            end = _terminator(self.argv, self._at) if role == "until" else len(self.argv)
            command = [*([] if value is None else [value]), *self.argv[self._at : end]]
            self.commands.append((self._at, command))
            self.words += command
            self._at = end + 1
            return
        if role and value is None and "optional" not in tags and self._more():
            value = self._next()
            if isinstance(value, Unknown) and value.splits:
                self._spill(value)
            if "pair" in tags and self._more():
                value = self._next()
        if value is not None:
            values.append(_synonym(role, value))
            self.values.append((role or "text", value, name))

    def _spill(self, value: Unknown) -> None:
        """An option's value may become several words, of which the option takes only the first."""
        self.wild.append(value)
        self.shifted |= value.vanishes and self._more()
        if (last := self.entry.operands[-1]) in _FILE_ROLES:
            self.values.append((last, value, ""))
        if self.entry.subcommands:
            self._add_word(value, doubtful=True)
            self.guessed = not value.tame

    def _choose_form(self) -> None:
        for flag, name in self.entry.forms.items():
            if flag in self.flags and flag not in self.global_flags:
                form = self.knowledge.entry(name)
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

    def _assign_roles(self) -> None:
        """Give each operand its role, now that every option that could change it is known."""
        self._at = len(self.argv)
        for start, flag in self.entry.implied.items():
            if any(operand.startswith(start) for operand in self.operands):
                self._take(flag, self.entry.options[flag], None)
        roles = self.entry.operands
        if "inert" in self.tags:
            return
        if roles[-1] in WRAPPED:  # only the operands before the command are its own
            if "first" not in self.tags:
                own = zip(roles[:-1], self.operands, strict=False)
                self.values += [(role, value, "") for role, value in own]
            return
        if roles[-1] == "refspec":
            self.equivalents.append([_destination(word) for word in self.argv])
        if "first" in self.tags:
            roles = roles[1:] or roles
        self._spread(roles)
        if not self.flags.keys().isdisjoint(self.tags.get("mirrors", ())):
            copies = (_copy_of(each, self.operands[-1]) for each in self.operands[:-1])
            self.values += [("remove", copy, "") for copy in copies]

    def _spread(self, roles: Sequence[str]) -> None:
        """The last of `roles` repeats. An operand gets each role that it could end up in."""
        operands = self.operands
        final_role = "" if "last" in self.tags or len(operands) < 2 else self.entry.last
        vanishing = [_vanishes(operand) for operand in operands]
        self.shifted |= any(vanishing[: min(len(roles), len(operands)) - 1])
        # All after this one may vanish or be an option's value, and leave it final.
        last_sure = len(operands) - 1
        before = len(self.words) - len(operands)
        while last_sure > 0 and (vanishing[last_sure] or before + last_sure in self.doubtful):
            last_sure -= 1
        for n, operand in enumerate(operands):
            own = min(n, len(roles) - 1)
            # A word that may become several can fill the later places too.
            many = isinstance(operand, Unknown) and operand.many
            taken = [*roles[own:]] if many else [roles[own]]
            if final_role and n == len(operands) - 1:
                taken = [final_role]
            elif final_role and n > 0 and n >= last_sure:
                taken.append(final_role)
            self.values += [(role, operand, "") for role in taken]


def _synonym(role: str, value: str) -> str:
    """`value`, as a Synonym if it is a signal or a mode."""
    if role not in ("signal", "mode") or isinstance(value, Unknown):
        return value
    from mantlet.rules.bash import synonyms

    word = Synonym(value)
    word.usual = synonyms.signal(value) if role == "signal" else synonyms.mode(value)
    return word if word.usual else value


def _copy_of(source: str, folder: str) -> str:
    """Where rsync puts `source`. With a final slash, its content goes into `folder` itself."""
    if isinstance(folder, Unknown):
        return folder
    if isinstance(source, Unknown):
        source = source.values[0] if source.values and not source.values[1:] else source.shape
    return f"{folder}/{source.rpartition('/')[2].rpartition(':')[2].replace(GAP, '')}"


def _vanishes(argument: str) -> bool:
    return isinstance(argument, Unknown) and argument.vanishes


def _is_wild(argument: Unknown) -> bool:
    """Whether it could be any option. In `--name=$x` only the value is unknown."""
    named = argument.shape.startswith("-") and "=" in argument.shape.partition(GAP)[0]
    return argument.splits or (argument.could_be_option and not named)


def _destination(refspec: str) -> str:
    """The branch that `+topic:refs/heads/main` updates."""
    branch = refspec.rpartition(":")[2].removeprefix("+").removeprefix("refs/heads/")
    return refspec if isinstance(refspec, Unknown) else branch


def _terminator(argv: Sequence[str], start: int) -> int:
    """Where the command of `find -exec` ends."""
    for at in range(start, len(argv)):
        if argv[at] == ";" or (argv[at] == "+" and argv[at - 1] == "{}"):
            return at
    return len(argv)
