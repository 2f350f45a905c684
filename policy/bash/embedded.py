"""Finds the files and commands inside an argument: a sed or awk program, a setting, a revision.

Each gives pairs of a role and a value. The role `unsafe` marks what could not be followed.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from mantlet.policy.bash.values import known_values
from mantlet.policy.shell.limits import Tally
from mantlet.rules.bash.arguments import Invocation
from mantlet.rules.bash.knowledge import Knowledge
from mantlet.rules.bash.unknown import ANY_NAME, GAP, Unknown, shape_of, sketches_of, tail

_UNSAFE = ("unsafe", "")
_BRACKET = r"\[\^?\]?(?>(?:\[:\w+:\]|[^\]\n])*)\]"
_SLASHED = rf"(?>(?:{_BRACKET}|\\.|[^/[\\\n])*)/"  # a regex, after its first slash
_SED_ADDRESS = rf"(?:[0-9$~+]++|(?:/{_SLASHED}|\\(?P<a>.)(?>(?:\\.|(?!(?P=a)).)*)(?P=a))[IM]*+)"
_SED_ADDRESSES = rf"(?s)[\s;]*+(?>(?:{_SED_ADDRESS}[ \t,]*+)*)[ \t!]*+"
_SED_SUBSTITUTE = (
    rf"(?s)([^\\\n])(?>(?:(?!\1)(?:{_BRACKET}|\\.|[^[\\\n]))*)\1(?>(?:(?!\1)(?:\\.|[^\\]))*)\1"
    r"([gpiImMe0-9 ]*+)"
)
_SED_TRANSLATE = r"(?s)([^\\\n])(?:(?>(?:(?!\1)(?:\\.|[^\\]))*)\1){2}()"  # brackets are text here
_SED_SIMPLE = r"(?>(?:[0-9$,;\s]|[pdq=](?![^;\s]))*)"
_AWK_TOKEN = r"""(?s)"(?>(?:[^"\\\n]|\\.)*)"|#[^\n]*+|\w++|\|\||\+\+|--|\\\n|[^ \t]"""
_AWK_KEYWORDS = ("print", "printf", "return", "case", "else", "do", "exit", "in")
_AWK_NO_FILE = ("/dev/stderr", "/dev/stdout")
_UNCLEAR = "?!"
_MAX_PROGRAM = 20_000


def uses(call: Invocation, role: str, value: str, tally: Tally) -> Iterator[tuple[str, str]]:
    if role in _NAMING:
        yield from _NAMING[role](value)
    elif role in ("download", "saved"):
        yield from downloaded(call, role, value)
    elif role == "suffix" and value and "*" not in value and known_values(value) == [value]:
        files = (known_values(name) for kind, name, _ in call.values if kind == "rewrite")
        yield from (("edit", name + value) for names in files for name in names or ())
        yield from backup_suffix(value)
    elif role == "key":  # git may later run what is saved; any other setting is only text
        saved = git_setting("=".join(call.operands[:2]), call.knowledge)
        yield from (use for use in saved if use != _UNSAFE)
    elif role != "config" and role not in _LANGUAGES:
        yield role, value
    elif (programs := known_values(value)) is None:
        yield ("unsafe" if role == "config" else "new"), value  # either way it is not read-only
    else:
        for program in programs:
            tally.skim(len(program))
            if role == "config":
                if re.match(r"(?i)alias\.[^=]*=[^!]", program):
                    program += ' "$@"'  # this command may go on to call it, with more arguments
                yield from git_setting(program, call.knowledge)
            else:
                yield from _LANGUAGES[role](program)


