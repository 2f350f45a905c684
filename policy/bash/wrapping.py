"""Finds the commands and scripts that a command runs."""

import re
from collections.abc import Sequence

from mantlet.policy.bash.listings import sought_by
from mantlet.policy.bash.values import item_of, known_values, unknown
from mantlet.policy.shell.nodes import Assignment
from mantlet.rules.bash.arguments import Invocation
from mantlet.rules.bash.knowledge import WRAPPED
from mantlet.rules.bash.unknown import GAP, Unknown, base_name, shape_of, tail
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.rule import Rule

if TYPE_CHECKING:
    from mantlet.policy.bash.command import Command, Moved

_SAME_SHELL = ("builtin", "command", "eval")  # a `cd` that these wrap moves the shell itself
_STREAMS = ("/dev/stdin", "/dev/fd/", "/proc/")
_FINDS_ALL = {"-exec", "-execdir", "-mindepth", "-maxdepth", "-depth"}
_MOST_PROGRAMS = 8  # of those that one variable may hold


def judge_wrapped(command: "Command") -> "Moved":
    walk, call = command.walk, command.call
    moved: Moved = None
    variables = list(command.context.variables)
    scripts = []
    for role, value, _ in command.uses:
        if role == "variable":
            name = value.partition("=")[0]
            assignment = Assignment(name, [tail(value, len(name) + 1)], value)
            variables.append(walk.assign(assignment, command.folders))
        else:
            scripts += _scripts_in(command, role, value)
    if call.entry.shell and "inert" not in call.tags:
        scripts += _shell_scripts(command)
    if command.dynamic:
        _known_program(command)
    for word in _shifting(command):
        walk.opaque(word, "may become several words, and so name the program to run")
    for start, words in call.commands:
        if call.entry.operands[-1] == "words":
            scripts.append(_joined(words))
        elif words and words[0] in ("-c", "--command"):  # flock FILE -c SCRIPT
            scripts += words[1:2]
        elif words:
            context = command.context._replace(
                folders=command.folders,
                cover=_inherited(command, start),
                variables=variables,
                in_shell=False,
                grant=command.grant if command.effect == "other" else command.context.grant,
            )
            moved = walk.command(_filled(command, words), context, [])
    for script in scripts:
        moved = _script(command, script), ()
    return moved if command.argv[0] in _SAME_SHELL else None


def _scripts_in(command: "Command", role: str, value: str) -> list[str]:
    """The shell text that one argument supplies."""
    call = command.call
    if role == "script":
        return [value]
    if role == "alias":
        return [tail(value, value.find("=") + 1)]
    if role == "split":  # env -S, where `\_` is a blank
        return [_joined([call.name, value.replace("\\_", " "), *call.operands])]
    if role == "source" and "script" not in call.tags and "stdin" not in call.tags:
        return _script_file(command, value)
    return []


def _shifting(command: "Command") -> list[Unknown]:
    """The words that could put a command where none is written: `timeout $x ls`, `find $x`."""
    call = command.call
    if call.entry.operands[-1] in WRAPPED and "inert" not in call.tags:
        own = call.argv[1 : call.commands[0][0] if call.commands else None]
        return [word for word in own if isinstance(word, Unknown) and word.many]
    if call.wild and any(role == "until" for _, role, _ in call.entry.options.values()):
        return [word for word in call.wild if word.splits and command.may_be_option(word)]
    return []


def _script(command: "Command", script: str) -> tuple[str, ...]:
    """Judge a script that the command runs. Gives the folders in which that may end."""
    walk, call = command.walk, command.call
    outer = walk.cover, walk.values.sure, walk.values.repeating
    walk.cover = _inherited(command, len(command.argv) - 1)
    if call.name == "trap":
        walk.deferred = True
        walk.values.repeating = True
    elif call.name != "eval":
        walk.values.sure = {}  # another shell starts afresh
    posix = call.entry.shell != "bash" and call.name not in ("eval", "trap")
    folders = walk.script(script, command.folders, posix=posix)
    walk.cover, walk.values.sure, walk.values.repeating = outer
    return folders


def _inherited(command: "Command", start: int) -> Sequence[Rule]:
    """A rule for `uv run` covers what that runs. One for `env` or `find` does not, unless it
    spells out the wrapped program too."""
    entry = command.call.entry
    # Under an allowlist each program needs its own rule, but a Python module is no program.
    lends = not command.walk.judge.allowlist or "executed" in entry.operands
    whole = lends and entry.effect == "other" and not entry.shell
    rules = [
        rule
        for rule, pattern in command.patterns
        if whole or (len(pattern.command) > start and pattern.command[start][:1] != GAP)
    ]
    return [*rules, *command.context.cover]


