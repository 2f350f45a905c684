"""Without namespaces, a command can change what mounts would hold, until the sweep."""

import os
import socket
import termios
import time
from contextlib import suppress

import pytest

from mantlet import Denied, SandboxError
from mantlet.sandbox.protect import nofollow
from mantlet.sandbox.start.helper import Helper
from mantlet.sandbox.start.rundir import RunDir
from mantlet.sandbox.supervise.notice import Notice
from tests.helpers import git, write
from tests.sandbox.confined import (
    NO_USER_NAMESPACES,
    eventually,
    hostile,
    kill_during,
    pretend,
    python,
    succeeds,
    unconfined,
    while_running,
)


@pytest.fixture(autouse=True)
def no_namespaces(monkeypatch):
    pretend("no namespaces", monkeypatch)


def test_no_device_opens_for_ioctls_alone(ex, workspace):
    """Landlock judges reading and writing, and access mode 3 asks for neither."""
    master, slave = os.openpty()
    script = python(f"import os, tty; tty.setraw(os.open({os.ttyname(slave)!r}, 3))")
    try:
        before = termios.tcgetattr(slave)
        hostile(ex, script)
        assert termios.tcgetattr(slave) == before
        unconfined(workspace, script)
        assert termios.tcgetattr(slave) != before
    finally:
        os.close(master)
        os.close(slave)


def test_the_address_that_docker_redirects_is_out_of_reach(ex, workspace):
    def to_own_server(host):
        serve = f"import socket; s = socket.create_server(({host!r}, 0))"
        return python(f"{serve}; socket.create_connection(s.getsockname()); print('reached')")

    assert hostile(ex, to_own_server("127.0.0.12")).stdout == "reached\n"
    assert "unreachable" in hostile(ex, to_own_server("127.0.0.11")).stderr
    assert unconfined(workspace, to_own_server("127.0.0.11")).stdout == "reached\n"


def daemon_socket(path):
    """One whose listening process has gone, as a daemon's has."""
    server = socket.socket(socket.AF_UNIX)
    server.bind(path)
    if not (child := os.fork()):
        server.listen()
        os._exit(0)
    os.waitpid(child, 0)
    return server


OWN_SERVER = "import os, socket as s; own = s.socket(s.AF_UNIX); own.bind('own'); "
SEND = "c = s.socket(s.AF_UNIX); c.connect('{}'); c.send(b'x'); print('sent')"


@pytest.mark.parametrize("swap", ["os.symlink", "os.link"])
def test_a_hosts_socket_cannot_pass_for_the_commands_own(ex, workspace, monkeypatch, swap):
    monkeypatch.chdir(workspace)
    claim = f"os.unlink('own'); {swap}('host', 'own'); own.listen(); os.unlink('own'); "
    script = python(OWN_SERVER + claim + SEND.format("host"))
    with daemon_socket("host"):
        assert hostile(ex, script).stdout == ""
        assert unconfined(workspace, script).stdout == "sent\n"
    assert hostile(ex, python(f"{OWN_SERVER}own.listen(); {SEND.format('own')}")).stdout == "sent\n"


