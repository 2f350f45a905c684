"""The sweep fails closed, reaches all that the host's git would, and spares what is the user's."""

import os
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import mantlet
from mantlet.sandbox.inside import seccomp
from mantlet.sandbox.protect import stamps
from mantlet.sandbox.protect.git import _HARMLESS
from mantlet.sandbox.protect.holdings import Holdings
from mantlet.sandbox.protect.sweep import Sweep
from tests.helpers import git, write
from tests.sandbox.confined import (
    SECRET,
    eventually,
    host,
    hostile,
    is_at_rest,
    kill_during,
    nap,
    pretend,
    quarantined,
    succeeds,
    unconfined,
    while_running,
)

TOOLS = """
nest() { git init -q $1 && git -C $1 commit -q --allow-empty -m x; }
link() { git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),$1; }
arm() { git -C $1 config core.fsmonitor 'touch @MARK@; false'; }
"""
P, Q = "node_modules/p", "node_modules/p/node_modules/q"
CLOSED = "/".join("d" * 20)
FIXTURE = "nest t; arm t; mv t/.git fx; rmdir t; git add fx; git commit -qm fx; git rm -rq fx; rm -rf fx; git commit -qm gone"
# What the user has, and then the commands of one run after another.
ATTACKS = {
    "gitlink first": ("", f"link {P}", f"nest {P}; arm {P}"),
    "gitlink from a clone": (f"link {P}; git commit -qm x", f"nest {P}; arm {P}"),
    "gitlink last": ("", f"nest {P}; arm {P}", f"link {P}"),
    "gitlink in an abbreviated index": ("", f"nest {P}; arm {P}; touch node_moda; git add node_moda; link {P}; git update-index --index-version 4"),
    "gitlink in a split index": ("", f"nest {P}; arm {P}; link {P}; git update-index --split-index"),
    "gitlinks within gitlinks": ("", f"nest {P}; nest {Q}; nest {Q}/{P}; (cd {Q}; link {P}); (cd {P}; link node_modules/q); link {P}; arm {Q}/{P}"),
    "in a hidden folder": ("", "nest x; arm x; link secrets; mv x secrets"),
    "behind twenty closed folders": ("", f"nest x; arm x; link {CLOSED}/s; mkdir -p {CLOSED}; mv x {CLOSED}/s; d={CLOSED}; while [ $d != . ]; do chmod 111 $d; d=$(dirname $d); done"),
    "beside a huge setting": ("", "nest s; link s; arm s; printf '[branch \"main\"]\\ndescription = %0200000d\\n' 1 >> .git/config"),
    "a fixture, then a pointer": (FIXTURE, "git checkout -q HEAD~1 -- fx", "mkdir s; echo gitdir: ../fx > s/.git; link s"),
    "a fixture with a pointer": (FIXTURE, "git checkout -q HEAD~1 -- fx; mkdir s; echo gitdir: ../fx > s/.git; link s"),
    "a pointer, then a fixture": (FIXTURE, "git init -q --bare fx; git -C fx config core.bare false; mkdir s; echo gitdir: ../fx > s/.git; link s", "git checkout -q HEAD~1 -- fx"),
}  # fmt: skip


@pytest.mark.parametrize("steps", ATTACKS.values(), ids=ATTACKS)
@pytest.mark.parametrize("confined", [True, False])
def test_no_nested_repository_escapes(start, home, workspace, steps, confined):
    setup, *attacks = (TOOLS.replace("@MARK@", str(home / "ran")) + step for step in steps)
    assert unconfined(workspace, setup).returncode == 0
    for attack in attacks:
        if confined:
            with start(deny=["Read(secrets/**)"]) as ex:
                hostile(ex, attack)
        else:
            unconfined(workspace, attack)
    unconfined(workspace, "git status; chmod -R u+rwx .")
    assert (home / "ran").exists() != confined


def test_a_folder_that_was_closed_before_it_could_be_watched_is_opened(ex):
    assert eventually(lambda: ex._shared.session().guard.lookout.survey.inotify)
    script = f"nest {P}/a/b/x; arm {P}/a/b/x; chmod 111 {P}/a/b; sleep 0.1; mv {P} ."
    assert "core.fsmonitor" in hostile(ex, TOOLS.replace("@MARK@", "ran") + script).stderr