def _shell_scripts(command: "Command") -> list[str]:
    call = command.call
    if "script" in call.tags:
        return call.operands[:1]
    if "first" in call.tags:  # an option has given the script
        return []
    return _input(command) if "stdin" in call.tags or not call.operands else []


def _script_file(command: "Command", name: str) -> list[str]:
    walk = command.walk
    if shape_of(name).startswith(_STREAMS):
        return _input(command, readable=name in ("/dev/stdin", "/dev/fd/0"))
    if known_values(name) is None and not base_name(name):
        walk.opaque(name, "is a script known only at run time")
    walk.parts += walk.paths.judge("read", name, command.folders, command.cover)
    return []


def _input(command: "Command", readable: bool = True) -> list[str]:
    """The script that a shell reads from its input. Its commands can read that input too, and
    so change where the next one starts: it is opaque even when the text is at hand."""
    command.walk.opaque(" ".join(command.argv), "runs a script from its input")
    stdin = command.context.stdin
    return [command.walk.values.value(stdin, command.folders)] if readable and stdin else []


def _known_program(command: "Command") -> None:
    """After `tool=rm`, deny rules for rm meet `$tool`. No allow rule does: it is still dynamic."""
    program = command.argv[0]
    assert isinstance(program, Unknown)
    values = command.walk.paths.names(program, command.folders) or ()
    context = command.context._replace(cover=(), in_shell=False)
    if program.many and values:  # cmd="rm -r"; $cmd
        command.walk.command([*values, *command.argv[1:]], context, [])
    else:
        for value in values[:_MOST_PROGRAMS]:
            command.walk.command([value, *command.argv[1:]], context, [])


def _filled(command: "Command", words: Sequence[str]) -> Sequence[str]:
    """The wrapped command, with what its wrapper adds at run time."""
    call = command.call
    if call.name == "xargs":
        listed = "" if "-a" in call.flags else command.walk.listed
        items = item_of(listed, "...", splits=True)
        if "placeholder" not in call.tags:
            items.written = False
            return [*words, items]
        mark = next((each for flag in call.tags["placeholder"] for each in call.flags[flag]), "{}")
        return [_marked(word, mark, items) for word in words]
    if call.entry.output == "names":  # find and fd
        return _found(call, words)
    if call.knowledge.is_a("package_runner", call.name) and not isinstance(words[0], Unknown):
        return [re.sub(r"(?<=.)(@|==)[^/]*$", "", words[0]), *words[1:]]
    return words


def _found(call: Invocation, words: Sequence[str]) -> Sequence[str]:
    """The command of `find -exec`, where `{}` is a path below the folder searched."""
    starts = [value for role, value, _ in call.values if role == call.entry.operands[0]]
    start = starts[0] if len(starts) == 1 and not isinstance(starts[0], Unknown) else "."
    shape = f"{start.rstrip('/')}/{GAP}"
    [name, *others] = call.flags.get("-name") or ["*"]
    negated = "!" in starts or call.flags.keys() & {"-o", "-or", "-not"}
    if not (others or negated or isinstance(name, Unknown) or re.search(r"[?[]|^\*$", name)):
        shape += "/" + name.replace("*", GAP)
    item = unknown("{}", tame=True, shape=shape)
    item.sketches = [*item.sketches, *sought_by(call)]
    filled = [_marked(word, "{}", item) for word in words]
    if base_name(words[0]) == "rm" and words[-1] == "{}" and call.flags.keys() <= _FINDS_ALL:
        filled.append(start)  # with nothing to narrow it, the folder is removed or emptied
    return filled


def _marked(word: str, mark: str, item: Unknown) -> str:
    """`word`, with `item` in place of each `mark`."""
    fixed = shape_of(word)
    if not mark or mark not in fixed:
        return word
    tame, splits = item.tame, False
    if isinstance(word, Unknown):
        tame, splits = tame and word.tame, word.splits
    filled = unknown(word, tame=tame, shape=fixed.replace(mark, item.shape), splits=splits)
    filled.sketches = [filled.sketches[0], *(item.sketches if word == mark else ())]
    return filled


def _joined(words: Sequence[str]) -> str:
    shape = " ".join(shape_of(word) for word in words)
    return unknown(" ".join(words), tame=False, shape=shape) if GAP in shape else shape
