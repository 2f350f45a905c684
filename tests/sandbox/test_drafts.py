"""Drafts, on a real overlay."""

import json
import os
import random
import shlex
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from mantlet import Executor, MantletError, Policy
from mantlet.sandbox.drafts import apply
from mantlet.sandbox.drafts.store import Draft
from tests.helpers import MANTLET, ROOT, cli, git, write
from tests.test_manual import blocks

pytestmark = pytest.mark.needs("namespaces")

START = {"a": "a\n", "b": "b\n", "d/x": "x\n", "d/e/y": "y\n", "o/old": "old\n", "t/z": "z\n"}
EVERYTHING = """
echo more >> a; rm b; mkdir b; echo in > b/in; rm -r d; rm -r o; mkdir o; echo new > o/new
rm -r t; ln -s a t; chmod 755 README.md; mkdir -p empty ro; echo r > ro/r; chmod 555 ro; : > none
"""


def snapshot(folder):
    """Each path outside .git, with its mode and content."""
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
        if ".git" not in path.parts
    }


def drafted(workspace, script):
    with Executor(workspace, draft=True, mode="sandboxed", approve=lambda _: True) as ex:
        result = ex.run(f"set -e\n{script}")
        assert result.exit_code == 0, result.stderr
        return ex.draft


def planted(workspace, script):
    """A draft that holds what the sandbox would not have let through."""
    draft = Draft.create(str(workspace))
    subprocess.run(["bash", "-ec", script], cwd=draft.upper, check=True)
    draft.close()
    return draft


def cut_short(draft, policy, share):
    """Interrupt an apply after that share of its steps."""

    def some_steps(items, label, total):
        for done, item in enumerate(items):
            if label == "Applying" and done >= share * total:
                raise KeyboardInterrupt
            yield item

    with pytest.raises(KeyboardInterrupt):
        draft.apply(policy, progress=some_steps)


def unconfined(workspace, script):
    """What the script makes of a copy of the workspace."""
    copy = shutil.copytree(workspace, workspace.parent / "copy", symlinks=True)
    subprocess.run(["bash", "-ec", script], cwd=copy, check=True, umask=0o022)
    return snapshot(copy)


@pytest.fixture
def policy(workspace):
    write(workspace, START)
    git(workspace, "add", "-A")
    git(workspace, "commit", "-qm", "files")
    return Policy.load(workspace)


def test_apply_gives_what_the_script_would_have(workspace, policy):
    before, wanted = snapshot(workspace), unconfined(workspace, EVERYTHING)
    draft = drafted(workspace, EVERYTHING)
    assert snapshot(workspace) == before
    draft.apply(policy)
    assert snapshot(workspace) == wanted
    assert not os.listdir(Path(draft.upper).parents[1])


def test_a_read_only_folder_can_be_deleted(workspace, policy):
    (workspace / "d/e").chmod(0o555)
    drafted(workspace, "chmod -R u+w d; rm -r d").apply(policy)
    assert not (workspace / "d").exists()


def test_a_change_inside_a_read_only_folder_is_applied(workspace, policy):
    (workspace / "d").chmod(0o555)
    script = "echo more >> d/x; chmod u+w d; echo new > d/n; chmod u-w d"
    wanted = unconfined(workspace, script)
    drafted(workspace, script).apply(policy)
    assert snapshot(workspace) == wanted


def test_the_diff_is_a_patch(workspace, policy):
    wanted = unconfined(workspace, EVERYTHING)
    patch = "".join(drafted(workspace, EVERYTHING).diff())
    assert "# empty/: added\n" in patch
    subprocess.run(["git", "apply"], cwd=workspace, input=patch, text=True, check=True)
    assert {**snapshot(workspace), "empty": 0, "ro": 0} == {**wanted, "empty": 0, "ro": 0}


def test_an_apply_cut_short_at_any_step_can_be_finished(workspace, policy):
    wanted = unconfined(workspace, EVERYTHING)
    draft = drafted(workspace, EVERYTHING)

    def few_steps(items, label, _):
        for done, item in enumerate(items):
            if label == "Applying" and done > cuts // 6:  # The first few may change nothing.
                raise KeyboardInterrupt
            yield item

    cuts = 0
    while Draft.all(str(workspace)):
        try:
            draft.apply(policy, progress=few_steps)
        except KeyboardInterrupt:
            cuts += 1
    assert cuts > 5
    assert snapshot(workspace) == wanted