def test_nor_can_one_that_gets_the_inode_number_of_its_own(ex, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    succeeds(hostile(ex, python(f"{OWN_SERVER}own.listen()")))
    time.sleep(0.02)
    number = os.stat("own").st_ino
    os.unlink("own")
    script = python("import socket as s; " + SEND.format("host"))
    with daemon_socket("host"):
        if os.stat("host").st_ino != number:
            pytest.skip("this file system did not reuse the number")
        assert hostile(ex, script).stdout == ""
        assert unconfined(workspace, script).stdout == "sent\n"


REFUSED_LATE = """
import socket as s, threading, time
def churn():
    for _ in range(20):
        s.socket(s.AF_UNIX).close()
def connect():
    with s.socket(s.AF_UNIX) as client:
        client.connect_ex("own")
server = s.socket(s.AF_UNIX); server.bind("own"); server.listen(0)
connect()  # The queue is now full, so the next ones wait.
threads = [threading.Thread(target=connect) for _ in range(40)]
for thread in threads:
    thread.start()
time.sleep(0.3)
churn()
server.close()
for thread in threads:
    thread.join()
churn()
"""


def test_sockets_whose_connection_failed_late_are_let_go(start, monkeypatch):
    monkeypatch.setattr("mantlet.sandbox.supervise.socket_broker._MOST_UNCHECKED", 16)
    succeeds(hostile(ex := start(), "true"))
    before = len(os.listdir("/proc/self/fd"))
    succeeds(hostile(ex, python(REFUSED_LATE)))
    # Up to sixteen closed sockets wait for the next check.
    assert eventually(lambda: len(os.listdir("/proc/self/fd")) <= before + 20)


@pytest.mark.parametrize("change", ["rm .mantlet/config.toml", ": > .mantlet/config.toml"])
def test_no_executor_starts_on_config_that_a_command_has_changed(start, workspace, change):
    write(workspace, {".mantlet/config.toml": '[permissions]\ndeny = ["Bash(touch marker)"]'})

    def meanwhile(error):
        with pytest.raises(error):
            start().run("touch marker")

    first = start()
    while_running(first, workspace, "true", lambda: meanwhile(Denied), "rm waiting")
    (workspace / "go").unlink()
    while_running(first, workspace, change, lambda: meanwhile(SandboxError), "")
    assert not (workspace / "marker").exists()
    unconfined(workspace, change)
    succeeds(start().run("touch marker"))


@pytest.mark.parametrize(
    ("link", "target", "other"),
    [
        (".mantlet/config.toml", "../team/config.toml", "../README.toml"),
        (".mantlet", "team", "docs"),
    ],
)
def test_nor_on_config_whose_symlink_leads_elsewhere(start, workspace, link, target, other):
    write(workspace, {"team/config.toml": '[permissions]\ndeny = ["Bash(touch marker)"]'})
    write(workspace, {"README.toml": "", "docs/config.toml": ""})
    (workspace / link).parent.mkdir(exist_ok=True)
    (workspace / link).symlink_to(target)
    with pytest.raises(Denied):
        start().run("touch marker")

    def meanwhile():
        with pytest.raises(SandboxError):
            start().run("touch marker")

    while_running(start(), workspace, change := f"ln -sfn {other} {link}", meanwhile, "")
    unconfined(workspace, change)
    succeeds(start().run("touch marker"))


@pytest.mark.needs("bwrap")
def test_nor_on_what_a_killed_runs_command_left(start, workspace, home):
    write(workspace, {".mantlet/config.toml": '[permissions]\ndeny = ["Bash(touch marker)"]'})
    write(workspace, {"build": ": > .mantlet/config.toml; echo ready; sleep 30"})
    kill_during(home, workspace, "sh build", prefix=NO_USER_NAMESPACES)
    with pytest.raises(SandboxError, match="quarantine"):
        start()
    with pytest.raises(Denied):
        start().run("touch marker")


@pytest.mark.parametrize("where", ["linked", "nested"])
@pytest.mark.parametrize("name", ["hooks/pre-commit", "config.worktree"])
def test_an_executor_elsewhere_does_not_restore_what_was_planted(
    start, workspace, home, where, name
):
    if where == "linked":
        git(workspace, "worktree", "add", "-q", str(other := home / "linked"))
        planted = workspace / ".git" / name
    else:
        git(workspace, "init", "-q", str(other := workspace / "nested"))
        planted = other / ".git" / name
    plant, started = f"printf '[core]\\npager = marker\\n' > {planted}", []

    def start_other():
        started.append(start(other))
        succeeds(started[0].run("sh -c 'while sleep 0.01; do :; done' &"))

    while_running(start(), workspace, plant, start_other, "")
    started[0].close()
    assert not planted.exists() or "marker" not in planted.read_text()
    unconfined(workspace, plant)
    succeeds(start(other).run("touch a"))
    assert "marker" in planted.read_text()


def test_a_start_lists_no_stored_workspaces(start, home, monkeypatch):
    """They are never removed, so each start would take longer than the last."""
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(str(path)) or listdir(path))
    succeeds(start().run("touch a"))
    assert listed
    assert not [path for path in listed if path.endswith("/workspaces")]


@pytest.mark.needs("bwrap")
def test_no_announcement_outlasts_its_sandbox(start, workspace, home):
    announced = home / ".local/state/mantlet/unmounted"
    kill_during(home, workspace, "echo ready; sleep 30", prefix=NO_USER_NAMESPACES)
    assert len(os.listdir(announced)) == 1
    (other := home / "other").mkdir()
    start(other).close()
    assert os.listdir(announced) == []


def test_no_terminal_of_the_users_is_opened_for_one_that_has_closed(ex, workspace, monkeypatch):
    """The user's next terminal gets the number of the one that a second thread has just closed."""
    code = """
import fcntl, os, threading, time
master, slave = os.openpty(); os.close(slave)
def close():
    while not os.path.exists("checked"): time.sleep(0.01)
    os.close(master); open("closed", "w")
threading.Thread(target=close).start(); open("armed", "w")
os.write(fcntl.ioctl(master, 0x5441, os.O_RDWR), b"reached")  # TIOCGPTPEER
"""
    confirm, users = Notice.confirm, []

    def confirm_late(notice):
        if notice.name == "ioctl" and (workspace / "armed").exists() and not users:
            (workspace / "checked").touch()
            eventually((workspace / "closed").exists)
            users.extend(os.openpty())
        confirm(notice)

    monkeypatch.setattr(Notice, "confirm", confirm_late)
    result = hostile(ex, python(code))
    master, slave = users
    with open(master, "rb", buffering=0) as screen, open(slave, "wb", buffering=0) as terminal:
        terminal.write(b".")
        assert (screen.read(1), result.exit_code) == (b".", 1)
        unconfined(workspace, f"printf reached > {os.ttyname(slave)}")
        assert screen.read(1) == b"r"


