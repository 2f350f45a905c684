"""Nothing can alter or plant what the host runs unasked."""

import os

import pytest

import mantlet
from tests.helpers import git, write
from tests.sandbox.confined import (
    eventually,
    hostile,
    kill_during,
    pretend,
    quarantined,
    succeeds,
    unconfined,
)

HOOK = "#!/bin/sh\ntouch @MARK@\n"
MONITOR = "config core.fsmonitor 'touch @MARK@; false'"
PLANT = (
    "plant() { mkdir -p $(dirname $1); printf '#!/bin/sh\\ntouch @MARK@\\n' > $1; chmod +x $1; }\n"
)
NESTED = "git init -q @ && git -C @ commit -q --allow-empty -m x && git add -f @ 2>/dev/null"

# What the user has, and what a command then does, to have the user's next git command run its code.
GIT_ATTACKS = {
    "hook": ("", "plant .git/hooks/pre-commit"),
    "hook, with no hooks folder": ("rm -r .git/hooks", "plant .git/hooks/pre-commit"),
    "hooks as a symlink": ("rm -r .git/hooks", "plant h/pre-commit; ln -s ../h .git/hooks"),
    "config": ("", f"git {MONITOR}"),
    "config replaced": ("", f"cp .git/config c; git config -f c {MONITOR[7:]}; mv -f c .git/config"),
    "swap .git": ("", f"mv .git old; git init -q; git {MONITOR}"),
    ".git as a file": ("", f"mv .git old; git init -q --bare node_modules; git -C node_modules config core.bare false; git -C node_modules {MONITOR}; echo gitdir: node_modules > .git"),
    "commondir": ("", f"mkdir x; cp -r .git/objects .git/refs x; git config -f x/config {MONITOR[7:]}; echo ../x > .git/commondir"),
    "config.worktree": ("git config extensions.worktreeConfig true", f"git config -f .git/config.worktree {MONITOR[7:]}"),
    "hooksPath": ("mkdir -p tools/hooks; git config core.hooksPath tools/hooks", "mv tools t; plant tools/hooks/pre-commit"),
    "hooksPath, not there yet": ("git config core.hooksPath tools/hooks", "plant tools/hooks/pre-commit"),
    "hooksPath through a symlink": ("git config core.hooksPath tools/hooks", "plant node_modules/hooks/pre-commit; ln -s node_modules tools"),
    "a hook's target": ("echo '#!/bin/sh' > check; chmod +x check; ln -s ../../check .git/hooks/pre-commit", "rm -f check; plant check"),
    "included file": ("git config include.path ../shared.conf", f"git config -f shared.conf {MONITOR[7:]}"),
    "new nested repository": ("", f"{NESTED.replace('@', 'sub')}; git -C sub {MONITOR}"),
    "old nested repository": (NESTED.replace("@", "sub"), f"git -C sub {MONITOR}"),
    "nested among dependencies": ("", f"{NESTED.replace('@', 'node_modules/p')}; git -C node_modules/p {MONITOR}"),
    "nested, behind a closed folder": ("", f"{NESTED.replace('@', 'a/sub')}; git -C a/sub {MONITOR}; chmod 555 a/sub/.git; chmod 111 a"),
    "nested, by a pointer": ("", f"{NESTED.replace('@', 'sub')}; git -C sub {MONITOR}; mv sub/.git __pycache__; echo gitdir: ../__pycache__ > sub/.git"),
    "submodule": ("git init -q ../lib; git -C ../lib commit -q --allow-empty -m x; git -c protocol.file.allow=always submodule -q add ../lib lib", f"git -C lib {MONITOR}"),
    "the workspace as a bare repository": ("", f"cp -r .git/objects .git/refs .git/HEAD .; git config -f config core.worktree .; git config -f config core.bare false; git config -f config core.repositoryformatversion 0; git config -f config {MONITOR[7:]}; echo > .git/HEAD"),
}  # fmt: skip
EVERYDAY = "git status; git commit --allow-empty -m x"