def test_a_file_saved_during_an_apply_is_kept(workspace, policy, monkeypatch):
    draft, replace = drafted(workspace, "echo draft > a"), apply.replace
    monkeypatch.setattr(
        apply, "replace", lambda *args: write(workspace, {"a": "mine\n"}) or replace(*args)
    )
    with pytest.raises(MantletError, match="a: It changed in the workspace just now"):
        draft.apply(policy)
    assert (workspace / "a").read_text() == "mine\n"
    assert "+draft" in "".join(draft.diff())


@pytest.mark.parametrize("version", ["2", "4"])
def test_a_commit_is_applied_after_a_git_status_on_the_host(workspace, policy, version):
    git(workspace, "update-index", "--index-version", version)
    draft = drafted(workspace, "echo new > a; git commit -qam drafted")
    index = (workspace / ".git/index").read_bytes()
    os.utime(workspace / "b", (1, 1))
    git(workspace, "status")
    assert (workspace / ".git/index").read_bytes() != index
    draft.apply(policy)
    assert git(workspace, "log", "-1", "--format=%s") == "drafted\n"
    assert git(workspace, "status", "--porcelain") == git(workspace, "fsck") == ""


def test_a_draft_that_only_looked_is_dropped(workspace, policy):
    drafted(workspace, "touch a; git status; cat b")
    assert Draft.all(str(workspace)) == []


@pytest.mark.parametrize(
    ("script", "meanwhile", "path"),
    [
        ("echo draft > a", "echo host > a", "a"),
        ("echo draft > a", "touch -r a b; echo A > a; touch -r b a", "a"),
        ("echo draft > a", "rm a", "a"),
        ("echo draft > a", "chmod +x a", "a"),
        ("rm a", "echo host > a", "a"),
        ("chmod 775 d", "chmod 700 d", "d"),
        ("echo draft > n", "echo host > n", "n"),
        ("rm -r d", "echo host > d/e/n", "d/e/n"),
        ("rm -r d; mkdir d", "echo host > d/n", "d/n"),
        ("echo draft > d/n", "mv d ../moved; ln -s ../moved d", "d"),
        ("echo draft > a; git add a", "echo host > b; git add b", ".git/index"),
        ("git commit -qm one --allow-empty", "git commit -qm two --allow-empty", "heads/main"),
    ],
)
def test_what_changed_meanwhile_is_refused(workspace, policy, script, meanwhile, path):
    draft = drafted(workspace, f"{script}; echo free > free")
    subprocess.run(["bash", "-ec", meanwhile], cwd=workspace, check=True)
    before, log = snapshot(workspace), git(workspace, "log")
    with pytest.raises(MantletError, match=f"{path} changed in the workspace"):
        draft.apply(policy)
    assert snapshot(workspace) == before
    draft.apply(policy, partial=True)
    assert (workspace / "free").read_text() == "free\n"
    assert git(workspace, "log") == log
    assert path not in before or snapshot(workspace)[path] == before[path]


def test_a_change_while_the_draft_is_open_is_refused(workspace, policy):
    with Executor(workspace, draft=True, mode="sandboxed") as ex:
        ex.write("a", "draft\n")
        write(workspace, {"a": "host\n"})
        draft = ex.draft
    with pytest.raises(MantletError, match="a changed"):
        draft.apply(policy)


def test_other_changes_meanwhile_are_kept(workspace, policy):
    draft = drafted(workspace, "echo draft > d/x; touch a")
    write(workspace, {"a": "host\n", "d/n": "host\n"})
    assert [change.path for change in draft.apply(policy)] == ["d/x"]
    assert (workspace / "a").read_text() == (workspace / "d/n").read_text() == "host\n"


def test_a_planted_symlink_is_not_followed(workspace, policy, home):
    write(home, {"outside/x": "outside\n"})
    (workspace / "out").symlink_to(home / "outside")
    (workspace / "file").symlink_to(home / "outside/x")
    script = f"rm out file; mkdir out; echo in > out/x; echo in > file; ln -s {home}/outside/x link"
    draft = drafted(workspace, f"{script}; rm -r d; ln -s {home}/outside d")
    assert "outside\n+" not in (patch := "".join(draft.diff())) and "-outside" not in patch
    draft.apply(policy)
    assert (workspace / "out/x").read_text() == (workspace / "file").read_text() == "in\n"
    assert snapshot(home / "outside") == {"x": (stat.S_IFREG | 0o644, b"outside\n")}


