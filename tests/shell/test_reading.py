"""Where bash runs a nested command, how a word can be spelled, and what is only text."""

import pytest

from mantlet.policy.policy import Policy
from mantlet.policy.shell.limits import MAX_CHARACTERS, MAX_DEPTH, MAX_STEPS

MARKER = {"allow": ["Bash"], "deny": ["Bash(marker:*)"]}


def test_nested_commands_are_found(misjudged):
    table = r"""
    deny until marker; do :; done
    deny if a; then b; elif marker; then c; fi
    deny select x in a; do marker; done
    deny for ((i=0; i<$(marker); i++)); do :; done
    deny for x in $(marker); do :; done
    deny for x in in do; { marker; }
    deny for x⏎do marker; done
    deny case $(marker) in esac
    deny case a in $(marker)) ;; esac
    deny case a in (a|b) x;& c) y;;& *) marker⏎esac
    deny case a in a) case b in b) ;; esac;; c) marker;; esac
    deny echo $(case a in a) marker;; esac)
    deny function f { marker; }
    deny function f() ( marker )
    deny function f ( marker )
    deny f() { :; } > "$(marker)"
    deny coproc NAME { marker; }
    deny ! time -p marker
    deny time -- marker
    deny a |& marker
    deny a | time marker
    deny ((marker) )
    deny echo $((marker) )
    deny echo $((a); (marker))
    deny (( $(marker) ))
    deny echo $[ $(marker) ]
    deny echo $(( '$(marker)' ))
    deny echo "${x:-'$(marker)'}"
    deny echo ${x:-<(marker)}
    deny echo "${x:?<(marker)}"
    deny echo ${x/a/$(marker)}
    deny echo ${x:$(marker)}
    deny echo ${a[$(marker)]}
    deny a[$(marker)]=1
    deny a=([$(marker)]=1)
    deny a[1 + 1]=2 marker
    deny declare -a a=(b "$(marker)")
    deny echo `echo \`marker\``
    deny echo "`echo \"$(marker)\"`"
    deny echo $"$(marker)"
    deny echo a>(marker)
    deny [[ a =~ (b|$(marker)) ]]
    deny [[ a == @(b|`marker`) ]]
    deny [[ ( a < b ) && ! -f $(marker) ]]
    deny {fd}>/dev/null marker
    deny 2>&1 marker
    deny >&-marker
    deny echo $(# )⏎marker)
    deny echo a # comment \⏎marker
    deny :;#\⏎marker
    deny true &\⏎& marker
    deny echo "$\⏎(marker)"
    deny x\⏎=1 marker
    deny cat <<-E⏎	$(marker)⏎	E
    deny cat <<-E⏎	text⏎	E⏎marker
    deny cat <<A <<'B'⏎a⏎A⏎b⏎B⏎marker
    deny cat <<E; marker⏎text⏎E
    deny cat <<E⏎'$(marker)'⏎E
    deny cat <<E⏎E\⏎⏎marker
    deny cat <<E⏎\⏎E⏎marker
    deny cat <<'E'⏎text\⏎E⏎marker
    deny cat <<E⏎text\\⏎E⏎marker
    deny cat <<E⏎text\⏎E⏎'$(marker)'⏎E
    deny cat <<''⏎text⏎⏎marker
    deny echo $(cat <<E⏎text⏎E); marker
    deny while read x; do :; done <<E⏎`marker`⏎E
    """
    assert misjudged(table, **MARKER) == []


def test_every_spelling_of_a_word_is_the_same_word(misjudged):
    table = r"""
    deny m\a\r\k\e\r
    deny $'\155arker'
    deny $'\u006darker'
    deny $'\x{6d}arker'
    deny $'marker\0 and more'
    deny $"marker"
    deny mar""k''er
    deny {,marker}
    deny m{a..a}rker
    deny {mar{k,l}er,x}
    deny ~/bin/marker
    deny "$dir"/marker
    deny tool=marker; "$tool" now
    deny tool="env marker"; $tool
    allow {marker}
    allow "{marker,x}"
    allow marker/tool
    """
    assert misjudged(table, **MARKER) == []


def test_text_is_not_a_command(misjudged):
    table = r"""
    allow echo 'a${'b
    allow echo ${x:-'$(marker)'}
    allow echo "${x#'$(marker)'}"
    allow echo $'\'; marker'
    allow echo "<(marker)" \`marker\`
    allow echo if then fi } { ! [[ time
    allow echo ${#x} ${#} $# ${x%%.*} ${x^^} ${x@Q} ${a[@]} ${!a[@]} ${a[0]} ${x: -1} ${x:1:2}
    allow cat <<\E⏎$(marker)⏎E
    allow cat <<E"O"F⏎$(marker)⏎EOF
    allow cat <<E⏎\$(marker) E⏎ E⏎marker⏎E
    allow cat <<E⏎marker
    allow case marker in marker) ;; esac
    allow for marker in marker; do :; done
    allow x=marker; y=(marker)
    allow [[ marker == marker ]]
    allow # marker
    allow ⏎⏎
    allow echo $() ``
    allow (( )) & wait
    allow time
    """
    assert misjudged(table, deny=MARKER["deny"]) == []


