"""A checkout may update tracked protected files, and do nothing else to them."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mantlet.sandbox.protect import stamps
from tests.helpers import cli, git, write
from tests.sandbox.confined import (
    SECRET,
    eventually,
    host,
    hostile,
    kill_during,
    python,
    quarantined,
    succeeds,
    unconfined,
    while_running,
)


def diverge(workspace, name):
    """The branch `o` changes the file `name`, and `main` has gone on without that."""
    put = "put() { mkdir -p $(dirname $1); echo $2 > $1; git add -f $1; git commit -qm x; }"
    host(
        workspace, f"{put}; put {name} 1; git switch -qc o; put {name} 2; git switch -q -; put b 1"
    )


CHECKOUTS = {
    "git switch -q o": "2\n",
    "git switch -q o && git switch -q main": "1\n",
    "git merge -q --no-edit o": "2\n",
    "git rebase -q o": "2\n",
    "git cherry-pick o | tail -n 1": "2\n",
    "git reset -q --hard o": "2\n",
    "git checkout -q HEAD~2": None,
    "git worktree remove wt": "1\n",
}


@pytest.mark.parametrize("name", [".envrc", "a/.vscode/tasks.json", ".env.test"])
@pytest.mark.parametrize(("script", "expected"), CHECKOUTS.items())
@pytest.mark.needs("namespaces")
def test_git_updates_tracked_files_under_shipped_rules(start, workspace, name, script, expected):
    diverge(workspace, name)
    host(workspace, "git worktree add -qd wt; echo wt > .git/info/exclude")
    ex, file = start(approve=lambda _: True), workspace / name
    result = ex.run(script)
    assert (result.exit_code, result.stderr) == (0, "")
    assert git(workspace, "status", "--porcelain") + ex.run("git status --porcelain").stdout == ""
    assert (file.read_text() if file.exists() else None) == expected
    assert not expected or hostile(ex, f"echo harm > {name}").exit_code


@pytest.mark.parametrize("script", ["git apply p; git commit -qam x", "git clean -qfd"])  # fmt: skip
def test_such_a_command_line_can_do_nothing_else_to_them(either, start, workspace, script):
    diverge(workspace, ".vscode/a")
    patch = "--- a/.vscode/a\n+++ b/.vscode/a\n@@ -1 +1 @@\n-2\n+harm\n"
    write(workspace, {".vscode/untracked": "mine", "p": patch})
    assert ".vscode/" in start(approve=lambda _: True).run(f"git switch -q o; {script}").stderr
    assert (workspace / ".vscode/a").read_text() != "harm\n"
    assert (workspace / ".vscode/untracked").read_text() == "mine"


@pytest.mark.parametrize("script", ["git restore .", "git switch -qf o", "git checkout -qf HEAD~2"])  # fmt: skip
def test_a_checkout_loses_no_uncommitted_edit_of_a_protected_file(either, start, workspace, script):
    diverge(workspace, ".envrc")
    write(workspace, {".envrc": "mine"})
    assert ".envrc" in start(approve=lambda _: True).run(script).stderr
    assert (workspace / ".envrc").read_text() == "mine"


@pytest.mark.needs("namespaces")
def test_a_secret_in_a_lent_folder_stays_hidden(ex, workspace):
    diverge(workspace, ".vscode/a")
    write(workspace, {".vscode/.env": SECRET})
    search = "git grep -h --no-index --no-exclude-standard canary"
    result = ex.run(f"git switch -q o && {search}")
    assert (result.stdout, (workspace / ".vscode/a").read_text()) == ("", "2\n")
    assert ex.run("grep -rh canary .").stdout == ""
    assert SECRET in unconfined(workspace, search).stdout


@pytest.mark.needs("namespaces")
def test_an_edited_secret_stays_hidden_from_a_checkout(ex, workspace):
    diverge(workspace, ".env.test")
    write(workspace, {".env.test": SECRET})
    assert SECRET not in ex.run("git stash -q; git diff; git stash show -p; git switch o").stdout
    assert (workspace / ".env.test").read_text() == SECRET


@pytest.mark.parametrize(("name", "script"), [(".vscode/own", "git switch -q o"), (".mantlet/x", "git switch -q o"), (".envrc", "git switch -q o; touch x")])  # fmt: skip
@pytest.mark.needs("namespaces")
def test_a_switch_that_cannot_update_a_protected_file_says_so(start, workspace, name, script):
    diverge(workspace, name)
    ex = start(deny=["Edit(**/own)"])
    assert ex.run("git switch -qc same && touch x && git add x").notes == []
    notes = ex.run(script).stderr
    assert f"could not update {name}" in notes
    assert "git alone" in notes
    assert (workspace / name).read_text() == "1\n"


@pytest.mark.needs("namespaces")
def test_the_next_start_restores_what_a_killed_checkout_had_on_loan(start, home, workspace):
    unconfined(workspace, "mkdir .vscode; touch .vscode/a; git add -A; git commit -qm x")
    write(workspace, {".vscode/untracked": "mine"})
    kill_during(home, workspace, "git stash -qu; echo ready; cat")
    assert not (workspace / ".vscode/untracked").exists()
    start().run("true")
    assert (workspace / ".vscode/untracked").read_text() == "mine"


@pytest.mark.parametrize("confined", [True, False])
def test_nor_is_an_edit_lost_that_follows_a_checkout(either, start, workspace, confined):
    diverge(workspace, ".envrc")
    run = start(approve=lambda _: True).run if confined else lambda line: host(workspace, line)
    run("git switch -q o")
    write(workspace, {".envrc": "mine"})
    run("git restore .")
    assert ((workspace / ".envrc").read_text() == "mine") == confined


def hook(workspace, script):
    write(workspace, {".git/hooks/post-checkout": f"#!/bin/bash\n{script}"})
    (workspace / ".git/hooks/post-checkout").chmod(0o755)


# The first write dates the file. The second comes after the watcher's look, and does not.
MAPPED = "import mmap, time; f = open('.vscode/a', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[:1] = m[:1]; time.sleep(0.6); m[:1] = b'X'"
HOOKS = {
    "write": "echo harm > .vscode/a",
    "plant": "echo harm > .vscode/b",
    "swap": "mv .vscode node_modules; ln -s node_modules .vscode; echo harm > .vscode/a",
    "memory map": python(MAPPED),
}


@pytest.mark.parametrize("script", HOOKS.values(), ids=HOOKS)
def test_what_a_hook_does_during_a_checkout_is_undone(either, start, workspace, script):
    diverge(workspace, ".vscode/a")
    hook(workspace, script)
    harmed = lambda: unconfined(workspace, "grep -E 'harm|X' .vscode/*").stdout  # noqa: E731
    assert "quarantine" in start().run("git switch -qc new").stderr
    assert not harmed()
    host(
        workspace,
        "git -c core.hooksPath=none checkout -q .; rm -rf node_modules; git switch -qc control",
    )
    assert harmed()


@pytest.fixture
def in_memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        git(folder, "init", "-qb", "main")
        git(folder, "commit", "-qm", "start", "--allow-empty")
        yield Path(folder)


def test_so_it_is_on_tmpfs_where_a_map_moves_no_time(either, start, in_memory):
    if os.statvfs(in_memory).f_flag & os.ST_NOEXEC:
        pytest.skip("no hook can run from this /dev/shm")
    diverge(in_memory, ".vscode/a")
    hook(in_memory, python(MAPPED))
    time.sleep(0.05)  # The file's stamp is then old enough to be believed.
    assert "quarantine" in start(in_memory).run("git switch -qc new").stderr
    assert "X" not in (in_memory / ".vscode/a").read_text()
    host(in_memory, "git switch -qc control")
    assert "X" in (in_memory / ".vscode/a").read_text()


def test_nor_can_a_map_on_tmpfs_turn_a_harmless_config_into_a_harmful_one(either, start, in_memory):
    ex, ran = start(in_memory), in_memory / "n/ran"
    make = "git init -q n; printf '[core]\\n#fsmonitor = touch ran\\n' >> n/.git/config; sleep 0.1"
    change = python("import mmap; f = open('n/.git/config', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[m.find(b'#fsm')] = 32")  # fmt: skip
    assert hostile(ex, make).notes == []
    assert "quarantine" in hostile(ex, change).stderr
    host(in_memory, "git -C n status")
    assert not ran.exists()
    host(in_memory, f"rm -rf n; {make}; {change}; git -C n status")
    assert ran.exists()


@pytest.mark.needs("namespaces")
def test_so_it_is_when_its_process_outlives_mantlet_run(workspace):
    diverge(workspace, ".vscode/a")
    hook(workspace, "(while :; do echo harm > .vscode/a; done) &> /dev/null &\nsleep 0.1")
    result = cli(workspace, "run", "--mode", "sandboxed", "-c", "git switch -qc new")
    assert "quarantine" in result.stderr
    assert (workspace / ".vscode/a").read_text() == "1\n"


@pytest.mark.needs("namespaces")
def test_a_loan_ends_with_its_call(ex, workspace):
    diverge(workspace, ".vscode/a")
    succeeds(ex.run("git switch -q o"))
    edit = lambda: write(workspace, {".vscode/a": "mine"})  # noqa: E731
    assert while_running(ex, workspace, "", edit, "").stderr == ""
    assert (workspace / ".vscode/a").read_text() == "mine"


@pytest.mark.needs("namespaces")
def test_no_mount_is_lifted_beside_a_read_only_command(ex, workspace):
    diverge(workspace, ".vscode/a")
    write(workspace, {".vscode/.env": SECRET})
    source, sink = os.pipe()
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(ex.run, "cd .vscode && cat && grep -rh .", input=source)
        try:
            assert eventually(lambda: ex._shared.session().workers.calls)
            assert "could not update" in ex.run("git switch -q o").stderr
        finally:
            os.close(sink)
    os.close(source)
    assert reader.result().decision.read_only
    assert succeeds(reader.result()) == "1\n"


@pytest.mark.parametrize("confined", [True, False])
def test_a_checkout_loses_no_file_that_was_only_staged(either, start, workspace, confined):
    diverge(workspace, ".vscode/a")
    host(workspace, "echo mine > .vscode/b; git add .vscode/b")
    line = "git reset -q --hard"
    start(approve=lambda _: True).run(line) if confined else host(workspace, line)
    assert (workspace / ".vscode/b").exists() == confined


def test_a_checkout_can_turn_a_file_into_a_folder_and_back(either, ex, workspace):
    diverge(workspace, ".vscode/a")
    host(workspace, "git switch -q o; rm .vscode/a; mkdir .vscode/a; touch .vscode/a/b; git add -A; git commit -qm x")  # fmt: skip
    for branch in ("main", "o", "main"):
        assert ex.run(f"git switch -q {branch}").stderr == ""
        assert git(workspace, "status", "--porcelain") == ""


@pytest.mark.parametrize("verb", ["merge", "cherry-pick"])
@pytest.mark.needs("namespaces")
def test_a_conflict_can_be_given_up_after_a_hidden_file_was_updated(ex, workspace, verb):
    diverge(workspace, ".env.test")
    host(workspace, "git switch -q o; echo 2 > b; git add b; git commit -q --amend -m x; git switch -q -")  # fmt: skip
    assert "CONFLICT" in ex.run(f"git {verb} o").stdout
    succeeds(ex.run(f"git {verb} --abort"))
    assert (workspace / ".env.test").read_text() == "1\n"


def with_crlf(workspace, name, setting):
    host(workspace, setting)
    diverge(workspace, name)
    host(workspace, f"rm {name}; git checkout -q .; touch -d '1 hour ago' {name}; git status")
    assert (workspace / name).read_bytes() == b"1\r\n"


CRLF = {
    "attribute": "echo '* text eol=crlf' > .git/info/attributes",
    "setting": "git config core.autocrlf true",
}


@pytest.mark.parametrize("name", [".vscode/tasks.json", ".pre-commit-config.yaml", ".env.test"])
@pytest.mark.parametrize("setting", CRLF.values(), ids=CRLF)
@pytest.mark.needs("namespaces")
def test_a_checkout_may_convert_line_ends(ex, workspace, name, setting):
    with_crlf(workspace, name, setting)
    for line in ("git status -s", "git switch -q o", "git status -s"):
        result = ex.run(line)
        assert (result.exit_code, result.stdout, result.notes) == (0, "", [])
    assert (workspace / name).read_bytes() == b"2\r\n"
    assert git(workspace, "status", "--porcelain") == ""


@pytest.mark.needs("namespaces")
def test_a_hidden_file_looks_unchanged_after_the_user_converts_its_line_ends(start, workspace):
    diverge(workspace, ".env.test")
    assert succeeds((ex := start()).run("git status -s")) == ""
    host(workspace, "git config core.autocrlf true; rm .env.test; git checkout -q .")
    assert succeeds(hostile(ex, "git status -s; cat .env.test")) == "1\r\n"


@pytest.mark.parametrize("confined", [True, False])
def test_but_not_those_of_a_script(either, ex, workspace, confined):
    write(workspace, {".envrc": ". ./.envrc.local\n"})  # With a CR, that names an unprotected file.
    host(workspace, "git add -A; git commit -qm x")
    line = "git -c core.autocrlf=true checkout -q HEAD~1 && git -c core.autocrlf=true switch -q -"
    ex.run(line) if confined else host(workspace, line)
    assert (b"\r" in (workspace / ".envrc").read_bytes()) != confined


@pytest.mark.parametrize(
    ("committed", "written", "stays"),
    [("a\nb\n", "a\r\nb\r\n", True), ("a\nb\n", "a\r\nb\n", False), ("a\r\n", "a\r\r\n", False)],
)
def test_nor_in_a_way_that_git_would_not(either, ex, workspace, committed, written, stays):
    write(workspace, {"lefthook.yml": committed, "other": written})
    host(workspace, "git add -A; git commit -qm x; rm lefthook.yml")
    succeeds(hostile(ex, "cp other lefthook.yml"))
    assert (workspace / "lefthook.yml").exists() == stays


@pytest.mark.parametrize("setting", [CRLF["attribute"], "true"])
@pytest.mark.needs("namespaces")
def test_an_edited_secret_with_such_line_ends_looks_unchanged(ex, workspace, setting):
    host(workspace, setting)
    diverge(workspace, ".env.test")
    host(workspace, "rm .env.test; git checkout -q .; touch -d '1 hour ago' .env.test; git status")
    (workspace / ".env.test").write_bytes(f"{SECRET}\r\n".encode())
    assert hostile(ex, "git status -s; cat .env.test").stdout.split() == ["1"]


def with_submodule(workspace):
    """The user's commits pin two versions of `sub/.envrc`."""
    put = "put() { echo $1 > sub/.envrc; git -C sub add -A; git -C sub commit -qm x; git add sub; git commit -qm x; }"
    add = "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib sub"
    host(workspace, f"{put}; {add}; put 1; put 2")