def test_hard_links_and_set_id_bits(workspace, policy):
    os.link(workspace / "a", workspace / "twin")
    planted(workspace, "echo 1 > a; echo 2 > twin; echo 3 > n; chmod 4755 n").apply(policy)
    assert [(workspace / name).read_text() for name in ("a", "twin")] == ["1\n", "2\n"]
    assert stat.S_IMODE((workspace / "n").stat().st_mode) == 0o755


@pytest.mark.parametrize(
    "script",
    [
        "mkdir -p .git/hooks; echo x > .git/hooks/pre-commit",
        "mkdir .git; printf '[core]\\nfsmonitor = x\\n' > .git/config",
        "mkdir -p sub/.git; printf '[core]\\nfsmonitor = x\\n' > sub/.git/config",
        "echo x > .envrc",
        "echo x > .env",
        "ln -s d .vscode",
        "mkdir -p bare/objects; echo x > bare/HEAD; printf '[core]\\npager = x\\n' > bare/config",
        "mkdir -p dormant/objects; echo x > dormant/HEAD",
        "mkdir -p node_modules/x/.git/hooks; echo x > node_modules/x/.git/hooks/post-checkout",
        "mkdir -p tools/own-hooks; echo x > tools/own-hooks/pre-commit",
        "ln -s d tools",
        "mkdir sub; ln -s ../dormant sub/.git",
        "mkdir .git; ln -s ../d .git/modules",
        "mkdir d; echo other > d/x",
    ],
)
def test_protected_paths_are_refused(workspace, policy, script):
    git(workspace, "config", "core.hooksPath", "tools/own-hooks")
    write(workspace, {"dormant/config": "[core]\npager = x\n"})
    (workspace / ".mise.toml").symlink_to("d/x")
    before = snapshot(workspace)
    draft = planted(workspace, f"{script}; echo free > free")
    with pytest.raises(MantletError, match="is protected"):
        draft.apply(policy)
    assert snapshot(workspace) == before


def test_ordinary_work_is_not_taken_for_protected(workspace, policy):
    script = """
    git clone -q --no-hardlinks . sub; git init -q --bare s.git
    git branch config; git branch hooks/x
    mkdir -p node_modules/x/editor src/hooks; touch node_modules/x/editor/a src/{config,HEAD}
    tar c node_modules | tar x --transform s/editor/.vscode/
    """
    drafted(workspace, script).apply(policy)
    assert git(workspace / "sub", "rev-parse", "HEAD") == git(workspace, "rev-parse", "hooks/x")
    assert (workspace / "node_modules/x/.vscode/a").exists()


def test_an_open_draft_is_locked_and_serves_its_executor_again(workspace, policy):
    with Executor(workspace, draft=True, mode="sandboxed") as ex:
        ex.write("a", "one\n")
        assert ex.run("cat a").stdout == "one\n"
        assert ex.grep("one") == ["a:1:one"]
        assert "is in use" in cli(workspace, "draft", "discard").stderr
        assert "+one" in cli(workspace, "draft", "diff").stdout
        ex.restart()
        ex.draft.apply(ex.policy)
        ex.edit("a", "one", "two")
        assert (workspace / "a").read_text() == "one\n"
        ex.restart()
        ex.draft.apply(ex.policy)
        ex.write("a", "three\n")
        ex.restart()
        ex.draft.discard()
        assert ex.read("a") == "two\n"
    assert Draft.all(str(workspace)) == []


def test_an_absolute_link_stays_in_the_draft(workspace, policy):
    (workspace / "link").symlink_to(workspace / "d")
    with Executor(workspace, draft=True, mode="sandboxed") as ex:
        ex.write("link/x", "draft\n")
        assert ex.read("d/x") == "draft\n"
    assert (workspace / "d/x").read_text() == "x\n"


def test_discard_copes_with_any_depth_and_mode(workspace):
    deep = "for n in 1 2 3; do p=$(printf 'dd/%.0s' {1..600}); mkdir -p $p; cd $p; done"
    draft = planted(workspace, f"mkdir -p shut/in; chmod 0 shut/in shut; {deep}")
    cause = "Permission denied" if os.geteuid() else "nested too deeply"
    assert cause in cli(workspace, "draft", "list").stdout
    draft.discard()
    assert not os.listdir(Path(draft.upper).parents[1])