def test_what_bash_evaluates_at_run_time_is_never_allowed_by_a_rule(misjudged):
    table = r"""
    ask echo ${x@P}
    ask echo ${!x}
    ask echo "${x:?$'\x24(id)'}"
    allow echo "${x//$'\n'/ }"
    ask echo $((x))
    ask echo $(($x + 1))
    ask echo $(( $(cat README.md) ))
    ask x='a[$(id)]'; ((x))
    ask x=1; while :; do echo $((x)); read x; done
    ask x=1; while :; do y=$x; echo $((y)); read x; done
    ask x=1; x1=$y; echo $((x$x))
    ask x=; : ${x:=$y}; echo $((x))
    ask _=1; echo text; echo $((_))
    ask echo ${a[x]}
    ask echo ${y:x}
    ask a[x]=1
    ask [[ $x -eq 1 ]]
    ask [[ -v $x ]]
    ask [ -v "$x" ]
    ask [ $x ]
    ask let x
    ask printf -v x y
    ask read "$x"
    ask declare -i x
    ask declare -n x=y
    ask declare "$x"
    ask declare -a x="$y"
    ask a=(1); declare a="$x"
    ask f() { local a="$1"; }; declare -A a
    ask declare DIRSTACK="$x"
    ask alias ls=id
    ask shopt -s expand_aliases
    ask hash -p ./x ls
    ask echo id | sh
    ask bash < <(echo id)
    ask source <(echo id)
    ask bash -c "echo $x"
    ask trap "$x" EXIT
    ask echo x >&$y
    ask ./ls*
    ask env $x
    ask xargs -I{} {}
    ask find . -exec {} \;
    allow i=0; while ((i < 3)); do i=$((i + 1)); done
    allow for ((i = 0; i < 3; i++)); do echo $((i * 2)); done
    allow for n in {1..100}; do echo $((n % 2)); done
    allow [[ $# -eq 0 && ${#x} -gt 0x1F ]]
    allow echo $((RANDOM % 6))
    allow a=(1 2); for n in "${a[@]}"; do echo $((n + ${a[0]})); done
    allow [ "$x" = y ] || [ -n "$x" ]
    allow source build.sh
    allow f() { local a="$1"; }; export b="$c"
    """
    assert misjudged(table, allow=["Bash"]) == []


def test_syntax_errors_are_denied(misjudged):
    table = r"""
    error echo "a
    error echo 'a
    error echo `a
    error echo $(a
    error echo ${a
    error echo $((1
    error echo )
    error (echo
    error ( )
    error { echo }
    error if a; then b
    error a &&
    error a | | b
    error ; a
    error a;;
    error echo >
    error echo (a)
    error done
    error [[ a
    error [[ ]]
    error a=(b
    error case a in b
    error echo ${ a; }
    error echo {$,}{x@P}
    error echo {Z..a}'$(a)'
    error ((cat <<E⏎a⏎E⏎) )
    """
    assert misjudged(table, mode="bypassPermissions") == []


@pytest.mark.parametrize(
    "script",
    [
        "(" * 100_000,
        "{ " * 100 + "a" + "; }" * 100,
        "echo " + "$(" * 1000 + "a" + ")" * 1000,
        "echo " + "$((" * 1000,
        "echo " + '"${a:-' * 1000,
        "env " * 200 + "a",
        "eval " * 200 + "a",
        "! " * 5000 + "a",
        "echo " + "{a,b}" * 40,
        "a;" * MAX_STEPS,
        "cat " + ("a/" * 2000 + ".. ") * 1000,
        "env " + "--unlisted a " * 15_000,
        "yarn " + "--unlisted a " * 15_000,
        "#" * (MAX_CHARACTERS + 1),
    ],
    ids=lambda script: script[:12],
)
def test_a_script_past_a_limit_is_refused(project, script):
    decision = Policy.load(project, "sandboxed").decide("Bash", script)
    assert decision.verdict == "deny"
    assert "limit of" in decision.reason


@pytest.mark.parametrize(
    "script",
    [
        "echo " + "$(echo " * (MAX_DEPTH - 2) + "a" + ")" * (MAX_DEPTH - 2),
        "for x in a; do true; " * (MAX_DEPTH - 2) + "true" + "; done" * (MAX_DEPTH - 2),
        "if true; then { " * 30 + "true" + "; }; fi" * 30,
        "if false; then :; " + "elif false; then :; " * 500 + "fi",
        "case a in " + "b) :;; " * 500 + "esac",
        " && ".join(["true"] * 2000),
        " | ".join(["cat"] * 2000),
        "echo line\n" * 10_000,
        "echo {1..1000000}",
        "cat <<'E'\n" + "E \n" * 400_000 + "E",
        "cat <<E\n" + "$a ${b}\n" * 200_000 + "E",
    ],
    ids=lambda script: script[:12],
)
def test_long_scripts_are_within_the_limits(project, script):
    assert Policy.load(project).decide("Bash", script).verdict == "allow"


@pytest.mark.parametrize(("copies", "read_only"), [(10, True), (5000, False)])
def test_a_sed_program_too_long_to_read_is_not_read_only(project, copies, read_only):
    script = f"sed '{'s/a/b/;' * copies}' README.md"
    assert Policy.load(project).decide("Bash", script).read_only == read_only


def test_commands_are_listed_with_their_words(project):
    decision = Policy.load(project).decide("Bash", "A=1 env 'a b' {c,d} \"$(e)\" >x; $f g")
    assert [(each.program, each.argv) for each in decision.commands] == [
        ("env", ["env", "a b", "c", "d", "$(e)"]),
        ("e", ["e"]),
        ("a b", ["a b", "c", "d", "$(e)"]),
        (None, ["$f", "g"]),
    ]


def test_a_wrapped_command_is_listed_as_written(project):
    decision = Policy.load(project).decide("Bash", "find src -exec wc {} + | xargs head -1")
    assert [each.argv for each in decision.commands][1::2] == [["wc", "{}"], ["head", "-1"]]


def test_a_huge_script_is_refused_without_parsing_it(project):
    decision = Policy.load(project).decide("Bash", "; ;" + 'a "b" $(c)\n' * MAX_STEPS)
    assert "limit of" in decision.reason  # parsing would have met the syntax error first
