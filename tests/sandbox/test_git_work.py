"""Everyday git works around hidden and protected paths, and shows no other settings."""

import os

import pytest

import mantlet
from tests.helpers import git, write
from tests.sandbox.confined import SECRET, eventually, host, hostile, succeeds, unconfined

SUBMODULE = "git -c protocol.file.allow=always submodule -q add"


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