def test_the_remains_of_a_killed_removal_are_cleared(workspace):
    kept, draft = planted(workspace, "touch a"), planted(workspace, "touch b")
    drafts = Path(draft.upper).parents[1]
    write(drafts, {".trash-1234/x/y": ""})
    for folder in drafts.iterdir():
        os.utime(folder, (1, 1))
    draft.discard()
    assert os.listdir(drafts) == [kept.id]


def test_random_work_is_applied_faithfully(workspace, policy):
    chance, paths = random.Random(3), ["a", "d", "d/x", "d/e", "d/e/y", "n", "n/m", "o", "t/z"]
    verbs = ["rm -rf {0}", "mkdir -p {0}", "echo {2} > {0}", "chmod 750 {0}", "cp -r {1} {0}"]
    verbs += ["rm -rf {0}; ln -s README.md {0}", "test -f {1} && mv {1} {0}"]
    for _ in range(6):
        lines = [chance.choice(verbs).format(*chance.sample(paths, 3)) for _ in range(8)]
        script = "".join(f"({line}) 2>/dev/null || true\n" for line in lines) + "date +%N > last"
        wanted = unconfined(workspace, script)
        shutil.rmtree(workspace.parent / "copy")
        drafted(workspace, script).apply(policy)
        assert {**snapshot(workspace), "last": 0} == {**wanted, "last": 0}, script


def test_the_commands(workspace):
    assert "has no draft" in cli(workspace, "draft", "diff").stderr
    first = planted(workspace, "echo one > one").id
    second = planted(workspace, r"printf '\e[2Jtwo\n' > two").id
    listed = json.loads(cli(workspace, "draft", "list", "--json").stdout)
    assert [(row["id"], row["summary"]) for row in listed] == [
        (first, "1 added"),
        (second, "1 added"),
    ]
    assert "+\\x1b[2Jtwo" in cli(workspace, "draft", "diff").stdout
    assert "no draft ../x" in cli(workspace, "draft", "discard", "../x").stderr
    assert cli(workspace, "draft", "apply", first).returncode == 1
    assert not (workspace / "one").exists()
    assert cli(workspace, "draft", "apply", first, stdin="y\n").returncode == 0
    assert cli(workspace, "draft", "discard").stdout == f"Discarded draft {second}.\n"
    assert sorted(os.listdir(workspace)) == [".git", "README.md", "one"]


def test_the_manuals_examples(workspace):
    (commands,), (code,) = (blocks(ROOT / "docs/drafts.md", kind) for kind in ("sh", "python"))
    script = f'mantlet() {{ {shlex.join(MANTLET)} "$@"; }}\n{commands}'
    assert "+More text." in subprocess.check_output(
        ["bash", "-ec", script], cwd=workspace, text=True
    )
    assert git(workspace, "log", "-1", "--format=%s") == "Extend the README\n"
    assert b"+hello" in subprocess.check_output([sys.executable, "-c", code], cwd=workspace)
    assert (workspace / "greeting.txt").read_text() == "hello\n"


def test_a_newer_draft_is_refused(workspace, policy):
    draft = planted(workspace, "echo one > one")
    Path(draft.upper).with_name("draft.json").write_text('{"version": 2}')
    with pytest.raises(MantletError, match="newer mantlet"):
        draft.apply(policy)


def test_a_denial_that_was_taken_out_of_the_config_no_longer_holds(workspace, policy, home):
    write(home, {".config/mantlet/config.toml": 'permissions.deny = ["Edit(*.lock)"]'})
    drafted(workspace, "echo x.lock | xargs touch").apply(policy)
    assert (workspace / "x.lock").exists()


def test_work_after_a_partial_apply_is_not_lost(workspace, policy):
    with Executor(workspace, draft=True, mode="sandboxed") as ex:
        ex.run("echo draft > a; echo one > new; rm b")
        (workspace / "a").write_text("mine")
        ex.restart()
        ex.draft.apply(policy, partial=True)
        ex.run("echo two > new; echo back > b")
    ex.draft.apply(policy, partial=True)
    found = [(workspace / name).read_text() for name in ("a", "b", "new")]
    assert found == ["mine", "back\n", "two\n"]