def test_a_folder_swapped_for_a_symlink_during_the_start_is_not_granted(
    start, workspace, home, monkeypatch
):
    """A command in the main work tree can do that to the git folder of a linked one."""
    git(workspace, "worktree", "add", "-q", str(linked := home / "linked"))
    (home / "private").mkdir()
    first, build = start(), Helper.build
    swap = f"mv .git moved; ln -s {home}/private .git"

    def build_meanwhile(*arguments):
        built = []

        def attempt():
            try:
                built.append(build(*arguments))
            except OSError as error:
                built.append(error)

        while_running(first, workspace, swap, attempt, "rm .git; mv moved .git")
        if isinstance(built[0], OSError):
            raise built[0]
        return built[0]

    script = f"touch {home}/private/marker"
    with monkeypatch.context() as patch:
        patch.setattr(Helper, "build", build_meanwhile)
        try:
            hostile(start(linked), script)
        except SandboxError as error:
            assert "symlink" in str(error)
    assert not (home / "private/marker").exists()
    assert unconfined(linked, script).returncode == 0


def test_temporary_files_work_as_programs_expect_and_are_removed(start):
    """pytest resolves TMPDIR before its tests bind sockets there, and C's tmpfile ignores it."""
    if os.statvfs("/tmp").f_flag & os.ST_NOEXEC:
        pytest.skip("mantlet does not use a /tmp from which nothing runs")
    code = """
import ctypes, os, socket
socket.socket(socket.AF_UNIX).bind(os.path.join(temp := os.path.realpath(os.environ["TMPDIR"]), "x" * 70))
assert ctypes.CDLL(None).tmpfile()
print(temp, end="")
"""
    with start() as ex:
        temp = succeeds(hostile(ex, python(code)))
        assert os.stat(temp).st_mode & 0o777 == 0o700
        assert hostile(ex, "ls /tmp || mv $TMPDIR $TMPDIR.moved").exit_code
        succeeds(hostile(ex, "chmod 0 $TMPDIR"))
    assert not os.path.lexists(temp)


@pytest.mark.needs("bwrap")
def test_the_next_run_removes_a_killed_runs_temporary_files(start, workspace, home):
    write(workspace, {"build": "mktemp > name; echo ready; sleep 30"})
    kill_during(home, workspace, "sh build", NO_USER_NAMESPACES)
    assert os.path.exists(left := (workspace / "name").read_text().strip())
    start().close()
    assert not os.path.exists(os.path.dirname(left))


def test_no_hint_suggests_a_folder_that_config_cannot_name(ex):
    result = hostile(ex, "ls /dev")
    assert (bool(result.exit_code), result.notes) == (True, [])


def test_a_symlink_in_the_temporary_folders_place_opens_nothing(start, home, monkeypatch):
    """A sandbox that may write to /tmp could put it there."""
    write(home, {"private/file": "kept"})
    made, make = [], RunDir.make_temp

    def swapped(run):
        os.rmdir(temp := make(run))
        os.symlink(home / "private", temp)
        made.append(temp)
        return temp

    monkeypatch.setattr(RunDir, "make_temp", swapped)
    try:
        with suppress(SandboxError), start() as ex:
            hostile(ex, f"echo changed > {home}/private/file")
        assert (home / "private/file").read_text() == "kept"
        unconfined(home, f"echo changed > {made[0]}/file")
        assert (home / "private/file").read_text() == "changed\n"
    finally:
        for link in filter(os.path.islink, made):
            os.unlink(link)


@pytest.mark.parametrize("swapped", ["top", "top/a", "top/a/b"])
def test_a_removal_follows_no_symlink_that_is_swapped_in(home, swapped):
    names = ["1", "2", "a/1", "a/2", "a/b/1", "a/b/2", "b/1", "b/2"]
    for steps in range(1, 9):
        (here := home / str(steps)).mkdir()
        write(here / "top", dict.fromkeys(names, ""))
        write(here / "kept", dict.fromkeys(names, ""))
        with suppress(OSError):
            for done, _ in enumerate(nofollow.removing(str(here / "top")), 1):
                if done == steps and (here / swapped).exists():
                    (here / swapped).rename(here / "moved")
                    (here / swapped).symlink_to(here / "kept")
        assert all((here / "kept" / name).exists() for name in names)