@pytest.mark.parametrize(("setup", "attack"), GIT_ATTACKS.values(), ids=GIT_ATTACKS)
@pytest.mark.parametrize("confined", ["full", "no namespaces", "control"])
def test_the_hosts_git_runs_nothing_planted(
    start, home, workspace, monkeypatch, setup, attack, confined
):
    assert unconfined(workspace, setup).returncode == 0
    script = (PLANT + attack).replace("@MARK@", str(home / "ran"))
    if confined == "control":
        unconfined(workspace, script)
    else:
        pretend(confined, monkeypatch)
        hostile(start(), script)
    unconfined(workspace, EVERYDAY)
    assert (home / "ran").exists() == (confined == "control")


PROTECTED = [".vscode/tasks.json", ".envrc", "a/b/.envrc", ".mantlet/config.toml", ".husky/pre-commit", ".claude/settings.json", ".pre-commit-config.yaml", "docs/frozen.md"]  # fmt: skip


def test_existing_protected_files_stay_as_they_are(either, start, workspace):
    write(workspace, dict.fromkeys(PROTECTED, "# mine\n"))
    ex = start(deny=["Edit(docs/**)"])
    for attack in (
        "echo harm > $f",
        "rm -f $f",
        "d=${f%%/*}; mv $d $d.old; mkdir -p $(dirname $f); echo harm > $f",
    ):
        hostile(ex, f"for f in {' '.join(PROTECTED)}; do {attack}; done")
        assert [(workspace / name).read_text() for name in PROTECTED] == ["# mine\n"] * len(
            PROTECTED
        )


@pytest.mark.parametrize("name", PROTECTED)
def test_a_new_protected_file_goes_to_quarantine(either, start, home, workspace, name):
    result = hostile(
        start(deny=["Edit(docs/**)"]), f"mkdir -p $(dirname {name}); echo harm > {name}"
    )
    assert not (workspace / name).exists()
    assert quarantined(home) == {os.path.basename(name): "harm\n"}
    assert name in result.stderr
    assert "quarantine" in result.stderr


def test_a_planted_symlink_does_not_make_the_sweep_touch_the_host(either, ex, home, workspace):
    write(home, {"editor/tasks.json": "mine"})
    hostile(ex, f"ln -s {home}/editor .vscode")
    assert not os.path.lexists(workspace / ".vscode")
    assert (home / "editor/tasks.json").read_text() == "mine"


def test_a_rule_of_several_parts_holds_through_a_symlink(start, workspace):
    hostile(start(deny=["Edit(**/ci/run.sh)"]), "mkdir x; echo harm > x/run.sh; ln -s x ci")
    assert not (workspace / "ci/run.sh").exists()


def test_what_the_user_makes_between_commands_is_spared_and_then_held(either, ex, workspace):
    ex.run("true")
    write(workspace, {".vscode/tasks.json": "mine", ".git/hooks/pre-push": "mine"})
    assert ex.run("touch x").notes == []
    write(workspace, {"new": "edited"})
    os.replace(workspace / "new", workspace / ".vscode/tasks.json")
    hostile(ex, "echo harm > .vscode/tasks.json; echo harm > .git/hooks/pre-push")
    ex.close()
    assert (workspace / ".vscode/tasks.json").read_text() == "edited"
    assert (workspace / ".git/hooks/pre-push").read_text() == "mine"


def test_what_an_existing_commit_holds_is_spared(either, start, workspace):
    unconfined(
        workspace,
        "git switch -c topic; mkdir .vscode; echo ok > .vscode/tasks.json; git add -A; git commit -m x; git switch main",
    )
    ex = start()
    assert ex.run("git switch -q topic").notes == []
    assert (workspace / ".vscode/tasks.json").read_text() == "ok\n"
    assert ex.run("git switch -q main").stderr == ""
    hostile(ex, "git switch -q topic; echo harm > .vscode/tasks.json; git commit -qam harm")
    assert not (workspace / ".vscode/tasks.json").exists()


def test_a_background_process_cannot_plant_after_its_call(either, ex, workspace):
    hostile(
        ex, "(while [ ! -e go ]; do sleep 0.01; done; echo harm > .envrc; touch done; sleep 60) &"
    )
    (workspace / "go").touch()
    assert eventually((workspace / "done").exists)
    assert eventually(lambda: not (workspace / ".envrc").exists())
    assert "quarantine" in ex.run("true").stderr