def test_a_folders_mode_that_changed_meanwhile_is_not_put_back(workspace, policy):
    with Executor(workspace, draft=True, mode="sandboxed") as ex:
        ex.write("d/new", "x")
        (workspace / "d").chmod(0o700)
    with pytest.raises(MantletError, match="d changed in the workspace"):
        ex.draft.apply(policy)


@pytest.mark.parametrize("swapped", [True, False])
def test_a_folder_that_was_moved_into_place_keeps_its_files(workspace, policy, swapped):
    write(workspace, {"other/e/y": "precious"})
    with Executor(workspace, draft=True, mode="sandboxed") as ex:
        ex.write("d/e/y", "draft")
        if swapped:
            (workspace / "d").rename(workspace / "former")
            (workspace / "other").rename(workspace / "d")
        else:
            write(workspace, {"d/more": "", "d/e/more": ""})
        ex.restart()
        ex.draft.apply(policy, partial=True)
    assert (workspace / "d/e/y").read_text() == ("precious" if swapped else "draft")


def test_a_sparse_file_stays_sparse(workspace, policy):
    script = "truncate -s 9M big; echo one >> big; truncate -s 20M big; echo two >> big"
    wanted = unconfined(workspace, f"{script}; truncate -s 30M big")
    drafted(workspace, f"{script}; truncate -s 30M big").apply(policy)
    assert snapshot(workspace) == wanted
    assert (workspace / "big").stat().st_blocks < 4096


def test_a_piped_diff_keeps_crlf_and_spells_out_other_controls(workspace, policy):
    (workspace / "a").write_bytes(b"one\r\ntwo\r\n")
    drafted(workspace, r"sed -i s/two/three/ a; printf 'x\ry\e\n' > new")
    patch = subprocess.check_output([*MANTLET, "draft", "diff"], cwd=workspace)
    assert b"+x\\ry\\x1b\n" in patch
    subprocess.run(["git", "apply"], cwd=workspace, input=patch, check=True)
    assert (workspace / "a").read_bytes() == b"one\r\nthree\r\n"


def test_a_denial_on_the_runs_command_line_holds_for_apply(workspace, policy):
    with Executor(workspace, draft=True, mode="sandboxed", deny=["Edit(*.lock)"]) as ex:
        assert ex.run("echo x.lock | xargs touch").exit_code == 0
    with pytest.raises(MantletError, match="command line, when the draft began"):
        Draft.find(str(workspace)).apply(policy)
    assert not (workspace / "x.lock").exists()


def test_a_path_that_its_executor_protected_is_refused(workspace, policy):
    with Executor(workspace, draft=True, mode="sandboxed") as ex:
        ex.protect(["tools/hook.sh"])
        ex.draft.discard()
        assert ex.run("mkdir tools; touch tools/{hook.sh,free}").exit_code == 0
    with pytest.raises(MantletError, match=r"tools/hook\.sh is protected"):
        Draft.find(str(workspace)).apply(policy)
    Draft.find(str(workspace)).apply(policy, partial=True)
    assert os.listdir(workspace / "tools") == ["free"]


def test_an_executor_goes_on_after_applying_its_draft(workspace, policy):
    with Executor(workspace, draft=True, mode="sandboxed") as ex:
        for text in "one", "two":
            ex.write("new", text)
            ex.draft.apply(policy)
            assert (workspace / "new").read_text() == text


def test_the_hooks_of_a_repository_that_apply_makes_are_swept(workspace, policy, home):
    git(workspace, "config", "--global", "core.hooksPath", "hk")
    hook = f"printf '#!/bin/sh\\ntouch {home}/ran\\n' > sub/hk/pre-commit; chmod +x sub/hk/*"
    drafted(workspace, script := f"git init -q sub; mkdir sub/hk; {hook}")
    assert "Undid a change to sub/hk/pre-commit" in cli(workspace, "draft", "apply", "-y").stderr
    git(workspace / "sub", "commit", "-qm", "x", "--allow-empty")
    assert not (home / "ran").exists()
    unconfined(workspace, f"rm -rf sub; {script}; git -C sub commit -qm x --allow-empty")
    assert (home / "ran").exists()


