"""Generates scripts whose only programs are logging stubs, and a few that print or wrap.

In a template, C is a command, W a word, Q a command quoted as a word, and S a stub's name.
"""

import re
import shlex
from random import Random

STUBS = tuple(f"stub{n}" for n in range(10))
_NAMES = (
    "{0}{1}", "{0}{1}", "'{0}'{1}", '"{0}{1}"', "\\{0}{1}", "{0}\\\n{1}", "{0}''{1}",
    "$'\\x73'tub{1}", "$'\\163tub{1}\\0x'", '$"{0}{1}"', "{{{0}{1},x}}", "{{,{0}{1}}}",
    "{0}{{{1}..{1}}}", "bin/{0}{1}", "{0}{{{1},}}",
)  # fmt: skip
_COMMANDS = (
    "<S> <W>", "<S> <W> <W>", "echo <W>", ": <W>", "v=<W>", "v=<W> <S>", "v+=<W>", "a=(<W> <W>)",
    "a[0]=<W> <S>", "declare v=<W>", "declare -a a=(<W>)", "export v=<W>", "<C>; <C>", "<C>\n<C>",
    "<C> && <C>", "<C> || <C>", "<C> | <C>", "<C> |& <C>", "<C> &\\\n& <C>", "<C> & wait",
    "<C> # <W>\n<C>", "<C> #\\\n<C>", ":;#\\\n<C>", "( <C> )", "(<C>)", "((<C>) )", "{ <C>; }",
    "{ <C>\n} 2>&1", "! <C>", "time <C>", "time -p <C>", "if <C>; then <C>; else <C>; fi",
    "i\\\nf false; then :; elif <C>; then <C>; fi", "for v in <W>; do <C>; done",
    "for v in in do; { <C>; }", "for ((i=0; i<1; i++)) do <C>; done", "until :; do :; done; <C>",
    "while <C>; do break; done",
    "case <W> in <W>|*) <C>;; esac", "case x in (x) <C>;& y) <C>\nesac",
    "case esac in (esac) <C>;;& *) esac", "f<N>() { <C>; }; f<N>", "function f<N> ( <C> ); f<N>",
    "[[ <W> == <W> ]]", "[[ <W> =~ (<W>|a) ]]", "[[ <W> -eq 1 ]]", "[[ -v <W> ]]", "(( <W> ))",
    "[ <W> ]", "test -v <W>", "let <W>", "read <W> <<< x", "printf -v <W> x", "unset <W>",
    "cat <<< <W>", "cat <<E\n<W>\nE\n<C>", "cat <<'E'\n<W>\nE\n<C>", "cat <<-E\n\t<W>\n\tE\n<C>",
    "cat <<E\nx\\\nE\n'<W>'\nE\n:", "cat <<E\nE\\\n\n<C>", "cat <<\\E\nx\\\nE\n<C>",
    "cat <<A <<'B'; <S>\n<W>\nA\n<W>\nB\n:", "cat <<E\n'\nE\n<C>\n#'\n:", "2>/dev/null <S>",
    "<S> >&-<W>", "<S> {fd}>/dev/null", "eval <Q>", "bash -c <Q>", "sh -ec <Q>", "bash <<< <Q>",
    "echo <Q> | bash", "(trap <Q> EXIT)", "env v=1 <S>", "env -u v -- <S>", "command <S>",
    "(exec <S>)", "nice -n 1 <S>", "timeout -k 1 9 <S>", "echo x | xargs -n 1 <S>",
    "echo x | xargs -I{} <S> {}", "find bin -maxdepth 0 -exec <S> {} +", "env -S '<S> x'",
    "builtin eval <Q>", "source <(echo <Q>)", "v=<S>; $v",
    "v='a[$(<S>)]'; : <W>", "coproc <S>\nwait", "jobs -x <S>", "v='($(<S>))'; a=(1); declare a=$v",
    "v='a[$(<S>)]'; <C>", "v='$(<S>)'; <C>", "v=1; <C>; : $((v))", "local v=<W>", "readonly w=<W>",
    "declare <W>", "export <W>", "mapfile <W> <<< x", "getopts a <W>", "wait -p <W>", "set -- <W>",
    "printf <W> <W>", "shift <W>", "[ <W> <W> ]", "[ <W> -eq <W> ]", "a=([<W>]=<W>)", "a[<W>]=x",
    "<S> <<E\n<W>\nE\n:", "<C> <W>", "<C>\\\n<W>",
)  # fmt: skip
_WORDS = (
    "x", "$v", "<W><W>", "<W><W>", '"<W>"', '"<W>"', "'<W>'", "$'<W>'", "$(<C>)", "$( <C> )",
    "$(<C>\n)", "$\\\n(<S>)", "`<S>`", "`echo \\`<S>\\``", "`echo \\\"<W>\\\"`", "\\$(<S>)", "\\\\",
    "\\'", '\\"', "#", "}", "{a,<W>}", "<(<C>)", "${u:-<W>}", "${u-<W>}", "${w:=<W>}", "${v:+<W>}",
    "${PWD#<W>}", "${PWD/<W>/<W>}", "${PWD:<W>}", "${a[<W>]}", "${#a[<W>]}", "${!v}", "${v@P}",
    "$((<W>))", "$((v))", "$((1 + (2)))", "$[<W>]", "$((<S>) )", "$((<S>); (<S>))", "'$(<S>)'",
    "'a[$(<S>)]'", "$'\\x24(<S>)'", "$(case x in x) <S>;; esac)", "$(cat <<E\n<W>\nE\n)",
    "$(cat <<'E'\n)\nE\n<S>)", "$(cat <<E\nx\nE)", "$(# )\n<S>)", "\"'\"", "'\"'", "$$", "$",
    "{<W>,<W>}<W>", "{v@P}", "[v]", "{Z..a}", "${v:<W>:<W>}", "${u:?<W>}", "${v^<W>}", "${v%<W>}",
    "${v/#/<W>}", "${!v*}", "${!a[@]}", "${a[@]:<W>}", "$\"<W>\"", "\\\n", "`<S> <W>`",
)  # fmt: skip


def script(random: Random, depth: int = 3) -> str:
    return _fill(random, random.choice(_COMMANDS), depth)


def _fill(random: Random, template: str, depth: int) -> str:
    def hole(found: re.Match[str]) -> str:
        kind = found[1]
        if kind == "N":
            return str(depth)  # so that no function calls itself
        if kind == "W":
            return _fill(random, random.choice(_WORDS), depth - 1) if depth else "x"
        if kind == "S" or not depth:
            name = random.choice(_NAMES).format("stub", random.randrange(len(STUBS)))
            return shlex.quote(name) if kind == "Q" else name
        inner = script(random, random.randrange(depth))
        return shlex.quote(inner) if kind == "Q" else inner

    return re.sub(r"<([CWQSN])>", hole, template)
