"""List, Glob and Grep."""

import os
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import regex

from mantlet import FileToolError
from mantlet.sandbox.files import search
from mantlet.sandbox.files.sieve import loosened, needle, sieve
from tests.helpers import git, write

REGEXES = r"ab ^a b$ ^$ a\s+b [^a]$ \Aa b\Z a(?!\s) (?<!\s)b (?<=\s)a a(?=\s) (?i)É \w\b x* a\s*+$"
TREE = ["a.py", ".b.py", "c.txt", "src/d.py", "src/e.ts", "src/[id]/f.ts", "src/sub/g.py"]


@pytest.fixture
def tree(workspace):
    (workspace / "README.md").unlink()
    write(workspace, dict.fromkeys(TREE, "word\n"))


@pytest.mark.parametrize(
    ("pattern", "path", "found"),
    [
        ("*.py", ".", ".b.py a.py"),
        ("./src/*.py", ".", "src/d.py"),
        ("**/*.py", ".", ".b.py a.py src/d.py src/sub/g.py"),
        ("**/*.py", "src", "src/d.py src/sub/g.py"),
        ("src/*.{py,ts}", ".", "src/d.py src/e.ts"),
        ("src/*.@(py|ts)", ".", "src/d.py src/e.ts"),
        ("!(*.py)", ".", "c.txt"),
        ("[a-c].*", ".", "a.py c.txt"),
        ("src/[id]/*", ".", "src/[id]/f.ts"),
        ("**/sub/**", ".", "src/sub/g.py"),
        ("*/*/", ".", "src/[id]/ src/sub/"),
        ("../*.txt", "src", "c.txt"),
        ("{workspace}/src/*.py", ".", "src/d.py"),
        ("nothing/*", ".", ""),
    ],
)
def test_glob(ex, workspace, tree, pattern, path, found):
    assert ex.glob(pattern.replace("{workspace}", str(workspace)), path) == found.split()


def test_list(ex, workspace, tree):
    write(workspace, {".gitignore": "sub/\n"})
    assert ex.list("src") == ["src/[id]/", "src/d.py", "src/e.ts", "src/sub/"]
    assert ex.list("src", True) == ["src/[id]/", "src/[id]/f.ts", "src/d.py", "src/e.ts"]
    assert ex.list("a.py") == ["a.py"]


@pytest.mark.parametrize(
    ("glob", "found"),
    [
        ("*.ts", "src/[id]/f.ts src/e.ts"),
        ("src/*.py", "src/d.py"),
        ("!*.{py,ts}", "c.txt"),
        ("!src/**", ".b.py a.py c.txt"),
        ("!src/", ".b.py a.py c.txt"),
        ("src/sub/", "src/sub/g.py"),
    ],
)
def test_grep_with_a_glob(ex, tree, glob, found):
    assert ex.grep("word", glob=glob) == [f"{path}:1:word" for path in found.split()]


@pytest.mark.parametrize("glob", ["./*.py", "src/*.py", "{workspace}/src/*.py"])
def test_greps_glob_may_spell_out_the_folder(ex, workspace, tree, glob):
    assert ex.grep("word", "src", glob.format(workspace=workspace)) == ["src/d.py:1:word"]


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_grep_agrees_with_searching_each_line(ex, workspace, start, end):
    chance = random.Random(1)
    lines = ["".join(chance.choices("ab é", k=chance.randrange(5))) for _ in range(300)]
    lines[100:100] = ["c" * 700] * 200  # so that the file is read in several blocks
    (workspace / "f").write_bytes((start + end.join(lines) + end).encode())
    for source in REGEXES.split():
        wanted = [f"f:{n}:{line}" for n, line in enumerate(lines, 1) if re.search(source, line)]
        assert ex.grep(source, "f") == wanted, source