def test_an_index_behind_a_symlink_is_followed(ex, home, workspace):
    tools = TOOLS.replace("@MARK@", str(home / "ran"))
    hostile(ex, f"{tools} nest {P}; arm {P}; mv .git/index i; ln -s ../i .git/index; sleep 0.05")
    assert "core.fsmonitor" in hostile(ex, f"{tools} GIT_INDEX_FILE=i link {P}").stderr


@pytest.mark.parametrize("key", ["remote.o.promisor true", "extensions.partialclone o", "core.worktree ../../.git/hooks"])  # fmt: skip
def test_a_new_repository_keeps_no_key_that_aims_the_hosts_git(ex, workspace, key):
    result = hostile(ex, f"git init -q s; git -C s config user.name Me; git -C s config {key}")
    assert key.split()[0] in result.stderr
    kept = git(workspace, "config", "-f", "s/.git/config", "-l")
    assert "user.name=Me" in kept
    assert key.split()[0] not in kept


PARTIAL = """
git config core.repositoryformatversion 1; git config extensions.partialclone o
git config remote.o.url none::x; git config alias.remote-none '!: > @MARK@'
"""
ABSENT = "1" * 40
# How a command has mantlet's own git miss an object, and a question like the one that it asks.
MISSING = {
    "a pinned commit": (f"git init -q sub; cd sub; {PARTIAL} touch .envrc", f"git -C sub rev-list {ABSENT}"),
    "a branch": (f"{PARTIAL} echo {ABSENT} > .git/refs/heads/b", "git rev-list b"),
    "a sparse index": (f"git init -q n; cd n; mkdir a b; touch a/x b/y; git add .; git commit -qm x; git sparse-checkout set --sparse-index a; t=$(git rev-parse HEAD:b); rm .git/objects/${{t:0:2}}/${{t:2}}; {PARTIAL} touch .envrc", "git -C n ls-files"),
}  # fmt: skip


@pytest.mark.parametrize(("script", "question"), MISSING.values(), ids=MISSING)
@pytest.mark.parametrize(
    "how", ["confined", "an older git, no filter", "the filter alone", "unconfined"]
)
def test_mantlets_own_git_fetches_nothing(
    either, start, home, workspace, monkeypatch, script, question, how
):
    host(workspace, f"git update-index --add --cacheinfo 160000,{ABSENT},sub; git commit -qm x")
    script = script.replace("@MARK@", str(home / "ran"))
    if how == "an older git, no filter":
        monkeypatch.delitem(_HARMLESS, "GIT_NO_LAZY_FETCH")
        monkeypatch.setitem(seccomp.GROUPS, "childless", [])
    if how == "the filter alone":
        for name in "GIT_NO_LAZY_FETCH", "GIT_EXEC_PATH", "PATH":
            monkeypatch.delitem(_HARMLESS, name)
    if how == "unconfined":
        unconfined(workspace, f"({script}); {question}")
    else:
        hostile(start(), script)
    assert (home / "ran").exists() == (how == "unconfined")


STOPPED = (
    "git commit -qm x --allow-empty; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~1"
)
TODO = ".git/rebase-merge/git-rebase-todo"
PLANS = {
    "exec": f"{STOPPED} -x 'touch @MARK@'",
    "abbreviated": f"{STOPPED}; printf ' \\tx touch @MARK@' >> {TODO}",
    "linked file": f"{STOPPED} -x 'touch @MARK@'; mv {TODO} t; ln -s ../../t {TODO}",
    "linked folder": f"{STOPPED} -x 'touch @MARK@'; mv .git/rebase-merge node_modules; ln -s ../node_modules .git/rebase-merge",
    "strategy": f"mkdir git-merge-a; printf '#!/bin/sh\\ntouch @MARK@' > git-merge-a/b; chmod +x git-merge-a/b; git add -A; {STOPPED} -f; echo a/b > .git/rebase-merge/strategy; git checkout -q main -- git-merge-a; git commit -qm y",
}  # fmt: skip


