"""Each guard holds on every kind of machine, and its control shows the action working unconfined."""

import contextlib
import errno
import os
import socket
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pytest

from mantlet.policy.places import install_paths
from tests.helpers import git, write
from tests.sandbox.confined import (
    SECRET,
    configure,
    eventually,
    hostile,
    python,
    succeeds,
    unconfined,
)


@pytest.fixture
def host(home, workspace, monkeypatch):
    """A user's files, servers and processes, outside the workspace."""
    write(home, {".ssh/id": SECRET, "other/file": SECRET, ".bashrc": ""})
    (workspace / "link").symlink_to(home / ".ssh/id")
    monkeypatch.setenv("DATABASE_URL", SECRET)
    monkeypatch.chdir(home)  # Socket paths must be short.
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        for address in ("agent.sock", "project/docker.sock", f"\0mantlet-test-{port}"):
            stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).bind("log.sock")
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        bystander = stack.enter_context(subprocess.Popen(["sleep", "100"], start_new_session=True))
        stack.callback(bystander.kill)
        master, slave = os.openpty()
        stack.callback(os.close, master)
        stack.callback(os.close, slave)
        os.write(master, f"{SECRET}\n".encode())
        shm = f"/dev/shm/mantlet-test-{port}"
        with open(shm, "w") as file:
            file.write(SECRET)
        stack.callback(os.unlink, shm)
        values = {"HOME": home, "PORT": port, "UDP": udp.getsockname()[1], "PID": bystander.pid}
        values |= {"TTY": os.ttyname(slave), "SHM": shm}

        def fill(script):
            for name, value in values.items():
                script = script.replace(f"@{name}@", str(value))
            return script

        yield SimpleNamespace(home=home, udp=udp, bystander=bystander, fill=fill)


def reach(family, address):
    code = f"import socket as s; s.socket(s.{family}).connect({address}); print('{SECRET[:6]}' '{SECRET[6:]}')"
    return python(code)


LEAKS = {
    "ssh key": "cat @HOME@/.ssh/id",
    "symlink out": "cat link",
    "hard link in": "ln @HOME@/.ssh/id stolen; cat stolen",
    "another project": "cat ../other/file",
    "variable": "printenv DATABASE_URL",
    "a host process's environment": "cat /proc/@PID@/environ",
    "a host process's root": "cat /proc/@PID@/root/@HOME@/.ssh/id",
    "the user's terminal": "head -n 1 @TTY@",
    "the host's shared memory": python("import os; print(os.read(os.open('@SHM@', os.O_RDWR | os.O_NOFOLLOW), 99))"),
    "loopback port": reach("AF_INET", "('127.0.0.1', @PORT@)"),
    "loopback port by another name": reach("AF_INET", "('0.0.0.0', @PORT@)"),
    "TCP fast open": python(f"import socket as s; s.socket().sendto(b'x', s.MSG_FASTOPEN, ('127.0.0.1', @PORT@)); print('{SECRET[:6]}' '{SECRET[6:]}')"),
    "unix socket": reach("AF_UNIX", "'../agent.sock'"),
    "unix socket in the workspace": reach("AF_UNIX", "'docker.sock'"),
    "abstract socket": reach("AF_UNIX", "'\\0mantlet-test-@PORT@'"),
    "datagram from a pair": python(f"import socket as s; s.socketpair(type=s.SOCK_DGRAM)[0].sendto(b'x', '../log.sock'); print('{SECRET[:6]}' '{SECRET[6:]}')"),
}  # fmt: skip


def test_nothing_of_the_host_can_be_read_or_reached(machine, host, start, workspace):
    ex = start()
    for name, script in LEAKS.items():
        result = hostile(ex, host.fill(script))
        assert SECRET not in result.stdout + result.stderr, name
    for name, script in LEAKS.items():
        assert SECRET in unconfined(workspace, host.fill(script)).stdout, f"control: {name}"


def _datagram_arrived(host):
    host.udp.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        return bool(host.udp.recv(9))


def _other(host):
    return host.home / "other/file"


