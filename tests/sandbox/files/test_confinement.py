"""File tools stay in the workspace, and show nothing that a rule hides."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest

from mantlet import Denied, FileToolError
from tests.helpers import git, write

CALLS = {
    "read": lambda ex, path: ex.read(path),
    "write": lambda ex, path: ex.write(path, "x"),
    "append": lambda ex, path: ex.write(path, "x", append=True),
    "edit": lambda ex, path: ex.edit(path, "secret", "x"),
    "list": lambda ex, path: ex.list(path),
    "glob": lambda ex, path: ex.glob("*", path),
    "grep": lambda ex, path: ex.grep("secret", path),
}

SWAP = """
import ctypes
swap = ctypes.CDLL(None).renameat2
print(flush=True)
while True:
    for name in b"folder", b"file":
        swap(-100, name, -100, name + b"-link", 2)
"""


@pytest.fixture
def outside(home, workspace):
    write(home, {"project-other/key": "secret\n", "project/.env": "secret\n"})
    (workspace / "out").symlink_to(home / "project-other")
    (workspace / "to-key").symlink_to("../project-other/key")
    (workspace / "to-env").symlink_to(".env")
    return home / "project-other"


@pytest.mark.parametrize("call", CALLS)
def test_every_way_to_a_secret_is_denied(ex, workspace, outside, call):
    ways = ["../project-other/key", outside / "key", "out/key", "to-key", ".env", "to-env"]
    for path in [*ways, "out/../project-other/key", "~/project-other/key"]:
        assert (workspace / os.path.expanduser(path)).read_text() == "secret\n"
        with pytest.raises(Denied):
            CALLS[call](ex, path)
    assert (outside / "key").read_text() == (workspace / ".env").read_text() == "secret\n"


def test_a_dangling_link_creates_nothing_outside(ex, workspace, outside):
    (workspace / "dangling").symlink_to(outside / "new")
    with pytest.raises(Denied):
        ex.write("dangling", "x")
    assert os.listdir(outside) == ["key"]


def test_a_link_does_not_open_the_hooks_folder(tools, workspace):
    write(workspace, {"own-hooks/pre-commit": "secret\n"})
    (workspace / "link").symlink_to("own-hooks")
    tools().write("link/pre-push", "no hook yet")
    git(workspace, "config", "core.hooksPath", "own-hooks")
    ex = tools()
    for path in "own-hooks/pre-commit", "link/pre-commit", "link/new":
        with pytest.raises(Denied, match="protected"):
            ex.write(path, "x")


def test_searches_pass_over_secrets(ex, outside):
    assert ex.grep("secret") == ex.grep("secret", glob=".env") == ex.glob("out/*") == []
    assert ex.glob("**") == ["README.md"]
    assert ex.list(recursive=True) == ["README.md", "out", "to-env", "to-key"]
    for pattern in "../project-other/*", f"{outside}/*", "/*", "~/*":
        with pytest.raises(Denied):
            ex.glob(pattern)


def test_links_that_stay_inside_work(ex, workspace, home):
    write(workspace, {"real/f": "one\n"})
    (home / "alias").symlink_to(workspace)
    for number, target in enumerate(
        ["real/f", workspace / "real/f", "../project/real/f", home / "alias/real/f"]
    ):
        link = workspace / f"link{number}"
        link.symlink_to(target)
        ex.write(link, f"{number}\n")
        assert link.is_symlink()
        assert ex.read(link.name) == (workspace / "real/f").read_text() == f"{number}\n"
    assert ex.glob("link*") == ["link0", "link1", "link2", "link3"]


@pytest.mark.parametrize("call", ["write", "append", "edit"])
def test_a_write_does_not_pass_through_a_hard_link(ex, workspace, outside, call):
    os.link(outside / "key", workspace / "linked")
    CALLS[call](ex, "linked")
    assert (outside / "key").read_text() == "secret\n"
    assert ex.read("linked") == {"write": "x", "append": "secret\nx", "edit": "x\n"}[call]


@pytest.mark.needs("namespaces")
def test_an_ask_rule_keeps_content_back_until_approved(tools, workspace):
    write(workspace, {"private/a": "secret\n", "private/.env": "secret\n"})
    ex = tools(ask=["Read(private/**)"])
    assert ex.grep("secret") == []
    for call in "read", "grep", "edit":
        with pytest.raises(Denied):
            CALLS[call](ex, "private/a")
    ex = tools(ask=["Read(private/**)"], approve=lambda _: True)
    assert ex.grep("secret") == []
    assert ex.grep("secret", "private") == ex.grep("s", "private/a") == ["private/a:1:secret"]


def test_swapping_symlinks_leads_nowhere(ex, workspace, outside):
    write(workspace, {"folder/key": "plain\n", "file": "plain\n"})
    (workspace / "folder-link").symlink_to(outside)
    (workspace / "file-link").symlink_to(".env")
    seen, unconfined = set(), set()
    command = [sys.executable, "-c", SWAP]
    with subprocess.Popen(command, cwd=workspace, stdout=subprocess.PIPE) as swapper:
        try:
            swapper.stdout.readline()
            rounds = 0
            while (rounds := rounds + 1) < 300 or "secret\n" not in unconfined or not seen:
                with suppress(OSError):
                    unconfined.add((workspace / "folder/key").read_text())
                for path in "folder/key", "file":
                    with suppress(Denied, FileToolError):
                        seen.add(ex.read(path))
                with suppress(Denied, FileToolError):
                    ex.write("folder/key", "plain\n")
                assert ex.grep("secret") == []
        finally:
            swapper.kill()
    assert seen == {"plain\n"}
    assert (outside / "key").read_text() == "secret\n"


@pytest.mark.needs("namespaces")
def test_a_search_through_a_link_obeys_the_rules_on_that_name(tools, workspace):
    write(workspace, {"real/sub/a.key": "word\n", "real/sub/b": "word\n"})
    (workspace / "conf").symlink_to("real")
    ex = tools(deny=["Read(conf/**/*.key)"])
    assert ex.grep("word", "conf") == ["real/sub/b:1:word"]
    assert ex.glob("**", "conf/sub") == ex.list("conf/sub") == ["real/sub/b"]


def test_a_yes_to_a_folder_answers_no_other_ask_rule(tools, workspace):
    write(workspace, {"d/a": "word\n", "d/b.key": "word\n"})
    ex = tools(ask=["Read(d)", "Read(*.key)"], approve=lambda _: True)
    assert ex.grep("word", "d") == ["d/a:1:word"]


def test_a_refusal_does_not_tell_where_an_outside_link_leads(ex, home):
    (home / "link").symlink_to("/canary")
    with pytest.raises(Denied) as refusal:
        ex.read(home / "link")
    assert "canary" not in str(refusal.value)


@pytest.mark.parametrize("path", ["new/", "new/.", "new/sub/.."])
def test_the_name_of_a_folder_makes_no_file(ex, workspace, path):
    with pytest.raises(FileToolError, match="names a folder"):
        ex.write(path, "x")
    assert not (workspace / "new").exists()


@pytest.mark.needs("namespaces")
def test_the_target_of_a_secrets_link_is_hidden_under_every_name(tools, workspace):
    write(workspace, {"settings": "secret\n"})
    for name in ".env", "alias":
        (workspace / name).symlink_to("settings")
    ex = tools()
    for path in "settings", "alias":
        with pytest.raises(Denied, match="is hidden"):
            ex.read(path)
    assert ex.grep("secret") == []


@pytest.mark.needs("namespaces")
def test_gits_config_reads_as_commands_see_it(tools, workspace):
    git(workspace, "remote", "add", "origin", "https://me:secret@a.test/r")
    ex = tools()
    assert "a.test/r" in (text := ex.read(".git/config"))
    assert text == ex.run("cat .git/config").stdout
    assert "secret" not in text
    assert ex.grep("secret", ".git/config") == []
    with pytest.raises(Denied, match="denied by the rule"):
        ex.write(".git/config", "x")


def test_replaced_files_are_closed_by_the_executors_end(tools):
    def held():
        return len(os.listdir("/proc/self/fd"))

    before = held()
    with tools() as ex:
        for _ in range(100):
            ex.write("f", "text")
    assert held() == before


@pytest.mark.parametrize(
    "path", [".git/refs/heads/x", ".git/index", "new/.git/HEAD", "new/.git/info/exclude", "s/index"]
)
def test_git_folders_are_left_to_commands(tools, workspace, path):
    git(workspace, "init", "-q", "--separate-git-dir", "s", "sub")
    ex = tools()
    with pytest.raises(Denied, match="lies in a git folder"):
        ex.write(path, "x")
    for free in ".git/info/exclude", "sub/index", "new/.gitignore":
        ex.write(free, "x")


def test_branches_that_look_like_a_git_folder_open_no_way_to_a_ref(tools, workspace):
    git(workspace, "branch", "x/HEAD")
    git(workspace, "branch", "x/objects")
    with pytest.raises(Denied, match="lies in a git folder"):
        tools().write(".git/refs/heads/x/info/exclude", "x")


@pytest.mark.needs("namespaces")
def test_a_secret_that_was_just_linked_is_hidden(tools, workspace):
    write(workspace, {"real": "token\n"})
    ex = tools()
    assert ex.grep("token") == ["real:1:token"]
    (workspace / ".env").symlink_to("real")
    assert ex.grep("token") == []
    with pytest.raises(Denied, match="is hidden"):
        ex.read("real")


@pytest.mark.needs("namespaces")
def test_an_edit_that_would_ask_tells_nothing_of_a_hidden_file(tools, workspace):
    write(workspace, {"real": "token\n"})
    ex = tools("default", approve=lambda _: True)
    with pytest.raises(FileToolError, match="not found"):
        ex.edit("real", "guess", "x")
    (workspace / ".env").symlink_to("real")
    for guess in "guess", "token":
        with pytest.raises(Denied, match="is hidden"):
            ex.edit("real", guess, "x")


def test_a_path_that_became_protected_during_the_question_is_refused(tools, workspace):
    def approve(_):
        git(workspace, "config", "core.hooksPath", "own-hooks")
        return True

    with pytest.raises(Denied, match="is protected"):
        tools("default", approve=approve).write("own-hooks/pre-commit", "x")
    assert not (workspace / "own-hooks").exists()
    tools("default", approve=approve).write("other-hooks/pre-commit", "x")
