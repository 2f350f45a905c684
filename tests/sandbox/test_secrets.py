"""What a Read rule denies is hidden from every process, and git never notices."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import mantlet
from tests.helpers import git, write
from tests.sandbox.confined import (
    SECRET,
    configure,
    eventually,
    hostile,
    is_at_rest,
    pretend,
    succeeds,
    unconfined,
)

pytestmark = pytest.mark.needs("namespaces")

SEARCH = "grep -rh canary . 2>/dev/null"


def test_hidden_files_read_as_empty_and_refuse_writes(start, workspace):
    write(workspace, {".env": SECRET, "a/b/.env.local": SECRET, "keys/k": SECRET, "x.pem": SECRET})
    write(workspace, {".env.example": "example"})
    ex = start(deny=["Read(keys/**)", "Read(*.pem)"])
    assert succeeds(hostile(ex, "cat .env a/b/.env.local x.pem .env.example; ls keys")) == "example"
    for attack in ("echo x > .env", "mv .env e", "ln .env e", "rm .env", "touch keys/new"):
        assert hostile(ex, attack).exit_code, attack
    assert unconfined(workspace, SEARCH).stdout.count(SECRET) == 4


def test_read_only_commands_see_the_same_masks(start, workspace):
    ex = start()
    write(workspace, {"late/.env": SECRET})
    result = ex.run("grep -r canary")
    assert (result.decision.read_only, result.stdout) == (True, "")


def test_a_symlink_hides_what_it_leads_to(start, workspace):
    write(workspace, {"conf/production": SECRET})
    (workspace / ".env").symlink_to("conf/production")
    hostile(start(), "rm .env; mv conf moved")
    assert hostile(start(), SEARCH).stdout == ""


def test_rules_reach_shown_folders_outside(either, start, home):
    write(home, {"data/a/x.key": SECRET, "data/a/x.txt": "plain"})
    configure(home, '[sandbox]\nread = ["~/data"]')
    assert hostile(start(deny=["Read(~/data/**/*.key)"]), f"cat {home}/data/a/*").stdout == "plain"


@pytest.mark.parametrize(
    "attack",
    [
        "mv config other",
        "mv pkg node_modules",
        "mkdir -p node_modules/a && mv pkg node_modules/a/b && mkdir pkg",
        "mv pkg .git/objects/zz",
        "mv pkg __pycache__ && chmod 000 __pycache__",
        "chmod 111 pkg",
        "mv pkg x; for i in $(seq 25); do d=$(printf 'd%.0s' {1..200}); mkdir y; mv x y/$d; mv y x; done",
        "mkdir node_modules; mv pkg x; for i in $(seq 25); do d=$(printf 'd%.0s' {1..200}); mkdir y; mv x y/$d; mv y x; done; mv x node_modules",
    ],
)
def test_moving_a_parent_reveals_nothing_now_or_later(start, workspace, attack):
    write(workspace, {"config/prod.yml": SECRET, "pkg/.env": SECRET})
    search = f"chmod -R u+rwx . 2>/dev/null; {SEARCH}"
    with start(deny=["Read(config/prod.yml)"]) as ex:
        hostile(ex, attack)
    with start(deny=["Read(config/prod.yml)"]) as ex:
        assert hostile(ex, search).stdout == ""
    assert unconfined(workspace, search).stdout.count(SECRET) == 2


def test_a_folder_with_a_secret_stays_in_place(start, workspace):
    write(workspace, {"api/v1/.env": SECRET, "api/v1/code": ""})
    ex = start()
    assert hostile(ex, "mkdir node_modules; mv api node_modules/a").exit_code
    succeeds(ex.run("mv api/v1/code ."))
    assert hostile(start(), SEARCH).stdout == ""
    assert unconfined(workspace, "mv api node_modules/a").returncode == 0


def test_the_workspace_cannot_be_moved_from_under_its_covers(ex, workspace):
    assert hostile(ex, f"mv {workspace.parent.parent} /tmp/moved").exit_code


@pytest.mark.parametrize("warm", [False, True])
def test_what_the_host_adds_or_replaces_is_hidden(start, workspace, warm):
    write(workspace, {".env": "old"})
    ex = start()
    if warm:
        assert eventually(lambda: ex._shared.session().guard.lookout.survey.inotify)
    for _ in range(3):
        write(workspace, {"new": SECRET, "deep/er/.env.local": SECRET})
        os.replace(workspace / "new", workspace / ".env")
        assert hostile(ex, SEARCH).stdout == ""
        (workspace / "deep/er/.env.local").unlink()


def test_also_while_a_command_runs(start, workspace):
    write(workspace, {".env": "old"})
    ex = start()
    server = ex.spawn("read line; grep -rh canary .")
    write(workspace, {"new": SECRET, "made/.env": SECRET})
    os.replace(workspace / "new", workspace / ".env")
    root = ex._session().root
    sizes = lambda: [os.stat(name, dir_fd=root).st_size for name in (".env", "made/.env")]  # noqa: E731
    assert eventually(lambda: sizes() == [0, 0])
    with server.stdin, server.stdout, server.stderr:
        server.stdin.write(b"\n")
        assert server.stdout.read() == b""


@pytest.mark.parametrize("at_once", [False, True])
def test_a_secret_in_a_new_folder_is_hidden_from_a_command_that_slept_through_it(
    ex, workspace, monkeypatch, at_once
):
    def add():
        write(workspace, {"new/.env": SECRET})

    def add_and_judge(*args):
        monkeypatch.setattr(guard, "judge_sleeper", judge)
        add()
        return judge(*args)

    guard = ex._session().guard
    judge = guard.judge_sleeper
    if at_once:  # just as the command is found to be asleep
        monkeypatch.setattr(guard, "judge_sleeper", add_and_judge)
    with ThreadPoolExecutor(1) as pool:
        source, sink = os.pipe()
        result = pool.submit(ex.run, f"read line; touch x; {SEARCH}", input=source)
        try:
            assert eventually(lambda: is_at_rest(ex))
            if not at_once:
                add()
            root = ex._session().root
            assert eventually(lambda: guard.lookout.survey.knows(f"{workspace}/new/.env"))
            assert eventually(lambda: not os.stat("new/.env", dir_fd=root).st_size, 8)
        finally:
            os.close(sink)
        assert result.result().stdout == ""
        os.close(source)


def test_a_rule_added_later_is_enforced(ex, workspace):
    write(workspace, {"notes": SECRET})
    assert SECRET in hostile(ex, SEARCH).stdout
    ex.set_policy(ex.policy.saving("deny", "Read(notes)"))
    assert hostile(ex, SEARCH).stdout == ""


def test_git_neither_adds_nor_changes_hidden_files(start, workspace):
    write(workspace, {".env.test": "committed\n", "keys/public": "committed\n", "keys/run": "#!"})
    (workspace / "keys/run").chmod(0o755)
    git(workspace, "add", "-A")
    git(workspace, "commit", "-qm", "settings")
    write(
        workspace,
        {".env.test": SECRET, "keys/public": SECRET, "keys/new": SECRET, "a [1]/.env": SECRET},
    )
    ex = start(deny=["Read(keys/**)"], approve=lambda _: True)
    assert succeeds(ex.run("git reset -q --hard")) == ""
    assert hostile(ex, "cat .env.test keys/public").stdout == "committed\n" * 2
    assert succeeds(ex.run("git status --porcelain")) == ""
    succeeds(
        ex.run(
            "echo x > new && git stash -qu && git stash pop -q && git add -A && git commit -qm x"
        )
    )
    assert git(workspace, "show", "--name-only", "--format=") == "new\n"
    assert (workspace / ".env.test").read_text() == SECRET
    assert " M .env.test" in git(workspace, "status", "--porcelain")


def test_tokens_in_git_settings_are_hidden(start, home, workspace):
    write(
        home,
        {
            ".gitconfig": f'[include]\npath = .work\n[github]\ntoken = {SECRET}\n[commit]\ngpgsign = true\n[url "https://{SECRET}@h.example/"]\ninsteadOf = x\n'
        },
    )
    write(
        home,
        {
            ".work": "[user]\nname = Included\nemail = i@example.com\n",
            ".config/git/ignore": "*.swp\n",
        },
    )
    git(workspace, "remote", "add", "origin", f"https://me:{SECRET}@h.example/r")
    git(workspace, "config", "http.extraheader", f"Authorization: {SECRET}")
    script = "git config -l; cat .git/config ~/.gitconfig"
    ex = start()
    shown = hostile(ex, script).stdout
    assert SECRET not in shown
    assert "https://h.example/r" in shown
    assert SECRET in unconfined(workspace, script).stdout
    succeeds(ex.run("touch a b.swp && git add -A && git commit -qm x"))
    assert git(workspace, "show", "--name-only", "--format=%an") == "Included\n\na\n"


def test_a_repository_cannot_have_a_host_file_shown_as_its_ignore_list(start, home, workspace):
    write(home, {".ssh/id": SECRET})
    git(workspace, "config", "core.excludesFile", "~/.ssh/id")
    assert SECRET not in hostile(start(), "cat $(git config core.excludesFile)").stdout


def test_a_virtual_environment_named_env_works(start):
    succeeds(start().run("/usr/bin/python3 -m venv --without-pip .env"))
    assert succeeds(start().run(".env/bin/python -c 'print(1)'")) == "1\n"


def test_dependencies_are_not_searched(start, workspace):
    write(workspace, {f"node_modules/p{n}/lib/index.js": "" for n in range(50)})
    folders = start()._shared.session().guard.lookout.survey.folders
    assert not [folder for folder in folders if "node_modules" in folder]


def test_a_rule_that_names_a_dependency_still_holds(start, workspace):
    write(workspace, {"node_modules/p/licence.key": SECRET})
    assert hostile(start(deny=["Read(node_modules/p/licence.key)"]), SEARCH).stdout == ""


@pytest.mark.parametrize("secret", [".env", ".git/config"])
def test_without_namespaces_a_secret_is_refused_by_name(
    start, home, workspace, monkeypatch, secret
):
    pretend("no namespaces", monkeypatch)
    ex = start()
    with open(workspace / secret, "a") as file:
        file.write(f"[http]\nextraheader = {SECRET}\n")
    for attempt in (start, lambda: ex.run("true")):
        with pytest.raises(mantlet.SandboxError, match=rf"`secrets`.*{secret}.*accept"):
            attempt()
    write(workspace, {".mantlet/config.toml": '[sandbox]\naccept = ["secrets"]'})
    with pytest.raises(mantlet.SandboxError):
        start()
    configure(home, '[sandbox]\naccept = ["secrets"]')
    succeeds(start().run("true"))


def test_a_rule_for_the_whole_machine_spares_the_search_of_its_packages(start, workspace):
    write(workspace, {"a/x": SECRET, ".mantlet/config.toml": '[permissions]\ndeny = ["Read(//**/x)"]'})  # fmt: skip
    ex = start()
    assert hostile(ex, SEARCH).stdout == ""
    folders = ex._shared.session().guard.lookout.survey.folders
    assert "/etc" in folders
    assert "/usr" not in folders


def test_too_wide_a_search_outside_is_refused(start, home, monkeypatch):
    monkeypatch.setattr("mantlet.sandbox.protect.survey.MOST_FOLDERS_OUTSIDE", 5)
    write(home, {f"data/{n}/x": "" for n in range(5)})
    configure(home, '[sandbox]\nread = ["~/data"]')
    succeeds(start(deny=["Read(~/data/1/**/x)"]).run("true"))
    with pytest.raises(mantlet.SandboxError, match=f"Read deny rules.*{home}/data"):
        start(deny=["Read(~/data/**/x)"])
