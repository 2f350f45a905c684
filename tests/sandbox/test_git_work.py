"""Everyday git works around hidden and protected paths, and shows no other settings."""

import os

import pytest

import mantlet
from tests.helpers import git, write
from tests.sandbox.confined import SECRET, eventually, hostile, succeeds, unconfined

SUBMODULE = "git -c protocol.file.allow=always submodule -q add"


def host(workspace, script):
    assert unconfined(workspace, f"set -e; {script}").returncode == 0


def test_a_first_commands_settings_are_carried_back(start, workspace):
    age = lambda: not (workspace / "clock").touch() and (workspace / "clock").stat().st_ctime  # noqa: E731
    made = age()
    assert eventually(lambda: age() > made + 0.05)  # so that nothing else prompts another look
    succeeds(start(approve=lambda _: True).run("git remote add origin https://example.com/r"))
    assert git(workspace, "remote") == "origin\n"


@pytest.mark.needs("namespaces")
def test_many_settings_are_carried_back_and_an_oversized_file_is_not(ex, workspace):
    hostile(ex, "printf '[branch \"b%s\"]\\nrebase=true\\n' {1..2000} >> .git/config")
    assert (workspace / ".git/config").read_text().count("rebase") == 2000
    result = hostile(ex, "printf '[branch \"c%s\"]\\nrebase=true\\n' {1..50000} >> .git/config")
    assert "too large" in result.stderr


def test_sparse_checkout_lasts(either, start, workspace):
    host(workspace, "mkdir x y; touch x/1 y/1; git add -A; git commit -qm 1")
    assert hostile(start(), "git sparse-checkout set x").stderr == ""
    assert git(workspace, "sparse-checkout", "list") == "x\n"
    succeeds(hostile(start(), "git sparse-checkout disable"))
    assert git(workspace, "config", "core.sparsecheckout") == "false\n"


@pytest.mark.parametrize("confined", [True, False])
def test_work_trees_outside_survive_prune_and_gc(start, home, workspace, confined):
    host(workspace, "git worktree add -q ../other; touch -d '1 year ago' .git/worktrees/other/*")
    if confined:
        ex = start()
        assert hostile(ex, "git gc -q").stderr == ""
        succeeds(hostile(ex, "git worktree prune; git gc -q"))
    else:
        host(workspace, "mv ../other ../away; git worktree prune; mv ../away ../other")
    assert (unconfined(home / "other", "git status").returncode == 0) == confined


def test_a_work_tree_from_an_earlier_run_can_be_removed(either, start, workspace):
    succeeds(hostile(start(), "git worktree add -q wt"))
    assert hostile(start(), "git worktree remove wt").stderr == ""
    assert not (workspace / "wt").exists()


def test_config_and_hooks_are_ordinary_names(either, start, home, workspace):
    host(workspace, "git init -q ../lib; git -C ../lib commit -q --allow-empty -m x")
    host(workspace, f"{SUBMODULE} ../lib config; cp -r ../lib lib")
    ex = start()
    script = f"{SUBMODULE} ./lib tools/hooks && git branch config && git worktree add -q hooks"
    succeeds(hostile(ex, script))
    assert git(workspace / "tools/hooks", "log", "--format=%s") == "x\n"
    assert git(workspace / "hooks", "log", "--format=%s") == "start\n"
    forbids = ex._shared.session().guard.targets.forbids
    assert not forbids(f"{workspace}/.git/refs/heads/config")
    assert forbids(f"{workspace}/.git/modules/config/config")


@pytest.mark.needs("namespaces")
def test_masks_follow_the_index(start, workspace):
    commit = "git add -A; git commit -qm x"
    host(workspace, f"mkdir keys; echo 1 | tee keys/old > .env.test; {commit}")
    ex = start(deny=["Read(keys/**)"])
    assert hostile(ex, "cat .env.test").stdout == "1\n"
    host(workspace, f"echo 2 > .env.test; mv keys/old keys/new; {commit}")
    assert hostile(ex, "cat .env.test; ls keys; git status --porcelain").stdout == "2\nnew\n"
    host(workspace, "git rm -q --cached .env.test")
    assert hostile(ex, "cat .env.test").stdout == ""