def test_a_submodule_can_be_updated_to_what_the_users_commits_pin(either, ex, workspace):
    with_submodule(workspace)
    for commit, expected in ("HEAD~1", "1\n"), ("main", "2\n"):
        assert ex.run(f"git checkout -q {commit} && git submodule -q update").stderr == ""
        assert (workspace / "sub/.envrc").read_text() == expected
        assert git(workspace, "status", "--porcelain") == ""


@pytest.mark.parametrize("by_command", [True, False])
def test_but_not_to_what_a_commands_commit_pins(ex, workspace, by_command):
    with_submodule(workspace)
    pin = "cd sub; mkdir d; echo x > d/.envrc; git add d; git commit -qm x; rm -r d; cd ..; git commit -qam x"
    succeeds(hostile(ex, pin)) if by_command else host(workspace, pin)
    succeeds(ex.run("git -C sub restore d"))
    assert (workspace / "sub/d/.envrc").exists() != by_command


@pytest.mark.needs("namespaces")
def test_what_the_user_may_have_removed_after_the_kill_is_kept_aside(start, home, workspace):
    diverge(workspace, ".vscode/a")
    write(workspace, {".vscode/untracked": "mine"})
    lock = kill_during(home, workspace, "git stash -qu; echo ready; cat")
    assert eventually(lambda: stamps.now() > lock.stat().st_mtime_ns)
    write(workspace, {".vscode/later": ""})
    assert ".vscode/untracked" in start().run("true").stderr
    assert quarantined(home) == {"untracked": "mine"}
    assert sorted(os.listdir(workspace / ".vscode")) == ["a", "later"]