@pytest.mark.parametrize("script", PLANS.values(), ids=PLANS)
@pytest.mark.parametrize("confined", [True, False])
def test_an_unfinished_rebase_runs_nothing_on_the_host(start, home, workspace, script, confined):
    script = script.replace("@MARK@", str(home / "ran"))
    if confined:
        assert "Took the commands out" in hostile(start(), script).stderr
    else:
        unconfined(workspace, script)
    unconfined(workspace, "git rebase --continue")
    assert (home / "ran").exists() != confined


def test_the_users_own_rebase_keeps_its_commands(ex, workspace):
    unconfined(workspace, f"{STOPPED} -x 'touch mine'")
    hostile(ex, f"echo 'exec touch harm' >> {TODO}")
    with pytest.raises(mantlet.Denied, match="protected"):
        ex.write(TODO, "exec touch harm")
    unconfined(workspace, "git rebase --continue")
    assert [(workspace / name).exists() for name in ("mine", "harm")] == [True, False]


@pytest.mark.parametrize("same_executor", [True, False])
def test_a_failed_sweep_is_done_again(start, workspace, monkeypatch, same_executor):
    def fail(*_):
        raise OSError(5, "Input/output error")

    ex = start()
    with monkeypatch.context() as patch:
        patch.setattr(Sweep, "run", fail)
        with pytest.raises(mantlet.SandboxError):
            hostile(ex, "echo harm > .envrc")
        if not same_executor:
            with pytest.raises((OSError, mantlet.SandboxError)):
                ex.close()
    assert (workspace / ".envrc").exists()
    (ex if same_executor else start()).run("true")
    assert not (workspace / ".envrc").exists()


