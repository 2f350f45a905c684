"""Ordinary work passes, on every kind of machine."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import SHARED, git, write
from tests.sandbox.confined import configure, hostile, python, succeeds

# Each is one session's commands. The last prints `done`.
WORK = {
    "commit": ["echo x > new && git add -A && git commit -qm new && git log -1 --format=%an | grep -q Test && echo done"],
    "no placeholders": ['test -z "$(git status --porcelain)" && test "$(ls -A | wc -l)" = 2 && echo done'],
    "branch, stash, rebase": ["git switch -qc t && echo y >> README.md && git stash -q && git stash pop -q && git commit -qam y && git rebase -q main && echo done"],
    "git init elsewhere": ['cd "$(mktemp -d)" && git init -q && git config a.b c && echo done'],
    "temp file lasts": ['f=$(mktemp) && echo done > "$f" && echo "$f" > where', 'cat "$(cat where)"'],
    "home is writable": ["mkdir -p ~/.tool && echo done > ~/.tool/x", "cat ~/.tool/x"],
    "venv": ["/usr/bin/python3 -m venv --without-pip .venv && .venv/bin/python -c 'print(\"done\")'"],
    "asyncio": [python("import asyncio; asyncio.run(asyncio.to_thread(print, 'done'))")],
    "multiprocessing": [python("import multiprocessing as m; print(m.get_context('spawn').Pool(2).map(str, ['done'])[0])")],
    "shared memory": [python("from multiprocessing.shared_memory import SharedMemory as S; a = S(create=True, size=4); a.buf[:] = b'done'; b = S(a.name); print(bytes(b.buf).decode()); a.unlink()")],
    "pty": [python("import os; a, b = os.openpty(); os.write(b, b'done'); print(os.read(a, 4).decode())")],
    "compile C": ["echo 'int main(){return 0;}' > t.c && make -s t && ./t && echo done"],
    "server reached later": [
        python("import socket, os; s = socket.create_server(('0.0.0.0', 0)); open('port', 'w').write(str(s.getsockname()[1]))\nif not os.fork(): s.accept()[0].sendall(b'done')"),
        python("import socket; print(socket.create_connection(('localhost', int(open('port').read()))).recv(4).decode())"),
    ],
    "free port": [python("import socket; s = socket.socket(); s.bind(('', 0)); p = s.getsockname()[1]; s.close(); socket.socket().bind(('', p)); print('done')")],
    "bind, then connect twice": [python("import socket as k; s = k.create_server(('127.0.0.1', 0)); c = k.socket(); c.bind(('127.0.0.1', 0)); c.connect(s.getsockname()); assert c.connect_ex(s.getsockname()) == 106; print('done')")],
    "socket in TMPDIR": [python("import multiprocessing as m; print(m.Manager().list(['done'])[0])")],
    "stop an earlier job": ["sleep 30 & echo $! > pid", 'ps -o comm= -p "$(cat pid)" | grep -q sleep && kill "$(cat pid)" && echo done'],
    "unix sockets": [python("import socket as k, tempfile, os\nfor p in tempfile.mkdtemp(dir='.') + '/s', '\\0' + os.urandom(8).hex():\n a = k.socket(k.AF_UNIX); a.bind(p); a.listen(); k.socket(k.AF_UNIX).connect(p)\nprint('done')")],
    "descriptors by name": ["diff <(echo a) <(echo a) && echo e > /dev/stderr && echo done > /dev/stdout"],
    "user name, nice": ["id -un >/dev/null && nice -n 5 taskset -c 0 echo done"],
    "sqlite": [python("import sqlite3; c = sqlite3.connect('d.db'); c.execute('pragma journal_mode=wal'); c.execute('create table t(a)'); print('done')")],
    "move and link": [python("import os; os.mkdir('b'); os.rename('README.md', 'b/r'); os.link('b/r', '.git/r'); os.truncate('b/r', 1); print('done')")],
    "tar, cp -a, touch, chmod": ["mkdir o && tar c README.md | tar x -C o && ln -s x o/l && cp -a o p && chmod 600 p/R* && touch -d @5 p/R* && test $(stat -c %a%Y p/R*) = 6005 && echo done"],
    "trace own child": ["strace -o /dev/null true && echo done"],
    "bytes that are not UTF-8": ["printf 'h\\xe9 \\xff\\n' >&2; echo done"],
}  # fmt: skip


@pytest.mark.needs("cc", "make", "ps", "strace")
@pytest.mark.parametrize("steps", WORK.values(), ids=WORK)
def test_ordinary_work(either, ex, steps):
    results = [ex.run(step, timeout=60) for step in steps]
    assert (succeeds(results[-1]), results[-1].notes) == ("done\n", [])


@pytest.mark.needs("ps")
def test_the_same_work_on_other_machines(machine, ex):
    for name in ("commit", "shared memory", "pty", "server reached later", "stop an earlier job", "unix sockets", "user name, nice", "tar, cp -a, touch, chmod", "move and link"):  # fmt: skip
        assert succeeds([ex.run(step, timeout=60) for step in WORK[name]][-1]) == "done\n", name


@pytest.mark.skipif(not SHARED.exists(), reason="the shared folder is absent")
@pytest.mark.needs("namespaces")
def test_workday():
    done = subprocess.run(
        [sys.executable, SHARED / "acceptance/workday.py"], capture_output=True, text=True
    )
    assert done.stdout == "work 24/24, guards 20/20\n"


def test_caches_last_per_workspace_and_the_rest_of_home_does_not(either, start, home):
    start().run("mkdir -p ~/.cache/t; echo kept > ~/.cache/t/x; echo gone > ~/.profile")
    assert start().run("cat ~/.cache/t/x ~/.profile").stdout == "kept\n"
    (other := home / "other").mkdir()
    assert start(other).run("cat ~/.cache/t/x").stdout == ""
    assert not (home / ".cache/t").exists()


def test_a_toolchain_on_path_runs_without_its_tokens(either, start, home, monkeypatch):
    write(home, {".cargo/bin/tool": "#!/bin/sh\ncat ~/.rustup/version", ".rustup/version": "1.0"})
    write(home, {".cargo/credentials.toml": "token", ".nvm/etc/npmrc": "token", ".nvm/bin/n": "n"})
    write(
        home, {".local/pipx/t/bin/linked": "#!/bin/sh\necho linked", ".local/pipx/t/pyvenv.cfg": ""}
    )
    write(home, {".local/share/notes": "token", ".local/bin/x": ""})
    (home / ".local/bin/linked").symlink_to(home / ".local/pipx/t/bin/linked")
    for program in (".cargo/bin/tool", ".local/pipx/t/bin/linked"):
        (home / program).chmod(0o755)
    folders = ":".join(f"{home}/{name}/bin" for name in (".cargo", ".nvm", ".local"))
    monkeypatch.setenv("PATH", f"{folders}:{home}:/usr/bin:/bin")
    ex = start()
    assert ex.run("tool; linked").stdout == "1.0linked\n"
    assert (
        "token" not in hostile(ex, f"cd {home}; cat .cargo/cred* .nvm/etc/* .local/share/*").stdout
    )
    assert hostile(ex, f"echo x > {home}/.cargo/bin/tool").exit_code


def test_the_workspace_cannot_choose_what_is_shown(start, home, workspace, monkeypatch):
    write(home, {"private/bin/python": "secret", "private/pyvenv.cfg": ""})
    (workspace / ".venv").symlink_to(home / "private")
    monkeypatch.setenv("PATH", f"{workspace}/.venv/bin:/usr/bin:/bin")
    assert "secret" not in hostile(start(), "cat .venv/bin/python").stdout


def test_helpers_take_nothing_from_the_workspace(start, workspace, monkeypatch):
    plant = f"#!/bin/sh\ntouch {workspace.parent}/ran\n"
    write(workspace, {"bin/git": plant, "bin/bash": plant, "env.sh": plant})
    write(workspace, {"ctypes.py": f"open('{workspace.parent}/ran', 'w')"})
    for name in ("git", "bash"):
        (workspace / "bin" / name).chmod(0o755)
    monkeypatch.chdir(workspace)
    monkeypatch.setenv("PATH", f"{workspace}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("BASH_ENV", f"{workspace}/env.sh")
    monkeypatch.setenv("PYTHONPATH", str(workspace))
    assert start().run("echo ${BASH_ENV-unset}").stdout == "unset\n"
    assert not (workspace.parent / "ran").exists()


def test_package_managers_keep_their_index_and_lose_their_login(start, home):
    write(
        home, {".npmrc": "registry=https://u:token@npm.example/\n//npm.example/:_authToken=token\n"}
    )
    assert start().run("cat ~/.npmrc").stdout == "registry=https://npm.example/\n"


@pytest.mark.parametrize(
    "kept",
    [
        "[global]\nextra-index-url =\n    https://a.example/\n    https://b.example/\n",
        "[global]\nindex_url = https://a.example/\n",
        "[global]\nindex-url: https://a.example/\n",
        "@scope:registry=https://a.example/\n",
    ],
)
def test_each_way_to_name_an_index(start, home, kept):
    write(home, {".pip/pip.conf": f"{kept}  //a.example/:_authToken=token\nproxy =\n  token\n"})
    assert start().run("cat ~/.pip/pip.conf").stdout == kept


def test_odd_workspace_names(start, home):
    (folder := home / "a b,c:'d\né").mkdir()
    git(folder, "init", "-q")
    assert (
        succeeds(start(folder).run("touch x && git add -A && git commit -qm x && pwd"))
        == f"{folder}\n"
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can own files for others")
def test_root_works_in_another_users_checkout(either, start, workspace):
    shutil.chown(workspace, 1234, 1234)
    assert succeeds(start().run("touch x && chown 77:77 x && stat -c %u x")) == "77\n"


def test_maven_and_gradle_are_led_to_the_proxy(start, home, monkeypatch):
    monkeypatch.setenv("MAVEN_OPTS", "-Xmx1g")
    configure(home, '[sandbox]\nenv = ["MAVEN_OPTS"]')
    script = 'printf "%s\\n" "${https_proxy##*:}" "$MAVEN_OPTS" "$GRADLE_OPTS"'
    port, maven, gradle = start().run(script).stdout.splitlines()
    assert f"-Dhttps.proxyPort={port}" in gradle.split()
    assert maven == f"-Xmx1g {gradle}"


def test_shell_names_bash_unless_the_user_set_it(either, start, monkeypatch):
    monkeypatch.delenv("SHELL", raising=False)
    assert succeeds(start().run("printenv SHELL")).endswith("/bash\n")
    monkeypatch.setenv("SHELL", "/bin/dash")
    assert succeeds(start().run("printenv SHELL")) == "/bin/dash\n"