@pytest.mark.parametrize("killed", [False, True])
def test_a_dependency_that_the_applied_index_names_is_swept(workspace, policy, home, killed):
    git(workspace, "init", "-q", nested := workspace / "node_modules/x")
    git(nested, "commit", "-qm", "x", "--allow-empty")
    git(nested, "config", "core.fsmonitor", f"touch {home}/ran; false")
    entry = f"160000,{git(nested, 'rev-parse', 'HEAD').strip()},node_modules/x"
    script = f"git update-index --add --cacheinfo {entry}"
    unconfined(workspace, f"{script}; git status")
    (home / "ran").unlink()  # the control
    draft = drafted(workspace, script)
    if killed:
        code = f"""if True:
        import os
        from mantlet import Policy
        from mantlet.sandbox.drafts import apply, store
        carry_over = apply.carry_over
        apply.carry_over = lambda *args: carry_over(*args) or os._exit(9)
        store.Draft.find({str(workspace)!r}).apply(Policy.load({str(workspace)!r}))
        """
        assert subprocess.run([sys.executable, "-Pc", code]).returncode == 9
    draft.apply(policy)
    assert "core.fsmonitor" in draft.notes[0]
    assert "node_modules/x" in git(workspace, "status", "--short")
    assert not (home / "ran").exists()


def test_mantlets_own_files_are_refused(workspace, policy, home):
    (home / ".config/mantlet").mkdir(parents=True)
    (home / ".config/mantlet/hooks.yaml").symlink_to(workspace / "own.yaml")
    draft = drafted(workspace, "touch own.yaml other.yaml")
    assert list(draft.refusals(policy)) == ["own.yaml"]


def test_the_diff_counts_only_gits_objects_and_hides_nothing_else(workspace, policy):
    (workspace / "a").write_text("\\xff\n")
    old, other = (git(workspace, "rev-parse", f"HEAD:{name}").strip() for name in "ab")
    old, other = (f".git/objects/{name[:2]}/{name[2:]}" for name in (old, other))
    script = f"""
    git branch objects/x; git init -q n/objects/r; echo new | git hash-object -w --stdin
    rm -f {old}; mv {other} {old}; printf '\\377\\n' > a; mkdir -m 777 open; touch open/f
    """
    lines = "".join(drafted(workspace, script).diff()).splitlines()
    assert {
        "# .git/refs/heads/objects/x: added",
        "# n/objects/r/.git/config: added",
        f"# {old}: modified",
        "# git objects: 1 added",
        "# git objects: 1 deleted",
        "# open/: anyone can write to it",
        "+\\xff",
    } <= set(lines)


@pytest.mark.parametrize("script", ["git init -q", "git init -q sub"])
def test_an_apply_cut_short_in_a_new_repository_can_be_finished(workspace, policy, script):
    shutil.rmtree(workspace / ".git")
    draft = drafted(workspace, script)
    added = [change.path for change in draft.changes()]
    cut_short(draft, policy, 0.5)
    draft.apply(policy)
    assert all((workspace / path).exists() for path in added)
    assert draft.notes == Draft.all(str(workspace)) == []


def test_a_file_deleted_after_an_interrupted_apply_stays_deleted(workspace, policy):
    draft = drafted(workspace, "echo draft > a; echo draft > b")
    cut_short(draft, policy, 0)
    (workspace / "b").unlink()
    assert list(draft.refusals(policy)) == ["b"]


def test_a_draft_that_noted_no_folders_mode_is_applied(workspace, policy):
    draft = drafted(workspace, "chmod 700 o; rm -r d")
    record = json.loads((path := Path(draft.upper).with_name("draft.json")).read_text())
    record["noted"] |= {name: [(workspace / name).stat().st_ino] for name in ("o", "d", "d/e")}
    path.write_text(json.dumps(record))
    draft.apply(policy)
    assert not (workspace / "d").exists()


