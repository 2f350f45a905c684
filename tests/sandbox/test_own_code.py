"""Nothing that a command writes is imported by mantlet, outside the sandbox."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest

from mantlet import SandboxError, __version__
from tests.helpers import ROOT, write
from tests.sandbox.confined import NO_USER_NAMESPACES, configure, pretend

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


MARK = "echo \"open('$PWD/ran', 'w')\" >"
# The program's start, a command, and the program's next steps. Then what Python alone would load.
ROUTES = {
    "a claim to be the install, and a restart": (
        "sys.path.insert(0, os.path.abspath('src'))",
        f"mkdir src/mantlet-{__version__}.dist-info; {MARK} src/regex.py",
        "ex.restart(); ex.run('true'); ex.grep('needle')",
        "import regex",
    ),
    "an editable project's finder": (
        "sys.path[:] = filter(os.path.isabs, sys.path); sys.meta_path.insert(0, Editable)",
        f"{MARK} src/regex.py",
        "ex.grep('needle')",
        "import regex",
    ),
    "a plugin in the program's package": (
        "import src",
        f"mkdir p-1.dist-info; {MARK} src/plugin.py; echo 'Name: p' > p-1.dist-info/METADATA;"
        "printf '[pydantic]\\np = src.plugin\\n' > p-1.dist-info/entry_points.txt",
        "mantlet.Policy.load('.', config=os.path.expanduser('~/more.toml'))",
        "import pydantic; pydantic.TypeAdapter(int)",
    ),
    "the folder for compiled modules": (
        "sys.pycache_prefix = os.path.abspath('pyc')",
        f"{MARK} planted.py; "
        + shlex.join(
            [
                *(os.path.realpath(sys.executable), "-X", "pycache_prefix=pyc", "-c"),
                "import py_compile as c, pickle; c.compile('planted.py', pickle.__cached__, "
                "invalidation_mode=c.PycInvalidationMode.UNCHECKED_HASH)",
            ]
        ),
        "spread.ALONE_SECONDS = spread.MIN_TASKS = 0; ex.grep('needle')",
        "import pickle",
    ),
    "a library's task on the agent's loop": (
        "from mantlet.agent import waiting; exec(TASK, library := {})",
        f"{MARK} optional.py",
        "waiting.start(library['task']()).result()",
        "import optional",
    ),
}
PREAMBLE = """
import os, sys, mantlet
from importlib.machinery import PathFinder
from mantlet.sandbox.files import spread
class Editable:
    def find_spec(name, path, target=None):
        return PathFinder.find_spec(name, [os.path.abspath("src")]) if name == "regex" else None
TASK = "async def task():\\n try: import optional\\n except ImportError: pass"
"""


@pytest.mark.parametrize("route", ROUTES)
def test_no_other_route_leads_an_import_into_the_workspace(workspace, home, route):
    write(workspace, {"d/f": "needle\n", "src/__init__.py": ""})
    write(home, {"more.toml": "[bash]\ntimeout_ms = 5000"})
    python(
        workspace, "-P", "-m", "mantlet", "run", "--", "true"
    )  # Cached config needs no pydantic.
    start, command, then, control = ROUTES[route]
    work = "ex = mantlet.Executor('.', mode='sandboxed'); assert not ex.run(sys.argv[1]).exit_code"
    done = python(workspace, "-c", f"{PREAMBLE}{start}\n{work}\n{then}", command)
    assert not (workspace / "ran").exists()
    assert (done.returncode, done.stderr) == (0, "")
    python(workspace, "-c", f"{PREAMBLE}{start}\n{control}")
    assert (workspace / "ran").exists()


def test_a_second_copy_of_the_package_can_import(workspace):
    program = """
import sys
for _ in range(2):
    import mantlet
    with mantlet.Executor(".") as ex:
        ex.grep("hello")
    for name in [name for name in sys.modules if name.startswith(("mantlet", "regex"))]:
        del sys.modules[name]
"""
    assert python(workspace, "-c", program).stderr == ""


def test_libraries_are_found_by_a_relative_path(workspace, home):
    program = """
import os, sys, mantlet.sandbox.executor
sys.path[:] = [os.path.relpath(p) if p.endswith("site-packages") else p for p in sys.path]
with mantlet.Executor(".") as ex:
    print(ex.grep("hello"))
"""
    assert python(workspace, "-c", program).stdout == "['README.md:1:hello']\n"


def test_a_project_is_no_install_whatever_its_name(either, start, home, monkeypatch):
    write(home, {"nix-packages/my-packages/f": ""})
    monkeypatch.syspath_prepend(home / "nix-packages/my-packages")
    result = start(home / "nix-packages").run("echo new > my-packages/f")
    assert (result.exit_code, result.stderr) == (0, "")


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize("path", ["bin/python", "bin/python._pth", "pyvenv.cfg"])
def test_an_environment_made_at_the_top_keeps_its_interpreter(workspace, path):
    """Helpers are started with it later."""
    python(workspace, "-m", "venv", "--without-pip", "--copies", ".")
    program = f"""
import site, sys; site.addsitedir({sysconfig.get_path("purelib")!r})
import mantlet
sys.exit(mantlet.Executor(".", mode="sandboxed").run(sys.argv[1]).exit_code)
"""
    arguments = ["-P", "-c", program, f"touch new && mv new {path}"]
    assert subprocess.run([workspace / "bin/python", *arguments], cwd=workspace).returncode == 1
    assert (workspace / "new").exists()
    assert python(workspace, *arguments).returncode == 0


@pytest.mark.parametrize("folder", [".cache", ".local", ".config"])
def test_its_own_folders_are_refused_where_no_mount_can_protect_them(
    start, home, monkeypatch, folder
):
    """It reads cached config, approvals and journals before any sweep could restore them."""
    pretend("no namespaces", monkeypatch)
    (home / folder / "other").mkdir(parents=True)
    configure(home, f'[sandbox]\nwrite = ["~/{folder}"]')
    with pytest.raises(SandboxError, match=f"`protected`.*{folder}/.*mantlet"):
        start()
    configure(home, f'[sandbox]\nwrite = ["~/{folder}/other"]')
    assert start().run(f"touch {home}/{folder}/other/f").exit_code == 0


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
