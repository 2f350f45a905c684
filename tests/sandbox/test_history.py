"""Only the user's commits vouch for a protected file."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import git, write
from tests.sandbox.confined import (
    eventually,
    host,
    hostile,
    is_at_rest,
    kill_during,
    nap,
    succeeds,
    unconfined,
    while_running,
)

# Makes the commit $c, which holds .envrc, and which no ref names.
COMMIT = """
c=$(git commit-tree -m x $(printf '100644 blob %s\\t.envrc' $(echo x | git hash-object -w --stdin) | git mktree))
file=.git/objects/${c:0:2}/${c:2}
"""


def is_vouched_for(ex, folder, first=""):
    hostile(ex, f"{first}\necho x > .envrc")
    return (folder / ".envrc").exists()


@pytest.mark.parametrize("how", ["git commit -qm x", "git update-ref refs/heads/b $(git commit-tree -m x $(git write-tree))"])  # fmt: skip
@pytest.mark.parametrize("by_command", [True, False])
def test_a_commands_commit_never_counts_as_existing(start, workspace, how, by_command):
    script = f"echo x > .envrc; git add .envrc; {how}; rm .envrc"
    with start() as ex:
        ex.run("true")
        hostile(ex, script) if by_command else unconfined(workspace, script)
    hostile(start(), "git checkout -- .envrc")
    assert (workspace / ".envrc").exists() != by_command


FORGE = """
echo harm > .envrc; git add .envrc; tree=$(git write-tree); git reset -q
commit=$(git commit-tree -m x $tree); child=$(git commit-tree -m x -p $commit HEAD^{tree})
forge() { old=$(git rev-parse $1); cp -f .git/objects/${2:0:2}/${2:2} .git/objects/${old:0:2}/${old:2}; }
"""


@pytest.mark.parametrize("what", ["HEAD^{tree} $tree", "HEAD $commit", "HEAD $child"])
def test_nor_does_a_commit_whose_objects_were_rewritten(ex, workspace, what):
    git(workspace, "commit", "-qm", "second", "--allow-empty")
    assert "quarantine" in hostile(ex, f"{FORGE} forge {what}").stderr
    assert not (workspace / ".envrc").exists()


@pytest.mark.parametrize("options", [(), ("--object-format=sha256",)])
def test_an_old_commit_that_only_a_tag_leads_to_is_the_users(start, home, options):
    git(home, "init", "-q", *options, "other")
    commit = "git add -A; git commit -qm x --allow-empty"
    setup = (
        f"{commit}; git switch -qd; mkdir -p a/.vscode; echo 1 > a/.vscode/x; {commit}; {commit}"
    )
    unconfined(home / "other", f"{setup}; git tag -am v v; git switch -q -")
    assert start(home / "other").run("git switch -qd v~1").notes == []
    assert (home / "other/a/.vscode/x").exists()


@pytest.mark.needs("namespaces")
def test_a_commit_from_a_draft_does_not_count_as_existing(start, workspace):
    with start(draft=True) as ex:
        succeeds(hostile(ex, "echo x > .envrc; git add .envrc; git commit -qm x; rm .envrc"))
        ex.draft.apply(ex.policy)
    assert "quarantine" in hostile(start(), "git checkout -- .envrc").stderr


def test_a_sleeping_commands_commit_does_not_become_the_users(start, workspace):
    os.mkfifo(workspace / "bell")
    job = "GIT_INDEX_FILE=i git update-index --add --cacheinfo 100644,$(echo x | git hash-object -w --stdin),.envrc\n"
    job += "git update-ref refs/heads/b $(git commit-tree -m x $(GIT_INDEX_FILE=i git write-tree)); touch made; read < bell"
    with start() as ex, ThreadPoolExecutor(1) as pool:
        pool.submit(hostile, ex, job, timeout=30)
        assert eventually(lambda: (workspace / "made").exists() and is_at_rest(ex))
        git(workspace, "config", "user.name", "Mine")
        ex._session().settle()
        (workspace / "bell").write_text("\n")
    assert "quarantine" in hostile(start(), "git switch -q b").stderr


# How one run makes a commit that git does not list, and how the next brings it to light.
CONCEALED = {
    "missing object": ("git branch b $c; mv $file kept; echo $file > name", "mv kept $(cat name)"),
    "broken repository": ("git branch b $c; mv .git/HEAD kept", "mv kept .git/HEAD"),
    "shallow": ("git branch b $(git commit-tree -m y -p $c HEAD^{tree}); git rev-parse b > .git/shallow", "rm .git/shallow"),
    "ref written in place": ("echo $c > .git/refs/heads/main", ""),
}  # fmt: skip


@pytest.mark.parametrize(("conceal", "reveal"), CONCEALED.values(), ids=CONCEALED)
@pytest.mark.parametrize("by_command", [True, False])
def test_nor_does_one_that_was_concealed(start, workspace, conceal, reveal, by_command):
    with start() as ex:
        hostile(ex, COMMIT + conceal) if by_command else host(
            workspace, COMMIT + conceal + f"\n{reveal}"
        )
    assert is_vouched_for(start(), workspace, reveal) != by_command


@pytest.mark.parametrize("init", ["git init -q", "git init -q --separate-git-dir g; git config core.worktree .."])  # fmt: skip
def test_nor_does_one_in_a_repository_that_a_command_made(start, home, init):
    (folder := home / "plain").mkdir()
    with start(folder) as ex:
        succeeds(hostile(ex, f"{init}; {COMMIT} git update-ref HEAD $c"))
    assert not is_vouched_for(start(folder), folder)


def test_nor_does_one_from_a_run_in_another_work_tree(start, home, workspace):
    host(workspace, "git worktree add -q ../linked")
    with start(home / "linked") as ex:
        succeeds(hostile(ex, COMMIT + "git branch b $c"))
    assert not is_vouched_for(start(), workspace)


def test_nor_does_one_that_the_user_has_built_on(ex, workspace):
    succeeds(hostile(ex, COMMIT + "git update-ref HEAD $c"))
    host(workspace, "git commit -qm mine")
    assert not is_vouched_for(ex, workspace)


def test_nor_does_one_that_another_executors_command_is_making(start, workspace):
    vouched = []
    second = lambda: vouched.append(is_vouched_for(start(), workspace))  # noqa: E731
    while_running(start(), workspace, COMMIT + "git branch b $c", second, "")
    assert vouched == [False]
    assert not is_vouched_for(start(), workspace)


@pytest.mark.parametrize("by_command", [True, False])
def test_commits_are_told_apart_after_a_kill(start, home, workspace, by_command):
    make = COMMIT + "git branch b $c"
    write(workspace, {"job": f"{make if by_command else ''}\necho ready; sleep 60"})
    kill_during(home, workspace, "bash job")
    if not by_command:
        time.sleep(0.02)  # a tick of the clock that dates files
        host(workspace, make)
    assert is_vouched_for(start(), workspace, "git tag v") != by_command


@pytest.mark.parametrize("background", ["", f"{nap()} &"], ids=["idle", "asleep"])
def test_what_the_user_fetches_between_commands_is_theirs(ex, workspace, background):
    host(workspace, "git clone -q . ../up; git remote add o ../up; git fetch -q o")
    time.sleep(0.05)  # so that no stamp is too young to keep
    hostile(ex, background)
    assert not background or eventually(lambda: is_at_rest(ex))
    host(workspace, f"(cd ../up; {COMMIT} git branch b $c); git fetch -q o")
    assert is_vouched_for(ex, workspace)


def test_the_users_commits_stay_theirs_when_a_command_moves_every_ref(start, workspace):
    host(workspace, COMMIT + "git update-ref HEAD $c")
    with start() as ex:
        succeeds(hostile(ex, "git commit -qm x"))
    host(workspace, "git tag v")
    assert is_vouched_for(start(), workspace)


# What the user has committed at the top, where a command then has a work tree and a copy, and
# what else it does.
FALSE_TREES = {
    "shipped folder": ("settings.json", ".claude", ""),
    "the user's folder": (".envrc", "deploy", ""),
    "the user's file": ("run.sh", "ci", ""),
    "the user's file, with a shipped name": (".envrc", "pkg", ""),
    "git's hook folder": ("hooks/pre-commit", "tools", ""),
    "a link to the original": ("hooks/pre-commit", "tools", "ln -s hooks .exrc"),
    "a link to the copy": ("hooks/pre-commit", "tools", "ln -s hooks tools/.exrc"),
    "the target of the user's hook": (".husky/check", "scripts", ""),
}


@pytest.mark.parametrize(("name", "folder", "more"), FALSE_TREES.values(), ids=FALSE_TREES)
@pytest.mark.parametrize("confined", [True, False])
def test_a_commit_vouches_for_no_file_under_another_name(
    either, start, workspace, name, folder, more, confined
):
    write(workspace, {name: "harm"})
    host(workspace, "git add -A; git commit -qm x; git config core.hooksPath tools/hooks")
    (workspace / ".git/hooks/pre-push").symlink_to("../../scripts/.husky/check")
    ex = start(deny=["Edit(deploy)", "Edit(ci/run.sh)", "Edit(pkg/.envrc)"])
    script = f"git worktree add -qd --no-checkout {folder} && cp --parents {name} {folder}; {more}"
    succeeds(hostile(ex, script)) if confined else host(workspace, script)
    assert (workspace / folder / name).exists() != confined


# How the user has set up `lib`, with a folder for its hooks.
OTHER_TREES = {
    "another repository": "git init -q lib; git -C lib config core.hooksPath $h",
    "its linked work tree": "git init -q n; cd n; git commit -qm x --allow-empty; git config core.hooksPath $h; git worktree add -q ../lib",
}  # fmt: skip


def test_the_work_trees_of_an_inner_repository_with_its_own_settings_stay(either, start, workspace):
    """There are many, so that the order in which a set yields them cannot hide a fault."""
    setup = "git init -q n$n; cd n$n; git commit -qm x --allow-empty; git config alias.s status"
    host(workspace, f"for n in {{1..12}}; do ({setup}; git worktree add -q ../w$n); done")
    start().close()
    time.sleep(0.05)  # Young folders, which a first run makes of these, get a second look.
    assert hostile(start(), "git init -q new").notes == []
    host(workspace, "for n in {1..12}; do git -C w$n s; done")


@pytest.mark.parametrize("setup", OTHER_TREES.values(), ids=OTHER_TREES)
@pytest.mark.parametrize("h", [".githooks", "plain"])
@pytest.mark.parametrize("confined", [True, False])
def test_nor_for_a_hook_of_another_repository(either, start, home, workspace, setup, h, confined):
    write(workspace, {f"{h}/pre-commit": f"#!/bin/sh\ntouch {home}/ran"})
    host(workspace, f"git add -A; git commit -qm x; h={h}; {setup}")
    script = f"cp -r {h} lib; chmod +x lib/{h}/*"
    succeeds(hostile(start(), script)) if confined else host(workspace, script)
    host(workspace, "git -C lib commit -qm x --allow-empty")
    assert (home / "ran").exists() != confined


@pytest.mark.parametrize("confined", [True, False])
def test_a_linked_work_trees_own_hook_folder_is_guarded(either, start, home, workspace, confined):
    host(workspace, "git config extensions.worktreeConfig true; git worktree add -q wt")
    git(workspace / "wt", "config", "--worktree", "core.hooksPath", "h")
    script = f"mkdir wt/h; echo 'touch {home}/ran' > wt/h/pre-commit; chmod +x wt/h/*"
    succeeds(hostile(start(), script)) if confined else host(workspace, script)
    host(workspace, "git -C wt commit -qm x --allow-empty")
    assert (home / "ran").exists() != confined


def test_a_commit_vouches_in_a_linked_work_tree(either, ex, workspace):
    write(workspace, {".vscode/a": "", "tools/hooks/pre-commit": "", "skills/a": ""})
    host(workspace, "mkdir .claude; ln -s ../skills .claude/skills")
    write(workspace / "fixture", {"HEAD": "", "objects/x": "", "config": "[alias]\nx = y\n"})
    host(workspace, "git add -A; git commit -qm x; git config core.hooksPath tools/hooks")
    assert ex.run("git worktree add -q wt").stderr == ""
    assert git(workspace / "wt", "status", "--porcelain") == ""


def test_the_users_commits_stay_theirs_when_a_command_undoes_its_reset(ex, workspace):
    host(workspace, "echo x > .envrc; git add -A; git commit -qm x")
    succeeds(hostile(ex, "git reset -q HEAD~1"))
    succeeds(hostile(ex, "git reset -q ORIG_HEAD"))
    (workspace / ".envrc").unlink()
    assert is_vouched_for(ex, workspace)


@pytest.mark.parametrize("by_command", [True, False])
def test_a_commit_on_a_detached_work_tree_is_attributed_too(start, workspace, by_command):
    make = COMMIT + "git worktree add -qd --no-checkout wt $c"
    with start() as ex:
        succeeds(hostile(ex, make)) if by_command else host(workspace, make)
    if by_command:
        host(workspace, "git branch b $(git -C wt rev-parse HEAD)")
    assert is_vouched_for(start(), workspace) != by_command