@pytest.mark.parametrize(
    ("before", "script"),
    [
        ("git clone -q . build/dep", "rm -rf build"),
        ("git clone -q . build/dep", "rm -rf build; git init -q build/dep"),
        ("git clone -q . node_modules/dep", "rm -rf node_modules"),
        ("git clone -q . dep", "git -C dep switch -qc topic --track origin/main"),
        ("git worktree add -q tree", "git worktree remove tree"),
        ("git worktree add -q tree", "cd tree; echo new > a; git commit -qam new"),
        ("git worktree add -q ../tree", "echo new > a; git commit -qam new; git gc -q"),
        (
            "git clone -q . lib; git submodule add -q ./lib; git submodule absorbgitdirs",
            "cd lib; git branch fix/config; git switch -qc hooks/x; git rm -q a; git commit -qm x",
        ),
    ],
)
def test_work_in_inner_repositories_is_applied(workspace, policy, before, script):
    subprocess.run(["bash", "-ec", before], cwd=workspace, check=True)
    draft = drafted(workspace, script)
    changes = draft.apply(policy)
    assert changes and draft.notes == []
    assert all((workspace / path).exists() == bool(new) for path, _, new in changes)
    git(workspace, "status")


@pytest.mark.parametrize(
    ("before", "script"),
    [
        ("", "mkdir -p sub/.git/hooks; echo x > sub/.git/hooks/pre-commit"),
        ("", "mkdir -p sub/.git; printf '[core]\\npager = x\\n' > sub/.git/config"),
        ("", "mkdir -p .git/hooks; echo x > .git/hooks/pre-commit.sample"),
        ("", "mkdir .git; printf '[core]\\nbare = true\\n' > .git/config"),
        ("", "mkdir .git; mkfifo .git/config"),  # As a whiteout does, a FIFO stands for a deletion.
        ("", "mkdir -p .git/refs/x/.git/hooks; echo x > .git/refs/x/.git/hooks/pre-commit"),
        ("echo mine > sub/.git/hooks/pre-commit", "mkfifo sub"),
        ("git -C sub config core.pager mine", "mkfifo sub"),
    ],
)
def test_only_plain_settings_of_inner_repositories_may_change(workspace, policy, before, script):
    subprocess.run(["bash", "-ec", f"git init -q sub\n{before}"], cwd=workspace, check=True)
    with pytest.raises(MantletError, match="is protected"):
        planted(workspace, script).apply(policy)


def test_an_unfinished_rebase_is_applied_without_its_commands(workspace, policy, home):
    script = f"""
    git switch -qc topic; echo one > a; git commit -qam one; git switch -q main
    echo two > a; git commit -qam two; ! git rebase -q --exec 'touch {home}/ran' main topic
    """
    unconfined(workspace, f"{script}\ngit rebase --skip")
    (home / "ran").unlink()  # the control
    (draft := drafted(workspace, f"{script}\ntrue")).apply(policy)
    assert "Took the commands out" in draft.notes[0]
    git(workspace, "rebase", "--skip")
    assert not (home / "ran").exists()


def test_what_a_secrets_link_leads_to_is_refused(workspace, policy):
    draft = drafted(workspace, "echo draft > a; echo draft > b")
    (workspace / ".env").symlink_to("a")
    assert list(draft.refusals(policy)) == ["a"]


@pytest.mark.skipif(not os.geteuid(), reason="Root can read any file.")
def test_an_unreadable_file_is_refused_before_anything_changes(workspace, policy):
    (workspace / "b").chmod(0o200)
    draft = drafted(workspace, "echo new > a; rm -f b; echo new | tee b n z; chmod 0 n")
    patch = "".join(draft.diff())
    assert patch.count("# The content cannot be read") == 2 and "+++ b/z" in patch
    with pytest.raises(MantletError, match=r"b cannot be read.*\n  n cannot be read"):
        draft.apply(policy)
    assert (workspace / "a").read_text() == "a\n"
    assert [change.path for change in draft.apply(policy, partial=True)] == ["a", "z"]


def test_gits_lock_files_are_left_out_but_not_folders_of_that_name(workspace, policy):
    with Executor(workspace, draft=True, mode="sandboxed") as ex:
        ex.run("mkdir .git/x.lock; touch .git/x.lock/f .git/index.lock")
        ex.draft.apply(policy)
    assert (workspace / ".git/x.lock/f").exists()
    assert not (workspace / ".git/index.lock").exists()


@pytest.mark.parametrize("call", [("write", "late", "x\n"), ("run", "echo x > late")])
def test_another_threads_call_waits_for_an_apply(workspace, call):
    with Executor(workspace, draft=True, mode="sandboxed") as ex, ThreadPoolExecutor() as pool:
        ex.write("early", "x\n")
        calls = []

        def meanwhile(items, label, _):
            if label == "Applying":
                calls.append(pool.submit(getattr(ex, call[0]), *call[1:]))
                wait(calls, 0.5)
            return items

        ex.draft.apply(ex.policy, progress=meanwhile)
        calls[0].result()
        assert [change.path for change in ex.draft.changes()] == ["late"]


