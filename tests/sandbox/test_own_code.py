"""Nothing that a command writes is imported by mantlet, outside the sandbox."""

import os
import shutil
import subprocess
import sys

import pytest

from mantlet import __version__
from tests.helpers import ROOT, write
from tests.sandbox.confined import NO_USER_NAMESPACES, configure

# Loaded late, by the proxy, hints, Grep and its helpers. `subprocess` only tries for `msvcrt`.
LATE = "socket shlex regex pydantic_core pickle subprocess msvcrt stringprep"
PLANT = f"for name in {LATE}; do echo \"open('$PWD/ran', 'w')\" > $FOLDER/$name.py; done"
WORK = """
import sys, threading, mantlet
with mantlet.Executor(".", mode="sandboxed") as ex:
    assert ex.run(sys.argv[1]).exit_code == 0
    ex.run("exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; git --version; cat /missing")
    from mantlet.sandbox.files import spread
    spread.ALONE_SECONDS = spread.MIN_TASKS = 0
    assert ex.grep("needle") == ["d/f:1:needle"]
    (thread := threading.Thread(target="x".encode, args=["idna"])).start()
    thread.join()
"""


def python(workspace, *arguments, prefix=(), **variables):
    return subprocess.run(
        [*prefix, sys.executable, *arguments],
        cwd=workspace,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        input="",
    )


@pytest.mark.parametrize("way", ["current folder", "PYTHONPATH", "symlink"])
def test_a_planted_module_does_not_stand_in_for_a_real_one(workspace, home, way):
    write(workspace, {"d/f": "needle\n", "src/keep": ""})
    (home / "link").symlink_to(workspace / "src")
    folder, options, variables = {
        "current folder": (".", [], {}),
        "PYTHONPATH": ("src", ["-P"], {"PYTHONPATH": "src"}),
        "symlink": ("src", ["-P"], {"PYTHONPATH": str(home / "link")}),
    }[way]
    done = python(workspace, *options, "-c", WORK, f"FOLDER={folder}; {PLANT}", **variables)
    assert (done.returncode, done.stderr) == (0, "")
    assert not (workspace / "ran").exists()
    python(workspace, *options, "-c", "import shlex", **variables)
    assert (workspace / "ran").exists()


def test_the_program_still_imports_its_own_modules(workspace):
    write(workspace, {"first.py": "", "verdicts.py": "YES = True"})
    program = """
import mantlet
def approve(decision):
    import verdicts
    return verdicts.YES
with mantlet.Executor(".", approve) as ex:
    import first
    ex.write("made.py", "print('made')")
    import made
"""
    done = python(workspace, "-c", program)
    assert (done.stdout, done.stderr) == ("made\n", "")


@pytest.fixture
def vendored(workspace):
    """mantlet as `pip install --target vendor` leaves it, beside a library."""
    shutil.copytree(ROOT / "mantlet", workspace / "vendor/mantlet")
    write(workspace, {f"vendor/mantlet-{__version__}.dist-info/RECORD": "", "vendor/other.py": ""})
    return {"PYTHONPATH": str(workspace / "vendor"), "PYTHONDONTWRITEBYTECODE": "1"}


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize("path", ["vendor/other.py", "vendor/new.py", "lib/site-packages/x.py"])
def test_its_libraries_in_the_workspace_are_read_only(workspace, vendored, path):
    write(workspace, {"lib/site-packages/x.py": ""})
    vendored["PYTHONPATH"] += f":{workspace}/lib/site-packages"
    run = ["-P", "-m", "mantlet", "run", "-c", f'P={path}; sh -c "echo harm > $P"']
    assert "Read-only" in python(workspace, *run, **vendored).stderr
    assert python(workspace, *run).returncode == 0


@pytest.mark.needs("bwrap")
def test_an_install_that_no_mount_can_protect_is_refused_by_name(workspace, home, vendored):
    def mantlet(*words):
        return python(
            workspace, "-P", "-m", "mantlet", *words, prefix=NO_USER_NAMESPACES, **vendored
        )

    done = mantlet("run", "--", "touch", "x")
    assert (done.returncode, "`protected`" in done.stderr) == (125, True)
    assert not (workspace / "x").exists()
    assert "pipx" in mantlet("doctor").stdout
    configure(home, '[sandbox]\naccept = ["protected"]')
    assert mantlet("run", "--", "touch", "x").returncode == 0
