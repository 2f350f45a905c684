"""Helpers for tests of confinement."""

import os
import secrets
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from mantlet.sandbox.inside import landlock
from mantlet.sandbox.start.helper import Helper
from tests.helpers import require

SECRET = "canary" + secrets.token_hex(8)
NO_USER_NAMESPACES = [
    *("bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/", "--die-with-parent"),
]


class Pretence(NamedTuple):
    namespaces: bool
    own_pids: bool
    landlock: int


MACHINES = {
    "full": Pretence(True, True, 99),
    "no Landlock": Pretence(True, True, 0),
    "masked /proc": Pretence(True, False, 5),
    "no namespaces": Pretence(False, False, 99),
    "no namespaces, Landlock 2": Pretence(False, False, 2),
}


def pretend(name, monkeypatch):
    """Have the helper report less than the kernel offers. What is then used is all real."""
    machine = MACHINES[name] if isinstance(name, str) else name
    if machine.namespaces:
        require("namespaces" if machine.landlock else "a PID namespace")
    greet, build = Helper.greet, Helper.build

    def lesser_greeting(self, namespaces):
        refusal, version = greet(self, namespaces)
        if namespaces and not machine.namespaces:
            refusal = "unshare: Operation not permitted"
        return refusal, min(version, machine.landlock)

    def lesser_build(self, plan, *rest):
        if plan["own_pids"] and not machine.own_pids:
            raise PermissionError(1, "mount proc proc proc: Operation not permitted")
        return build(self, plan, *rest)

    monkeypatch.setattr(Helper, "greet", lesser_greeting)
    monkeypatch.setattr(Helper, "build", lesser_build)
    return machine._replace(landlock=min(machine.landlock, landlock.version()))


def python(code):
    return f"/usr/bin/python3 -c {shlex.quote(code)}"


def hostile(ex, script, **options):
    """Run `script` as a repository's build script would be: no rule sees it, only the kernel."""
    return ex.run("bash -s", input=script, **options)


def unconfined(folder, script):
    """The control."""
    return subprocess.run(
        ["bash", "-s"], input=script, cwd=folder, capture_output=True, text=True, timeout=60
    )


def succeeds(result):
    assert result.exit_code == 0, result.stderr
    return result.stdout


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def is_at_rest(ex):
    """Whether mantlet sees all processes asleep, and none of them just waits for its answer."""
    session = ex._session()
    upkeep = session._upkeep
    if not ((rest := upkeep._rest) and upkeep._is_at_rest()):
        return False
    for _ in range(2):  # After two turns of the loop, what was waiting has been answered.
        turn = threading.Event()
        session._loop.add(os.eventfd(1), lambda _, turn=turn: turn.set())
        assert turn.wait(30)
    with session.guard.lock:  # The watcher may still be judging what came before the rest.
        return upkeep._is_at_rest() and upkeep._rest is rest


def host(workspace, script):
    """What the user does outside."""
    done = unconfined(workspace, f"set -e; {script}")
    assert done.returncode == 0, done.stderr


def while_running(ex, workspace, before, outside, after):
    """Call `outside` between two parts of one command. Returns the command's result."""
    script = f"{before}\ntouch waiting; until [ -e go ]; do sleep 0.01; done\n{after}"
    results = []
    thread = threading.Thread(target=lambda: results.append(hostile(ex, script, timeout=30)))
    thread.start()
    try:
        assert eventually((workspace / "waiting").exists)
        outside()
    finally:
        (workspace / "go").touch()
        thread.join()
    return results[0]


def kill_during(home, workspace, line, prefix=()):
    """Kill mantlet once `line` has printed "ready". Returns the lock that it leaves behind."""
    code = f"import mantlet; mantlet.Executor('.', mode='sandboxed').interact({line!r})"
    with subprocess.Popen(
        [*prefix, sys.executable, "-c", code], cwd=workspace, stdin=-1, stdout=-1
    ) as run:
        assert run.stdout.readline() == b"ready\n"
        run.kill()
        lock = next(home.glob(".local/state/mantlet/workspaces/*/running/*/lock"))
        assert eventually(lambda: lock.read_bytes().startswith(b"be"))
    assert eventually(lambda: not subprocess.run(["flock", "-n", lock, "true"]).returncode)
    return lock


def nap():
    """A `sleep` command that no other process shares."""
    return f"sleep 90.{secrets.randbelow(10**9)}"


def running(command):
    wanted = command.replace(" ", "\0").encode() + b"\0"
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            if Path(f"/proc/{name}/cmdline").read_bytes() == wanted:
                return True
        except OSError:
            continue
    return False


def configure(home, text):
    path = home / ".config/mantlet/config.toml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def quarantined(home):
    found = (home / ".local/state/mantlet").glob("workspaces/*/quarantine/*/**/*")
    return {path.name: path.read_text() for path in found if path.is_file()}