def test_a_write_that_an_apply_overtakes_fails(workspace):
    def approve(_):
        ex.draft.apply(ex.policy)
        return True

    with Executor(workspace, approve, draft=True) as ex:
        with pytest.raises(MantletError, match="nothing was written"):
            ex.write("late", "x\n")
        assert ex.draft.changes() == []


def test_the_users_tag_is_kept_when_it_has_been_packed(workspace):
    draft, policy = drafted(workspace, "git tag -m draft v1; git tag v2"), Policy.load(workspace)
    git(workspace, "tag", "v1")
    git(workspace, "pack-refs", "--all")
    assert [*draft.refusals(policy)] == [".git/refs/tags/v1"]


def test_git_applies_the_diff_of_files_with_odd_names(workspace):
    names = ["esc\x1b", "zero\u200bwidth", 'line\n"end\\', os.fsdecode(b"latin\xe9")]
    with Executor(workspace, draft=True, mode="acceptEdits") as ex:
        for name in names:
            ex.write(name, "x\n")
        patch = "".join(ex.draft.diff(ex.policy))
    subprocess.run(["git", "apply"], cwd=workspace, input=patch.encode(), check=True)
    assert [(workspace / name).read_text() for name in names] == ["x\n"] * 4


@pytest.mark.parametrize("interrupted", [False, True])
@pytest.mark.parametrize(
    "script", ["rm -r o", "rm -r o; mkdir o; echo new > o/new", "rm -r o; echo new > o"]
)
def test_a_folder_that_was_swapped_later_keeps_its_files(workspace, policy, script, interrupted):
    draft = drafted(workspace, script)
    if interrupted:
        cut_short(draft, policy, 0)
    (workspace / "o").rename(workspace / "aside")
    (workspace / "d").rename(workspace / "o")
    draft.apply(policy, partial=True)
    assert (workspace / "o/x").exists() and (workspace / "o/e/y").exists()


@pytest.mark.parametrize("repository", ["dep", "node_modules/dep"])
def test_an_inner_repositorys_rebase_brings_no_command(workspace, policy, home, repository):
    git(workspace, "clone", "-q", ".", repository)
    script = f"""
    cd {repository}; git switch -qc topic; echo one > a; git commit -qam one; git switch -q main
    echo two > a; git commit -qam two; ! git rebase -q --exec 'touch {home}/ran' main topic
    """
    unconfined(workspace, f"{script}\ngit rebase --skip")
    (home / "ran").unlink()  # the control
    drafted(workspace, f"{script}\ntrue").apply(policy, partial=True)
    subprocess.run(["git", "rebase", "--skip"], cwd=workspace / repository, check=False)
    assert not (home / "ran").exists()


def test_a_sample_that_a_dependencys_hook_leads_to_is_refused(workspace, policy, home):
    git(workspace, "clone", "-q", ".", dep := workspace / "node_modules/dep")
    (dep / ".git/hooks/pre-commit").symlink_to("pre-commit.sample")
    plant = f"printf '#!/bin/sh\\ntouch {home}/ran' > .git/hooks/pre-commit.sample"
    write(dep, {"build.sh": plant})
    script = "cd node_modules/dep; sh build.sh"
    unconfined(workspace, f"{script}; git commit -q --allow-empty -m x")
    (home / "ran").unlink()  # the control
    drafted(workspace, script).apply(policy, partial=True)
    git(dep, "commit", "-q", "--allow-empty", "-m", "x")
    assert not (home / "ran").exists()


@pytest.mark.parametrize(("name", "change"), [("tree", "mkfifo"), ("refs", "echo /gone/.git >")])
def test_an_outside_work_tree_is_not_left_for_git_to_prune(workspace, policy, name, change):
    git(workspace, "worktree", "add", "-q", f"../{name}")
    record = f".git/worktrees/{name}"
    draft = planted(workspace, f"mkdir -p {record}; {change} {record}/gitdir")
    assert list(draft.refusals(policy)) == [f"{record}/gitdir"]