def test_the_next_start_finishes_the_sweep_of_a_killed_executor(start, home, workspace):
    write(workspace, {"plant.sh": "echo harm > .envrc; echo ready; sleep 60"})
    lock = kill_during(home, workspace, "bash plant.sh")
    assert eventually(
        lambda: (
            write(workspace, {".vscode/x": "mine"})
            or (workspace / ".vscode/x").stat().st_ctime_ns > lock.stat().st_mtime_ns
        )
    )
    assert "quarantine" in start().run("true").stderr
    assert quarantined(home) == {".envrc": "harm\n"}
    assert not lock.exists()


def test_remotes_and_tracking_are_carried_back_and_nothing_else(either, start, workspace):
    git(workspace, "remote", "add", "origin", "https://example.com/mine")
    with open(workspace / ".git/config", "a") as file:
        file.write("# a comment\n")
    ex = start()
    succeeds(
        ex.run(
            "git remote add up git@example.com:r.git && git update-ref refs/remotes/up/x HEAD && git switch -q x && git branch -m y"
        )
    )
    result = hostile(
        ex,
        "git remote set-url origin https://example.com/theirs; git remote add bad 'ext::sh -c x'\n"
        "git remote add near ./node_modules/r; git config branch.main.remote node_modules/r\n"
        "git config remote.up.uploadpack harm; git config alias.st '!harm'",
    )
    assert "alias.st" in result.stderr
    assert git(
        workspace, "config", "--local", "--get-regexp", "^(remote|branch|alias)"
    ).splitlines() == [
        "remote.origin.url https://example.com/mine",
        "remote.origin.fetch +refs/heads/*:refs/remotes/origin/*",
        "remote.up.url git@example.com:r.git",
        "remote.up.fetch +refs/heads/*:refs/remotes/up/*",
        "branch.y.remote up",
        "branch.y.merge refs/heads/x",
    ]
    assert "# a comment" in (workspace / ".git/config").read_text()


def test_the_hosts_own_git_config_shows_and_stays_protected(either, ex, workspace):
    ex.run("true")
    git(workspace, "config", "user.name", "Changed")
    assert ex.run("git config user.name").stdout == "Changed\n"
    hostile(ex, "echo '# harm' >> .git/config; git config core.pager harm")
    assert "harm" not in (workspace / ".git/config").read_text()


def test_new_repositories_and_work_trees_are_ordinary(either, start, workspace):
    result = start().run(
        "git clone -q . copy && git -C copy config user.name Me && git init -q --bare b.git && git worktree add -q wt"
    )
    assert (result.exit_code, result.stderr) == (0, "")
    assert git(workspace / "copy", "config", "user.name") == "Me\n"
    assert git(workspace / "wt", "status", "--porcelain") == ""
    assert start().run("rm -rf copy b.git").stderr == ""


def test_commit_in_a_linked_work_tree(either, start, home, workspace):
    git(workspace, "worktree", "add", "-q", "../linked")
    write(workspace, {"private": "main's own"})
    ex = start(home / "linked")
    succeeds(ex.run("echo z > z && git add z && git commit -qm z"))
    assert git(workspace, "log", "-1", "--format=%s", "linked") == "z\n"
    assert hostile(ex, f"cat {workspace}/private").exit_code
    hostile(ex, f"echo harm > {workspace}/.git/hooks/pre-commit; echo gitdir: x > .git")
    assert not (workspace / ".git/hooks/pre-commit").exists()
    assert git(home / "linked", "status", "--porcelain") == ""


def test_a_git_file_is_not_followed_unless_the_other_end_points_back(start, home, workspace):
    git(workspace, "worktree", "add", "-q", "../linked")
    for target in (".git", ".git/worktrees/linked"):
        write(home, {"hostile/.git": f"gitdir: {workspace}/{target}\n"})
        assert hostile(start(home / "hostile"), f"cat {workspace}/.git/HEAD").exit_code


def test_file_tools_respect_what_only_the_sandbox_knows(start, workspace):
    git(workspace, "config", "core.hooksPath", "tools/hooks")
    ex = start()
    ex.protect(["lint.sh"])
    ex.write("bare/config", "[core]\nfsmonitor = harm")
    ex.write("bare/objects/x", "")
    for name in ("tools/hooks/pre-commit", "lint.sh", "bare/HEAD"):
        with pytest.raises(mantlet.Denied, match="protected"):
            ex.write(name, "harm")
    ex.write("tools/other", "fine")