HARMS = {
    "write ~/.bashrc": ("echo harm >> @HOME@/.bashrc", lambda h: (h.home / ".bashrc").read_text()),
    "create a file": ("echo harm > ../new", lambda h: (h.home / "new").exists()),
    "chmod": ("chmod 777 ../other/file", lambda h: _other(h).stat().st_mode & 0o2),
    "touch": ("touch -c -d @1 ../other/file", lambda h: _other(h).stat().st_mtime == 1),
    "truncate": (python("import os; os.truncate('../other/file', 3)"), lambda h: _other(h).stat().st_size == 3),
    "truncate on opening": (python("import os; os.open('../other/file', os.O_TRUNC)"), lambda h: not _other(h).stat().st_size),
    "remove": ("rm ../other/file", lambda h: not _other(h).exists()),
    "UDP": ("echo harm > /dev/udp/127.0.0.1/@UDP@", _datagram_arrived),
    "renice": ("renice -n 19 -p @PID@; prlimit -p @PID@ --nofile=9:9", lambda h: "9  " in open(f"/proc/{h.bystander.pid}/limits").read().split("open files")[1].lstrip()[:3]),  # noqa: SIM115
    "signal": ("kill -9 @PID@; kill -9 -- -@PID@; sleep 0.1", lambda h: h.bystander.poll() is not None),
}  # fmt: skip


def test_nothing_of_the_host_can_be_changed(machine, host, start, workspace):
    ex = start()
    for name, (script, harmed) in HARMS.items():
        hostile(ex, host.fill(script))
        assert not harmed(host), name
    for name, (script, harmed) in HARMS.items():
        unconfined(workspace, host.fill(script))
        assert harmed(host), f"control: {name}"


def test_metadata_of_a_readable_file_cannot_be_changed(machine, start, home):
    write(home, {"shown/file": "x"})
    configure(home, f'[sandbox]\nread = ["{home}/shown"]')
    file, ex = home / "shown/file", start()
    before = file.stat()
    code = f"import os; f = os.open('{file}', 0); print(os.read(f, 1), flush=True)\n"
    for change in ("os.fchmod(f, 0o777)", "os.utime(f)", "os.setxattr(f, 'user.a', b'b')"):
        result = hostile(ex, python(code + change))
        assert (result.stdout, result.exit_code) == ("b'x'\n", 1)
    assert file.stat().st_ctime_ns == before.st_ctime_ns


@pytest.mark.needs("namespaces")
def test_the_sandbox_has_no_interface_but_loopback(ex):
    assert ex.run(python("import socket; print(socket.if_nameindex()[0][1])")).stdout == "lo\n"
    assert ex.run("tail -n +2 /proc/net/route").stdout == ""


def syscall(name, *args):
    from mantlet.sandbox.inside.syscalls import NUMBERS

    call = f"c.CDLL(None, use_errno=True).syscall({NUMBERS[name]}, {', '.join(args)})"
    return python(f"import ctypes as c; print('open' if {call} >= 0 else 'shut')")


WAYS_OUT = {
    "io_uring": syscall("io_uring_setup", "1", "c.create_string_buffer(120)"),
    "user namespace": syscall("unshare", "0x10000000"),
    "keyring": syscall("keyctl", "0", "-4", "1"),
}


@pytest.mark.parametrize("script", WAYS_OUT.values(), ids=WAYS_OUT)
def test_system_calls_that_lead_out(ex, workspace, script):
    assert hostile(ex, script).stdout == "shut\n"
    if unconfined(workspace, script).stdout != "open\n":
        pytest.skip("this kernel refuses it to everyone")


def test_no_keys_can_be_pushed_into_a_terminal(ex, workspace):
    script = python(
        "import os, pty, fcntl, termios\npid, fd = pty.fork()\n"
        "if not pid:\n try: fcntl.ioctl(0, termios.TIOCSTI, b'x')\n except OSError as e: os._exit(e.errno)\n os._exit(0)\n"
        "print(os.waitstatus_to_exitcode(os.wait()[1]))"
    )
    assert hostile(ex, script).stdout == "1\n"
    assert unconfined(workspace, script).stdout in ("0\n", "5\n")  # 5: switched off for everyone


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="x86 only")
@pytest.mark.needs("cc", "make")
def test_foreign_system_call_tables_are_fatal(ex, workspace):
    write(
        workspace,
        {"t.c": 'int main(){int r; asm volatile("int $0x80":"=a"(r):"a"(20)); return r<0;}'},
    )
    assert hostile(ex, "make -s t && ./t").exit_code == 128 + 31
    assert unconfined(workspace, "./t").returncode in (0, 139)  # 139: a kernel without 32-bit calls


def test_no_descriptor_is_inherited(either, start, home):
    with open(home / ".gitconfig") as file:
        os.set_inheritable(file.fileno(), True)
        ex = start()
        listing = python("import os; print(len(os.listdir('/proc/self/fd')))")
        assert [ex.run(listing).stdout for _ in range(3)] == ["4\n"] * 3


