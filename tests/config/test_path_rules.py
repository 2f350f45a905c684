import os
import random
import subprocess

import pytest

from mantlet.rules.paths import PathFilter, escape, real_path
from mantlet.rules.rule import Rule, Verdict
from tests.helpers import write


def paths(*specs, exceptions=(), verdict=Verdict.DENY, workspace="/u/secrets/ws"):
    rules = [Rule(verdict, spec, "Read", spec, "", exceptions=exceptions) for spec in specs]
    return PathFilter(rules, workspace, "/u")


def hits(found, path):
    absolute = path if path.startswith("/") else f"/u/secrets/ws/{path}"
    return bool(found.rules_for(absolute.rstrip("/"), path.endswith("/")))


@pytest.mark.parametrize(
    ("spec", "matched", "missed"),
    [
        ("secrets", ["secrets", "a/secrets/b"], ["app.py", "secrets2", "/u/secrets/other"]),
        ("secrets/**", ["secrets/", "secrets/a/b"], ["secrets", "a/secrets/b"]),
        ("build/", ["build/", "a/build/b"], ["build"]),
        ("./a.txt", ["a.txt"], ["b/a.txt"]),
        ("/a.txt", ["a.txt"], ["b/a.txt", "/a.txt"]),
        ("//srv/*.pem", ["/srv/a.pem"], ["srv/a.pem", "/srv/a/b.pem"]),
        ("~/.ssh/**", ["/u/.ssh/id"], [".ssh/id"]),
        ("../other/**", ["/u/secrets/other/a"], ["other/a"]),
        ("/u/secrets/ws/key", ["key", "u/secrets/ws/key"], ["a/key"]),
        ("**", ["a", ".a/b", "/u/secrets/ws/"], ["/u/secrets/other"]),
        (".", ["a"], ["/u/a"]),
        ("*.pem", ["line\nbreak/a\n.pem", ".pem"], ["a.pem\n", "a.PEM"]),
        ("a/**/b", ["a/b", "a/x/y/b/c"], ["x/a/b", "a/xb"]),
        ("[^a]?", ["bb"], ["ab", "b"]),
        ("\\*", ["*"], ["a"]),
        ("#notes", ["#notes"], ["notes"]),
        ("[z-a]", [], ["a", "z"]),
    ],
)
def test_patterns(spec, matched, missed):
    found = paths(spec)
    assert [path for path in matched + missed if hits(found, path)] == matched


def test_an_allow_rule_with_one_slash_is_never_absolute():
    assert not hits(paths("/u/notes", verdict=Verdict.ALLOW), "/u/notes")


def test_the_workspace_is_not_a_pattern():
    found = paths("key", workspace="/u/[ab]*")
    assert hits(found, "/u/[ab]*/key")
    assert not hits(found, "/u/a/key")


def test_an_absolute_pattern_follows_its_own_symlinks(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert hits(paths(f"/{tmp_path}/link/*.pem"), f"{tmp_path}/real/a.pem")


@pytest.mark.parametrize("name", ["a*b", "[id].tsx", "a?", "a\\b", "!a", "a ", "**", "][", "{a,b}"])
def test_escape(name):
    found = paths("./" + escape(name))
    assert hits(found, name)
    assert not any(hits(found, other) for other in ("axb", "i.tsx", "ab", "a"))


def test_exceptions_open_only_what_they_name():
    found = paths("data/**", exceptions=("*.md", "data/public"))
    assert not hits(found, "data/a/b.md")
    assert not hits(found, "data/public/a")
    assert hits(found, "data/a/b.csv")
    # A walk must go into the folder, and look at every name there.
    assert found.rule_for("/u/secrets/ws/data", True) is None
    assert found.candidates("/u/secrets/ws/data", ["a.md", "b"]) == ["a.md", "b"]


def test_what_a_sandbox_needs():
    found = paths("keys/**", "~/x/*.pem", "*.pem", "**/.tool/hooks/*.sh")
    assert found.fixed == ["/u/secrets/ws/keys", "/u/x"]
    assert found.tails == {"keys": [""], ".tool": ["hooks"], "hooks": [""]}
    assert found.candidates("/u/secrets/ws", ["a.py", "keys", "b.pem"]) == ["b.pem", "keys"]
    assert found.key != paths("keys/**").key


def test_hostile_patterns_and_paths_end():
    found = paths("*a" * 200 + "*b", "**/a/" * 30 + "b")
    assert not hits(found, "a" * 255)
    assert not hits(found, "a/" * 2000 + "a")


def test_agrees_with_git(workspace):
    chance = random.Random(1)
    names = ["a", "b", "ab", ".a", "a.b", "ba"]
    pieces = [*names, "*", "**", "**", "a*", "*b", "?", "[ab]", "[!a]*", "*.?"]
    files = sorted({"/".join(chance.choices(names, k=chance.randint(1, 4))) for _ in range(300)})
    for _ in range(150):
        spec = "/".join(chance.choices(pieces, k=chance.randint(1, 3)))
        spec = chance.choice(["", "", "/"]) + spec + chance.choice(["", "", "/"])
        (workspace / ".gitignore").write_text(spec + "\n")
        command = ["git", "check-ignore", "--stdin"]
        git = subprocess.run(
            command, cwd=workspace, input="\n".join(files), capture_output=True, text=True
        )
        found = paths(spec)
        assert [path for path in files if hits(found, path)] == git.stdout.split(), spec
        for path in git.stdout.split():
            folder, _, name = f"/u/secrets/ws/{path}".rpartition("/")
            assert found.candidates(folder, [name]) == [name]


@pytest.mark.parametrize(
    "path", ["a", "up/a", "up/../x", "abs/gone/../b", "gone//./b/", "../../.."]
)
def test_real_path_agrees_with_the_standard_library(tmp_path, path):
    write(tmp_path, {"deep/er/b": ""})
    for name, target in {"a": "up/b", "up": "deep/../deep/er", "abs": tmp_path / "up"}.items():
        (tmp_path / name).symlink_to(target)
    assert real_path(f"{tmp_path}/{path}") == os.path.realpath(f"{tmp_path}/{path}")