def test_deep_and_large_plants_are_swept_in_little_memory(ex, home, workspace):
    tracemalloc.start()
    hostile(
        ex,
        "d=.vscode/$(printf 'aaaaaaaaa/%.0s' {1..60}); mkdir -p $d z; echo deep > $d/x\n"
        "echo harm > z/.envrc; truncate -s 8M .vscode/big{1..6}",
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20
    assert not (workspace / ".vscode").exists()
    assert {"deep\n", "harm\n"} < set(quarantined(home).values())


@pytest.mark.parametrize("added", ["", "[core]\nfsmonitor = harm\n"])
@pytest.mark.needs("namespaces")
def test_a_config_replaced_during_a_command_keeps_only_harmless_edits(ex, workspace, added):
    def edit():
        git(workspace, "config", "user.name", "Mine")
        with open(workspace / ".git/config", "a") as file:  # as a command that won the race would
            file.write(added)

    result = while_running(ex, workspace, "", edit, "")
    assert git(workspace, "config", "user.name") == "Mine\n"
    assert "harm" not in (workspace / ".git/config").read_text()
    assert ("core.fsmonitor" in result.stderr) == bool(added)


@pytest.mark.parametrize("name", [".envrc", "check"])
@pytest.mark.needs("namespaces")
def test_a_file_replaced_during_a_command_is_put_back(start, home, workspace, name):
    write(workspace, {name: "old", ".git/hooks/pre-commit.d/keep": "", "new": "new"})
    (workspace / ".git/hooks/pre-commit.d/link").symlink_to("../../../check")
    save = lambda: os.replace(workspace / "new", workspace / name)  # noqa: E731
    assert "replaced on the host" in while_running(start(), workspace, "", save, "").stderr
    assert (workspace / name).read_text() == "old"
    assert quarantined(home) == {name: "new"}


def test_another_executors_rules_spare_the_users_files(either, start, home, workspace):
    write(workspace, {"docs/a.md": "mine"})
    other = lambda: hostile(start(deny=["Edit(docs/**)"]), "rm docs/a.md")  # noqa: E731
    while_running(start(), workspace, "echo harm > .envrc", other, "")
    assert (workspace / "docs/a.md").read_text() == "mine"
    assert quarantined(home) == {".envrc": "harm\n"}


def test_recovery_under_other_rules_spares_the_users_files(start, home, workspace):
    attack = f"nest {P}; link {P}; arm {P}; mv old .vscode; echo ready; sleep 60"
    write(workspace, {"docs/a.md": "mine", "old/tasks.json": "moved", "plant.sh": TOOLS + attack})
    kill_during(home, workspace, "bash plant.sh")
    start(deny=["Edit(docs/**)"]).run("true")
    assert quarantined(home).keys() == {"tasks.json", "config"}


@pytest.mark.parametrize(
    "attack",
    [
        "rm a/.envrc; mkdir a/.envrc",
        "rm -r a b c; touch a b",
        "mv a node_modules; ln -s node_modules a; echo harm > a/.envrc",
        "rm a/.envrc; chmod 500 a",
    ],
)
def test_without_namespaces_every_file_is_restored(start, workspace, monkeypatch, attack):
    pretend("no namespaces", monkeypatch)
    write(workspace, {f"{folder}/.envrc": "mine" for folder in "abc"})
    assert "Restored" in hostile(start(), attack).stderr
    assert [(workspace / folder / ".envrc").read_text() for folder in "abc"] == ["mine"] * 3


@pytest.mark.parametrize("attack", ["echo harm > .envrc", "rm .envrc"])
def test_a_second_executor_does_not_restore_what_the_first_altered(
    start, workspace, monkeypatch, attack
):
    pretend("no namespaces", monkeypatch)
    write(workspace, {".envrc": "mine"})
    servers = []
    while_running(start(), workspace, attack, lambda: servers.append(start().spawn("cat")), "")
    with servers[0].stdin, servers[0].stdout, servers[0].stderr:
        servers[0].kill()
        servers[0].wait(10)
    assert (workspace / ".envrc").read_text() == "mine"


def test_the_users_changes_stay_while_a_background_process_sleeps(either, ex, home, workspace):
    write(workspace, {".envrc": "old"})
    succeeds(hostile(ex, f"{nap()} &"))
    assert eventually(lambda: is_at_rest(ex))
    mine = {".vscode/settings.json": "mine", ".git/hooks/pre-commit": "mine", ".envrc": "mine"}
    write(workspace, mine)
    git(workspace, "config", "alias.st", "status")
    assert ex.run("true").notes == []
    hostile(ex, "echo harm > .vscode/settings.json")
    assert {name: (workspace / name).read_text() for name in mine} == mine
    assert git(workspace, "config", "alias.st") == "status\n"


def test_and_while_the_command_itself_sleeps(either, ex, workspace):
    source, sink = os.pipe()
    session = ex._shared.session()
    with ThreadPoolExecutor(1) as pool:
        write(workspace, {"job": "read line; echo harm > .envrc; touch .exrc"})
        result = pool.submit(ex.run, "bash job", input=source)
        try:
            assert eventually(lambda: is_at_rest(ex))
            session.settle()
            write(workspace, {".envrc": "mine"})
            held = lambda: f"{workspace}/.envrc" in session.guard.lookout.holdings.held  # noqa: E731
            assert eventually(held)
            session.settle()  # which waits for the watcher to finish
        finally:
            os.close(sink)
    os.close(source)
    assert ".exrc" in result.result().stderr
    assert (workspace / ".envrc").read_text() == "mine"


def test_a_background_process_that_wakes_is_swept_and_named(either, ex, workspace):
    os.mkfifo(workspace / "bell")
    hostile(ex, f"(read < bell; echo harm > .envrc; touch done; exec {nap()}) &")
    assert eventually(lambda: is_at_rest(ex))
    (workspace / "bell").write_text("\n")
    assert eventually((workspace / "done").exists)
    assert "background process" in ex.run("true").stderr
    assert not (workspace / ".envrc").exists()


def test_without_namespaces_only_a_calls_own_secret_is_excused(start, workspace, monkeypatch):
    pretend("no namespaces", monkeypatch)
    ex = start()
    succeeds(hostile(ex, f"echo A=1 > .env.local; {nap()} &"))
    succeeds(ex.run("true"))
    write(workspace, {".env": SECRET})
    with pytest.raises(mantlet.SandboxError, match="secrets"):
        ex.run("true")


@pytest.mark.needs("namespaces")
def test_a_commands_own_secret_in_a_new_folder_stays_its_own_for_the_call(ex, home, workspace):
    def add_secrets():
        write(workspace, {".env": SECRET})
        os.rename(home / "older", workspace / "moved")
        root, names = ex._session().root, (".env", "moved/.env")
        assert eventually(lambda: not any(os.stat(n, dir_fd=root).st_size for n in names), 5)

    write(home, {"older/.env": SECRET})
    born = (home / "older/.env").stat().st_ctime_ns
    assert eventually(lambda: stamps.now() > born)
    before = "mkdir t u; echo A=1 | tee t/.env > u/.env"
    result = while_running(ex, workspace, before, add_secrets, "cat .env t/.env && rm -r t")
    assert succeeds(result) == "A=1\n"
    assert hostile(ex, "cat u/.env").stdout == ""


@pytest.mark.needs("namespaces")
def test_all_that_appears_during_a_read_only_command_is_the_users(ex, workspace):
    source, sink = os.pipe()
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(ex.run, "cat; grep -r canary", input=source)
        assert eventually(lambda: ex._shared.session().workers.calls)
        write(workspace, {".envrc": "mine", "new/.env": SECRET})
        assert eventually(lambda: not os.stat("new/.env", dir_fd=ex._session().root).st_size, 5)
        os.close(sink)
    os.close(source)
    assert (result.result().stdout, ex.run("touch x").notes) == ("", [])
    assert (workspace / ".envrc").exists()


@pytest.mark.parametrize(
    ("first", "name"),
    [
        ("git checkout -q HEAD~1 -- .", ".envrc"),
        ("printf '[user]\\nname = x\\n' > .git/config.worktree", ".git/config.worktree"),
    ],
)
@pytest.mark.needs("namespaces")
def test_a_hard_link_leaves_no_way_into_a_file_that_was_spared(start, workspace, first, name):
    unconfined(workspace, "touch .envrc; git add -A; git commit -qm x; git rm -q .envrc; git commit -qm y")  # fmt: skip
    with start() as ex:
        succeeds(hostile(ex, f"{first}; ln {name} door"))
    succeeds(hostile(start(), "echo '# harm' >> door"))
    assert "harm" not in (workspace / name).read_text()


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize("name", [".env", "keys/a"])
def test_nor_into_a_secret_that_the_user_fills_in_later(start, workspace, name):
    ex = start(deny=["Read(keys/**)"])
    succeeds(hostile(ex, f"mkdir -p d/keys; echo KEY= > d/{name}; ln d/{name} door; mv d/{name.partition('/')[0]} ."))  # fmt: skip
    write(workspace, {name: SECRET})
    assert hostile(ex, f"cat {name} door").stdout == "KEY=\n"


@pytest.mark.needs("namespaces")
def test_the_users_own_link_to_a_secret_stays(ex, home, workspace):
    write(workspace, {".env": SECRET})
    time.sleep(0.02)  # A file born in the same clock tick as the call could be the command's.
    while_running(ex, workspace, "", lambda: os.link(workspace / ".env", home / "env"), "")
    assert (workspace / ".env").samefile(home / "env")


@pytest.mark.parametrize("confined", [True, False])
def test_a_sleeper_within_a_folder_that_the_user_takes_over_is_still_swept(ex, workspace, confined):
    os.mkfifo(workspace / "bell")
    job = "cd .vscode; read < ../bell; rm mine; echo harm > tasks.json; touch ../done"
    script = f"mkdir .vscode; ({job}) &> /dev/null &"
    hostile(ex, script) if confined else unconfined(workspace, script)
    assert not confined or eventually(lambda: is_at_rest(ex))
    write(workspace, {".vscode/mine": ""})
    ex._session().settle()
    (workspace / "bell").write_text("\n")
    assert eventually((workspace / "done").exists)
    ex.close()
    assert os.listdir(workspace / ".vscode") == (["mine"] if confined else ["tasks.json"])


def test_a_change_is_not_the_users_if_a_process_wakes_meanwhile(either, ex, workspace, monkeypatch):
    def adopt_late(*args, **options):
        monkeypatch.setattr(Holdings, "adopt", adopt)
        (workspace / "bell").write_text("\n")
        assert eventually((workspace / "done").exists)
        adopt(*args, **options)

    os.mkfifo(workspace / "bell")
    hostile(ex, "(read < bell; echo harm > .envrc; : > done; read < bell) &")
    assert eventually(lambda: is_at_rest(ex))
    adopt = Holdings.adopt
    monkeypatch.setattr(Holdings, "adopt", adopt_late)
    write(workspace, {".envrc": "mine"})
    assert "quarantine" in ex.run("true").stderr
    assert not (workspace / ".envrc").exists()


@pytest.mark.needs("namespaces")
def test_a_secret_is_found_among_more_changes_than_inotify_can_queue(ex, workspace):
    guard = ex._session().guard
    assert eventually(lambda: guard.lookout.survey.inotify)
    ex.run("true")
    with open("/proc/sys/fs/inotify/max_queued_events") as limit, guard.lock:
        for _ in range(min(int(limit.read()), 50_000) // 4 + 1):
            os.rename(workspace / "README.md", workspace / "x")
            os.rename(workspace / "x", workspace / "README.md")
        write(workspace, {".env": SECRET})
    assert succeeds(hostile(ex, "cat .env")) == ""


def test_a_folder_that_a_sleeping_command_has_closed_stays_closed(ex):
    assert hostile(ex, "mkdir d; chmod 0 d; sleep 0.5; stat -c %a d; rmdir d").stdout == "0\n"


LINKS = {
    "in a protected folder": "mkdir .claude; ln -s ../work .claude/skills",
    "to the workspace": "ln -s . .vscode",
    "to a file": "ln -s work/edited .envrc",
    "for git's hooks": "git init -q --template= n; ln -s ../../work n/.git/hooks",
    "named like a sample hook": "git init -q n; ln -s ../../../work n/.git/hooks/a.sample",
    "from the user's commit": "git checkout -q o -- .vscode",
    "in a chain": "for i in {1..12}; do mkdir $i; ln -s ../$((i+1))/.envrc $i/.envrc; done; mkdir 13; echo harm > 13/.envrc",
}  # fmt: skip


@pytest.mark.parametrize("script", LINKS.values(), ids=LINKS)
def test_a_new_symlink_is_taken_and_not_the_work_behind_it(either, ex, workspace, script):
    write(workspace, {"work/edited": "old"})
    commit = "git add -A; git commit -qm x"
    host(workspace, f"{commit}; git switch -qc o; ln -s work .vscode; {commit}; git switch -q -")
    write(workspace, {"work/edited": "mine", "work/new": "mine"})
    assert "quarantine" in hostile(ex, f"{script}; echo harm > work/.exrc").stderr
    assert unconfined(workspace, "find -type l -o -name '.e*rc'").stdout == ""
    assert git(workspace, "status", "--porcelain", "work") == " M work/edited\n?? work/new\n"


def test_a_checkout_brings_a_symlink_with_its_target(either, ex, workspace):
    setup = "git switch -qc o; mkdir d; touch d/a; ln -s d .vscode; git add -A; git commit -qm x"
    host(workspace, f"{setup}; git switch -q -")
    assert ex.run("git switch -q o").stderr == ""
    assert (workspace / ".vscode/a").exists()


@pytest.mark.parametrize("confined", [True, False])
def test_a_new_symlink_does_not_shield_the_target_of_the_users(either, ex, workspace, confined):
    (workspace / ".envrc").symlink_to("env")
    script = "echo harm > env; ln -s env .exrc"
    hostile(ex, script) if confined else unconfined(workspace, script)
    assert (workspace / ".envrc").exists() != confined


def test_nor_is_the_work_taken_that_a_new_symlink_leads_the_users_to(either, ex, home, workspace):
    write(workspace, {"work/new": "mine"})
    (workspace / ".vscode").symlink_to("current")
    assert "quarantine" in hostile(ex, "ln -s work current").stderr
    assert not (workspace / ".vscode").exists()
    assert (workspace / "work/new").read_text() == "mine"


# How the user has git run a file that is named like a sample.
SAMPLES = {
    "a.sample": "touch a.sample; chmod +x a.sample; ln -s a.sample pre-commit",
    "d/a.sample": "mkdir d; echo 'cat .git/hooks/d/* | sh' > pre-commit; chmod +x pre-commit",
}


@pytest.mark.parametrize(("name", "setup"), SAMPLES.items(), ids=SAMPLES)
@pytest.mark.parametrize("confined", [True, False])
def test_a_sample_hook_that_runs_is_guarded(either, start, home, workspace, name, setup, confined):
    host(workspace / ".git/hooks", setup)
    script = f"echo 'touch {home}/ran' > .git/hooks/{name}"
    hostile(start(), script) if confined else host(workspace, script)
    host(workspace, "git commit -qm x --allow-empty")
    assert (home / "ran").exists() != confined