@pytest.mark.needs("namespaces")
def test_a_filter_that_runs_while_masks_are_filled_is_swept(start, home, workspace):
    host(workspace, "echo 1 > .env.test; git add -A; git commit -qm x")
    ex = start()
    hostile(
        ex,
        "git update-index --cacheinfo 100644,$(echo 2 | git hash-object -w --stdin),.env.test\n"
        "git config filter.f.clean 'touch .envrc ran; cat'; echo '.env.test filter=f' > .gitattributes",
    )
    ex.run("true")
    assert (workspace / "ran").exists()
    assert not (workspace / ".envrc").exists()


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


@pytest.mark.parametrize("files", [{"gitdir": ".git", "commondir": "../.."}, {"config": "[core]\nworktree = .\n"}])  # fmt: skip
def test_a_git_folder_in_the_workspace_opens_nothing_outside(start, home, workspace, files):
    forged = workspace / ".git/worktrees/proj"
    write(forged, {".git": "gitdir: .\n", **files})
    write(workspace, {".git/canary": SECRET})
    assert SECRET not in hostile(start(forged), "cat ../../canary").stdout
    assert SECRET in unconfined(forged, "cat ../../canary").stdout


@pytest.mark.needs("namespaces")
def test_tokens_in_further_config_files_are_hidden(start, workspace):
    host(
        workspace,
        f"git config extensions.worktreeConfig true; git config --worktree http.extraheader {SECRET}\n"
        f"git config include.path a; git config -f .git/a include.path ../b; git config -f b http.extraheader {SECRET}\n"
        f"git config -f b user.name Included; git init -q n; git -C n remote add o https://u:{SECRET}@h.example/r",
    )
    script = "cat .git/config.worktree b n/.git/config; git config user.name"
    shown = hostile(start(), script).stdout
    assert SECRET not in shown
    assert shown.endswith("Included\n")
    assert unconfined(workspace, script).stdout.count(SECRET) == 3


@pytest.mark.parametrize("how", ["pointer", ("include.path", "../../project/.git/config"), ("core.excludesfile", ".git/config")])  # fmt: skip
@pytest.mark.needs("namespaces")
def test_a_repository_cannot_have_other_settings_shown(start, home, workspace, how):
    git(workspace, "config", "alias.private", SECRET)
    folder = home / "hostile"
    if how == "pointer":
        write(folder, {".git": f"gitdir: {workspace}/.git\n"})
    else:
        git(home, "init", "-q", "hostile")
        git(folder, "config", "http.extraheader", SECRET)
        git(folder, "config", *how)
    script = "git config alias.private; cat ~/.gitconfig $(git config core.excludesfile)"
    assert SECRET not in hostile(start(folder), script).stdout
    assert SECRET in unconfined(folder, script).stdout


@pytest.mark.needs("namespaces")
def test_a_rule_holds_behind_a_symlinked_folder(start, workspace):
    write(workspace, {"real/a.key": SECRET, "real/a.txt": "plain"})
    (workspace / "config").symlink_to("real")
    ex = start(deny=["Read(config/*.key)"])
    hostile(ex, "rm config; mv real moved")
    write(workspace, {"real/b.key": SECRET})
    assert hostile(ex, "cat config/*").stdout == "plain"
    assert unconfined(workspace, "cat config/*").stdout.count(SECRET) == 2


def test_a_secret_linked_to_a_device_leaves_it_alone(start, workspace):
    (workspace / ".env").symlink_to("/dev/null")
    succeeds(hostile(start(), "echo x > /dev/null && test -c /dev/null"))


@pytest.mark.parametrize("warm", [False, True])
def test_a_toolchains_token_file_is_hidden_again_when_replaced(start, home, monkeypatch, warm):
    write(home, {"tool/bin/x": "", "tool/pyvenv.cfg": "shown", "tool/pip.conf": "", "new": SECRET})
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{home}/tool/bin")
    ex = start()
    ex.run("true")
    assert not warm or eventually(lambda: ex._shared.session().guard.lookout.survey.inotify)
    os.replace(home / "new", home / "tool/pip.conf")
    assert hostile(ex, f"cat {home}/tool/p*").stdout == "shown"


def test_file_tools_cannot_assemble_a_repository(ex):
    for name in ("b/config", "b/HEAD", "b/refs/x"):
        ex.write(name, "x")
    with pytest.raises(mantlet.Denied, match="protected"):
        ex.write("b/objects/x", "")


@pytest.mark.needs("namespaces")
def test_a_draft_can_add_a_virtual_environment_named_env(start, workspace):
    ex = start(draft=True)
    succeeds(ex.run("/usr/bin/python3 -m venv --without-pip .env"))
    ex.draft.apply(ex.policy)
    assert (workspace / ".env/pyvenv.cfg").exists()