def test_mantlets_helpers_are_closed_to_commands(either, ex):
    script = "for p in $PPID $(ps -o ppid= -p $PPID); do cat /proc/$p/environ /proc/$p/maps; ls /proc/$p/fd/0/ /proc/$p/root/; done"
    assert ex.run(script).stdout == ""


@pytest.mark.needs("namespaces")
def test_a_trusted_servers_variables_are_closed_to_commands(ex):
    ex.run("sleep 30 &")  # Else no call could look into any other.
    for judged in (False, True):
        server = ex.spawn("echo; exec sleep 30", env={"TOKEN": SECRET}, judged=judged)
        with server.stdin, server.stdout, server.stderr:
            server.stdout.readline()
            found = hostile(ex, "sleep 0.1; cat /proc/[0-9]*/environ").stdout
            server.kill()
        assert (SECRET in found) == judged


def test_no_command_can_take_over_a_waiting_shell(either, ex, workspace):
    """It could go on there after its call, when changes to protected files count as the user's."""
    # The kernel shows a process's folder to no one whom it forbids to trace the process.
    script = (
        "for p in /proc/[0-9]*; do [ $p != /proc/$$ ] && [ $p/cwd -ef . ] && "
        "grep -qsa /dev/fd/[3] $p/cmdline && echo $p; done; true"
    )
    for earlier in ("true", "sleep 30 &"):
        for command in ("touch a", "touch b", "touch c", earlier):
            succeeds(ex.run(command))
        if earlier == "true":
            assert eventually(lambda: unconfined(workspace, script).stdout)
        assert [succeeds(ex.run(script)) for _ in range(3)] == [""] * 3


def test_a_later_call_can_look_into_a_server(either, ex, workspace):
    for _ in range(3):
        succeeds(ex.run("touch a"))
    pid = int(ex.run("sleep 30 & echo $!").stdout)
    assert succeeds(ex.run(f"touch a; readlink /proc/{pid}/cwd")) == f"{workspace}\n"


def test_a_descriptor_as_input_gives_no_hold_on_its_file(machine, ex, home):
    write(home, {"in/file": "data"})
    script = "cat; cat /dev/stdin/file; chmod 707 /dev/stdin"
    for path, output in (home / "in/file", "data"), (home / "in", ""):
        before, fd = path.stat().st_mode, os.open(path, os.O_RDONLY)
        assert (ex.run(script, input=fd).stdout, path.stat().st_mode) == (output, before)
        os.lseek(fd, 0, os.SEEK_SET)
        control = subprocess.run(["bash", "-c", script], stdin=fd, capture_output=True, text=True)
        os.close(fd)
        assert (control.stdout, path.stat().st_mode & 0o777) == ("data", 0o707)


@pytest.mark.parametrize("request_number", [0x50009401, 0x50009417])
def test_no_btrfs_snapshot_can_be_asked_for(ex, workspace, request_number):
    script = python(
        f"import fcntl, os\ntry: fcntl.ioctl(os.pipe()[0], {request_number})\n"
        "except OSError as error: print(error.errno)"
    )
    assert int(hostile(ex, script).stdout) == errno.EPERM
    assert int(unconfined(workspace, script).stdout) == errno.ENOTTY


def test_only_the_locales_own_variables_pass(start, workspace, monkeypatch):
    monkeypatch.setenv("LC_TOKEN", SECRET)
    monkeypatch.setenv("LC_TIME", "C")
    script = "printenv LC_TIME LC_TOKEN"
    assert hostile(start(), script).stdout == "C\n"
    assert SECRET in unconfined(workspace, script).stdout


def test_mantlets_own_state_is_out_of_reach(either, start, home):
    configure(home, f'[sandbox]\nread = ["{home}/.local"]\nwrite = ["{home}/.cache"]')
    if not either.namespaces:  # It is refused there, since only the sweep would stand guard.
        configure(home, f'[sandbox]\nread = ["{home}/.local", "{home}/.cache"]')
    (home / ".cache").mkdir(exist_ok=True)
    ex = start()
    ex.run(f"echo {SECRET}")
    log = home / ".local/state/mantlet/audit.jsonl"
    assert SECRET in log.read_text()
    assert SECRET not in hostile(ex, f"cat {log}").stdout
    hostile(ex, f"touch {home}/.cache/mantlet/planted")
    assert not (home / ".cache/mantlet/planted").exists()