def test_random_expressions_agree_with_re(ex, workspace):
    chance = random.Random(4)
    files = {f"f{n:02}": "".join(chance.choices("ab.(]", k=4)) for n in range(40)}
    write(workspace, files)
    parts = r"a b ab . \. \( ] [ab] [^]a] []] \w \x61 (a) (?:b|a) a|b ^ $".split()  # noqa: SIM905
    for _ in range(300):
        picked = chance.choices(parts, k=3)
        repeats = ["", "", "", "?", "*", "+", "{0}", "{0,2}"]
        source = "".join(p + chance.choice(repeats) * (p not in "^$") for p in picked)
        wanted = [f"{name}:1:{text}" for name, text in files.items() if re.search(source, text)]
        assert ex.grep(source, glob="f*") == wanted, source


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_lines_keep_their_numbers_however_far_apart_the_matches_are(ex, workspace, end):
    chance, lines = random.Random(5), []
    for gap in chance.choices([0, 1, 30, 9000], k=40):
        lines += [chance.choice(["", "é", "x" * 70]) for _ in range(gap)]
        lines.append(chance.choice(["hit", "a hit", "hit " + "y" * 900]))
    (workspace / "log").write_bytes(end.join(lines).encode())
    for source in "hit", "^hit$", r"t\s+[ay]", "^$":
        wanted = [f"log:{n}:{line}" for n, line in enumerate(lines, 1) if re.search(source, line)]
        assert ex.grep(source, "log") == wanted, source


def test_the_sieve_never_rules_out_a_match():
    parts = r"""a k s i I é İ ß - & ~ < \< \> \- \. . \w \W \d \s \S \t \x61 \u00e9 \p{Lu} \P{L}
        [^a] [^\W\d] [a&&b] [+--] [[a] []a] [^]] [[:upper:]] [\]é] [ſ] ^ $ \b \B \A \Z | \1 (a|)
        (?:b|^) (?=a) (?!(a|b)) (?<!\s) (?>a*) (?P<n>.) (?i:A) \h \m""".split()  # noqa: RUF001, SIM905
    letters, chance, sifted = (
        "aabAkK\u212as\u017fiI\u0130\u0131éÉß\u1e9e٣1 \x1c\t-&~<>.[]",
        random.Random(3),
        0,
    )
    lines = ["".join(chance.choices(letters, k=chance.randrange(4))) for _ in range(150)]
    for _ in range(1500):
        repeats = ["", "", "", "", "?", "*", "+", "+?", "*+", "{2}", "{0}", "{1,}", "{,2}"]
        picked = (part + chance.choice(repeats) for part in chance.choices(parts, k=2))
        source = chance.choice(["", "(?i)"]) + "".join(picked)
        try:
            pattern = regex.compile(source)
        except regex.error:
            continue
        may_match = sieve(loosened(source))
        for line in filter(pattern.search, lines):
            assert may_match(line), (source, line)
            assert needle(source) in line, (source, line)
            assert may_match(f"x\n{line}\ny"), (source, line)
        sifted += not all(map(may_match, lines))
    assert sifted > 500


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (r"def \w+\(self", "(self"),
        ("colou?rs", "colo"),
        ("ab+cd{2}", "ab"),
        ("a(longer|text)?bc", "bc"),
        ("(?!longer)ab", "ab"),
        ("one|two", ""),
        ("(?i)text", ""),
        ("text(?#note)?", ""),
        ("text{,2}", ""),
    ],
)
def test_the_text_that_every_match_holds(source, text):
    assert needle(source) == text


def test_braces_without_a_count_are_text(ex, workspace):
    write(workspace, {"f": 'say(f"{e}")\nsay(f"é")\n'})
    assert ex.grep('"{e}"') == ['f:1:say(f"{e}")']
    assert ex.grep(r'"\p{L}{1,2}"') == ['f:2:say(f"é")']


def test_grep_on_odd_files(ex, workspace):
    (workspace / "binary").write_bytes(b"word\0")
    (workspace / "latin").write_bytes(b"word caf\xe9")
    (workspace / "long").write_text("x" * 300_000 + "word" + "y" * 5000 + "\nword")
    os.mkfifo(workspace / "fifo")
    latin, long, last = ex.grep("word")
    assert (latin, last) == ("latin:1:word caf\ufffd", "long:2:word")
    assert re.fullmatch(r"long:1:x{250}wordy{746} \[part of a line of 305,004 characters\]", long)


def test_a_late_nul_hides_no_match(ex, workspace):
    (workspace / "log").write_bytes(
        b"word\n" + b"\n" * 9000 + b"\0word\n" + bytes(200_000) + b"\nword"
    )
    assert ex.grep("word") == ["log:1:word", "log:9002:\0word", "log:9004:word"]