def sed(program: str) -> Iterator[tuple[str, str]]:
    if re.fullmatch(_SED_SIMPLE, program):
        return
    if len(program) > _MAX_PROGRAM:
        yield _UNSAFE
        return
    at = 0

    def take(pattern: str) -> re.Match[str] | None:
        nonlocal at
        found = re.compile(pattern).match(program, at)
        at = found.end() if found else at
        return found

    while take(_SED_ADDRESSES) and at < len(program):
        command = program[at]
        at += 1
        if command in "sy":  # the `e` flag runs the result; a `w` flag reads as the next command
            found = take(_SED_SUBSTITUTE if command == "s" else _SED_TRANSLATE)
            if not found or "e" in found[2]:
                yield _UNSAFE
                return
        elif command in "rRwWe" and (found := take(r"[ \t]*([^\n]*)")):
            yield {"r": "read", "w": "output", "e": "script"}[command.lower()], found[1]
            if command == "e":
                yield _UNSAFE
        elif command in "aic":  # text to add
            take(r"(?s)(?>(?:\\.|[^\\\n])*)\\?")
        elif command in "#:btTqQlLv":  # a comment, or a label or number follows
            take(r"[^\n]*" if command == "#" else r"[ \t]*[^\s;}]*")
        elif command not in "{}=dDgGhHnNpPxzF":
            yield _UNSAFE
            return


def awk(program: str) -> Iterator[tuple[str, str]]:
    tokens = _awk_tokens(program) if len(program) <= _MAX_PROGRAM else [_UNCLEAR]
    statement = ""  # the redirects that the statement so far could take
    depth = 0  # of brackets, since the last `print`
    padded = ["", *tokens, "", ""]
    for before, token, after, then in zip(padded, tokens, padded[2:], padded[3:], strict=False):
        if token in ("print", "printf"):
            statement, depth = ">", 0
        elif token == "getline":
            statement = "<>" if ">" in statement else "<"
        elif token in ";{}" or (token == "\n" and before not in (",", "&", "||", "?", ":", "\n")):
            statement = ""
        elif token in ("(", "["):
            depth += 1
        elif token in (")", "]"):
            depth -= 1
        # Within parentheses, `>` compares.
        named = after[1:-1] if after.startswith('"') and then in ";})\n" else ""
        writes = token == ">" and depth <= 0 and after != ">" and named not in _AWK_NO_FILE
        redirects = (writes or token == "<") and token in statement
        if redirects and named:
            yield "edit" if writes else "read", named
        if redirects or token in ("system", "|", "@", "ARGV", "SYMTAB", _UNCLEAR):
            yield _UNSAFE
        command = ""
        if (token, after) == ("|", "getline"):
            command = before
        elif token == "|" or (before, token) == ("system", "("):
            command = after
        if command.startswith('"'):
            yield "script", command[1:-1].replace('\\"', '"')


def _awk_tokens(program: str) -> list[str]:
    """Whether a slash divides or starts a regex depends on what precedes it."""
    tokens: list[str] = []
    heads: list[bool] = []  # for each open parenthesis, whether it holds a condition
    at, last, divides = 0, "", False
    while found := re.compile(_AWK_TOKEN).search(program, at):
        token, at = found[0], found.end()
        if token[0] == "#" or token == "\\\n":
            continue
        if token == "/" and (not divides or last == "length"):
            regex = re.compile(_SLASHED).match(program, at)
            if not regex or last in ("++", "--", "length"):  # awks differ on these
                return [*tokens, _UNCLEAR]
            token, at = "/regex/", regex.end()
        if token == "(":
            heads.append(last in ("if", "while", "for"))
        if token == ")":
            divides = not (heads and heads.pop())
        else:
            operand = token[0].isalnum() or token[0] in '"]_.' or token == "/regex/"
            divides = operand and token not in _AWK_KEYWORDS
        tokens.append(last := token)
    return tokens


def git_setting(setting: str, knowledge: Knowledge) -> Iterator[tuple[str, str]]:
    key, _, value = setting.partition("=")
    key = key.lower()
    if key.startswith("alias."):
        yield "script", value[1:] if value.startswith("!") else "git " + value
    elif knowledge.is_a("command_git_setting", key):
        if knowledge.is_a("idle_command", value):
            return
        yield "script", value.removeprefix("!")
    elif knowledge.is_a("harmless_git_setting", key):
        return
    yield _UNSAFE


def saves_code(call: Invocation) -> bool:
    """Whether it is a `git config` that saves a command, or a place from which git loads some."""
    if call.entry.operands[0] != "key" or "inert" in call.tags:
        return False
    # After an option that is not listed, any operand may be the key.
    return any(
        call.knowledge.is_a("loading_git_setting", key.lower())
        or any(role == "script" for role, _ in git_setting(f"{key}={value}", call.knowledge))
        for key, value in pairwise(call.operands)
    )