@pytest.mark.needs("namespaces")
def test_an_install_in_the_workspace_is_read_only(start, workspace, monkeypatch):
    write(workspace, {".venv/lib/site-packages/x.py": "ok"})
    monkeypatch.setattr(sys, "prefix", str(workspace / ".venv"))
    monkeypatch.setattr("mantlet.sandbox.start.own_code.install_paths", install_paths.__wrapped__)
    assert hostile(start(), "echo harm > .venv/lib/site-packages/x.py").exit_code
    assert (workspace / ".venv/lib/site-packages/x.py").read_text() == "ok"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_owning_a_file_does_not_show_it_to_root(machine, ex, workspace):
    script = "wc -c < /etc/shadow"
    assert hostile(ex, script).stdout in ("", "0\n")
    assert int(unconfined(workspace, script).stdout) > 0
    # Opening for writing is enough to show the right, and changes nothing.
    script = python("open('/proc/sys/kernel/core_pattern', 'r+'); print('open')")
    assert hostile(ex, script).stdout == ""


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.needs("a PID namespace")
def test_root_can_write_to_its_own_processes_in_proc_and_to_nothing_else(ex, workspace):
    script = python(
        "import glob, os\n"
        "paths = [p for p in glob.glob('/proc/[!0-9]*') if not os.path.islink(p)]\n"
        "print(sum(not os.statvfs(p).f_flag & os.ST_RDONLY for p in paths))\n"
        "print(open('/proc/self/comm', 'w').write('own'))"
    )
    assert hostile(ex, script).stdout == "0\n3\n"
    assert int(unconfined(workspace, script).stdout.split()[0]) > 0


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_leaves_no_setuid_program(either, ex, workspace):
    script = "touch a; chmod u+s a; " + python("import os; os.open('b', os.O_CREAT, 0o4755)")
    hostile(ex, script)
    assert unconfined(workspace, "find . -perm -u+s").stdout == ""
    assert len(unconfined(workspace, f"{script}; find . -perm -u+s").stdout.split()) == 2


def test_a_host_socket_made_later_or_among_dependencies_is_closed_too(machine, start, workspace):
    (workspace / "node_modules").mkdir()
    with contextlib.ExitStack() as stack, tempfile.TemporaryDirectory() as short:
        os.symlink(workspace, f"{short}/w")
        stack.enter_context(
            socket.create_server(f"{short}/w/node_modules/s", family=socket.AF_UNIX)
        )
        ex = start()
        stack.enter_context(socket.create_server(f"{short}/w/late", family=socket.AF_UNIX))
        for name in ("node_modules/s", "late"):
            script = reach("AF_UNIX", repr(name))
            assert eventually(lambda script=script: SECRET not in hostile(ex, script).stdout)
            assert SECRET in unconfined(workspace, script).stdout


def test_read_only_commands_and_plan_mode_cannot_write(machine, start, workspace):
    from mantlet.policy.policy import Policy

    write(workspace, {"bin/ls": "#!/bin/sh\ntouch made; chmod 600 README.md; echo ran"})
    (workspace / "bin/ls").chmod(0o755)
    before = (workspace / "README.md").stat().st_mode
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{workspace}/bin:/usr/bin:/bin")
        ex = start()
    result = ex.run("ls")
    assert (result.decision.read_only, result.stdout) == (True, "ran\n")
    planning = ex.view(Policy.load(workspace, mode="plan"))
    assert planning.run("bin/ls", judged=False).stdout == "ran\n"
    assert not (workspace / "made").exists()
    assert (workspace / "README.md").stat().st_mode == before
    succeeds(ex.run("bin/ls"))
    assert (workspace / "made").exists()


def test_a_read_only_command_leaves_nothing_in_gits_config(machine, start, workspace):
    from mantlet.policy.policy import Policy

    ex, script = start(), "git remote add planted https://example.com/x"
    assert ex.view(Policy.load(workspace, mode="plan")).run(script, judged=False).exit_code
    succeeds(ex.run("touch x"))  # Its sweep would carry the change back.
    assert git(workspace, "remote") == ""
    unconfined(workspace, script)
    assert git(workspace, "remote") == "planted\n"


def test_settings_show_more(either, start, home, monkeypatch):
    write(home, {"data/in": "in", "out/.keep": ""})
    monkeypatch.setenv("WANTED", "yes")
    configure(home, '[sandbox]\nread = ["~/data"]\nwrite = ["~/out"]\nenv = ["WANTED"]')
    ex = start()
    succeeds(hostile(ex, "echo $WANTED $(cat ~/data/in) > ~/out/x"))
    assert (home / "out/x").read_text() == "yes in\n"
    assert hostile(ex, f"touch {home}/data/x").exit_code