def test_ignoring_agrees_with_git(ex, workspace):
    names = ["a", "b", "a.c", "b.o", "#a", "!b", "a b", "a ", "[a]"]
    parts = [*names, "*", "**", "*.c", "?", "[ab]", "[!a]*", "a*", r"\#a", r"\!b", "a\\ ", r"\[a]"]
    parts += ["*.[co]", "[[:alpha:]]", "[^b]", "[]a]"]
    folders = ["", "a/", "a/b/", "b/", "b/a/", "b/a/a b/"]
    paths = {folder + name for folder in folders for name in names} - {f[:-1] for f in folders}
    write(workspace, dict.fromkeys(paths, ""))
    chance = random.Random(2)

    def line():
        body = "/".join(chance.choices(parts, k=chance.choice([1, 1, 1, 2, 2, 3])))
        lead, tail = ["", "", "", "!", "/", "!/"], ["\n", "\n", "\\\n", "/\n", " \n", "\r\n"]
        return chance.choice(lead) + body + chance.choice(tail)

    for _ in range(100):
        files = (".git/info/exclude", ".gitignore", "a/.gitignore", "b/a/.gitignore")
        texts = {name: "".join(line() for _ in range(chance.randrange(5))) for name in files}
        texts[".gitignore"] = chance.choice(["", "\ufeff"]) + texts[".gitignore"]
        write(workspace, texts)
        kept = git(workspace, "ls-files", "-zo", "--exclude-standard").split("\0")[:-1]
        assert [path for path in ex.glob("**") if path != "README.md"] == sorted(kept), texts
        if below := sorted(path for path in kept if path.startswith("b/a/")):
            assert ex.glob("**", "b/a") == below, texts


def test_a_hostile_gitignore_does_not_stall_a_search(ex, workspace):
    name = "a" * 200 + "b"
    lines = ["*a" * 30 + "*[a]", "[" * 500_000, "**/" * 1000 + "x", "[z-a]", "*.o"]
    write(workspace, {".gitignore": "\n".join(lines), name: "", "x.o": ""})
    assert ex.glob("[ax]*") == [name]


def test_an_ignored_folder_is_searched_when_named(ex, workspace):
    write(workspace, {".gitignore": "build/\n*.o\n", "build/x/a.o": "word\n"})
    assert ex.grep("word") == []
    assert ex.grep("word", "build/x") == ["build/x/a.o:1:word"]


@pytest.mark.parametrize("slow", ["regex", "glob"])
def test_a_slow_pattern_meets_the_time_out_in_a_thread(tools, workspace, slow):
    write(workspace, {".mantlet/config.toml": "[bash]\ntimeout_ms = 200\n"})
    write(workspace, {"a" * 200 + "cb": "a" * 80 + "b\n"})
    ex = tools()
    call = {
        "regex": lambda: ex.grep("(a|aa)+(?=c)"),
        "glob": lambda: ex.glob("+(a|aa)+(a|aa)[d]?"),
    }[slow]
    with ThreadPoolExecutor() as pool, pytest.raises(FileToolError, match=r"timed out after 0\.2"):
        pool.submit(call).result()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda ex: ex.grep("("), "not valid"),
        (lambda ex: ex.grep("(" * 3000 + ")" * 3000), "not valid"),
        (lambda ex: ex.grep("((a{999}){999}){999}"), "repeats over"),
        (lambda ex: ex.grep("a" * 20_000), "longer than"),
        (lambda ex: ex.grep("a", "missing"), "No such file"),
        (lambda ex: ex.glob("{1..999999999}"), "braces"),
        (lambda ex: ex.glob("{a,b}" * 40), "braces"),
        (lambda ex: ex.glob(""), "must name something"),
        (lambda ex: ex.glob("*", "missing"), "No such file"),
        (lambda ex: ex.list("missing"), "No such file"),
    ],
)
def test_a_bad_search_names_its_cause(ex, call, cause):
    with pytest.raises(FileToolError, match=cause):
        call(ex)


def test_too_many_results_are_cut_with_a_sign(ex, tree, monkeypatch):
    monkeypatch.setattr(search, "MAX_RESULTS", 3)
    for results in ex.glob("**"), ex.grep("word"), ex.list(recursive=True):
        assert len(results) == 4
        assert results[-1].startswith("mantlet: truncated at 3 results")