def backup_suffix(suffix: str) -> Iterator[tuple[str, str]]:
    """`sed -i'dir/*'` writes its backup anywhere."""
    if "*" in suffix or "/" in suffix:
        yield _UNSAFE


def ssh_setting(setting: str) -> Iterator[tuple[str, str]]:
    if found := re.match(r"(?is)\s*\w+command[\s=]+(.*)", setting):
        yield "script", found[1]
        yield _UNSAFE


def upload(data: str) -> Iterator[tuple[str, str]]:
    """curl's `@FILE`, `name=@FILE;type=...` and `name=<FILE`."""
    if found := re.match(r"@|[^@<]*=[@<]", shape_of(data)):
        name = tail(data, found.end())
        yield "read", name if isinstance(name, Unknown) else name.partition(";")[0]


def query(data: str) -> Iterator[tuple[str, str]]:
    """`@FILE` and `name@FILE`, in what curl is to encode."""
    if found := re.match(r"[^=@]*@", shape_of(data)):
        yield "read", tail(data, found.end())


def address(url: str) -> Iterator[tuple[str, str]]:
    """curl's `file:///path`."""
    if found := re.match(r"(?i)file:(?://[^/]*)?(?=/)", shape_of(url)):
        yield "read", tail(url, found.end())


def downloaded(call: Invocation, role: str, value: str) -> Iterator[tuple[str, str]]:
    """The file in which a download lands: the one named, or the last name in its address."""
    folders = [each for flag in call.tags.get("prefix", ()) for each in call.flags[flag][-1:]]
    if role == "saved" and not folders:
        yield "edit", value
        return
    for name in _outlines(value):
        if role == "download":
            yield from address(name)
            path = re.split("[?#]", name)[0].split("://")[-1].partition("/")[2]
            name = path.rpartition("/")[2]
        for folder in _outlines(folders[0]) if folders else ["."]:
            yield "edit", f"{folder or '.'}/{name}"


def _outlines(word: str) -> Sequence[str]:
    return known_values(word) or [shape_of(word).replace(GAP, ANY_NAME)]


def copied(operand: str) -> Iterator[tuple[str, str]]:
    """dd's `if=FILE` and `of=FILE`."""
    if role := {"if=": "read", "of=": "edit"}.get(shape_of(operand)[:3]):
        yield role, tail(operand, 3)


def jq(program: str) -> Iterator[tuple[str, str]]:
    """`import "secrets/key" as $key` reads secrets/key.json."""
    if re.match(r"(?:\s|#.*\n)*+(?:import|include|module)\b", program):
        yield _UNSAFE


def revision(name: str) -> Iterator[tuple[str, str]]:
    yield "read", name
    yield from after_colon(name)


def after_colon(name: str) -> Iterator[tuple[str, str]]:
    """git's `COMMIT:path`, `:0:path` and `-L 1,5:path`."""
    _, colon, path = name.rpartition(":")
    if colon and not (isinstance(name, Unknown) or path.startswith("/")):
        yield "read", path


def archive(name: str) -> Iterator[tuple[str, str]]:
    yield "read", name
    if ":" in name:  # tar reaches `host:file` through a remote shell
        yield "new", name


def wanted_files(pattern: str) -> Iterator[tuple[str, str]]:
    """A search that is narrowed to `.env` is aimed at it."""
    if not (isinstance(pattern, Unknown) or pattern.startswith(("!", "/"))):
        yield "read", pattern
        yield from (("read", shortest) for shortest in sketches_of(pattern)[1:])


# These must have the whole text.
_LANGUAGES = {"sed": sed, "awk": awk, "suffix": backup_suffix, "ssh": ssh_setting}
# These make do with what is fixed of it.
_NAMING = {
    "data": upload,
    "query": query,
    "url": address,
    "dd": copied,
    "jq": jq,
    "revision": revision,
    "lines": after_colon,
    "archive": archive,
    "glob": wanted_files,
}
