"""Calls on a warm Executor, with their decision and log record, beside a bare `bash -c`."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import mantlet
from bench.harness import Row, race, repository

FLOOD = """
import mantlet, psutil
with mantlet.Executor('.', mode='sandboxed') as ex:
    assert ex.run('yes | head -c 1000000000').truncated
    helpers = sum(p.memory_info().rss for p in psutil.Process().children(recursive=True))
# Not getrusage, whose peak is inherited from the benchmark's own process.
print(int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) * 1024 + helpers)
"""


def bare(workspace: Path, script: str, prefix: tuple[str, ...] = ()) -> None:
    subprocess.run([*prefix, "bash", "-c", script], cwd=workspace, capture_output=True, check=True)


def confined(ex: mantlet.Executor, script: str) -> None:
    result = ex.run(script)
    if result.exit_code:
        raise RuntimeError(result.stderr)


def beside_bare(work: str, ex: mantlet.Executor, script: str, rounds: int, turn: int = 1) -> Row:
    workspace = Path(ex.policy.workspace)
    runners = {"ours": partial(confined, ex, script), "bare": partial(bare, workspace, script)}
    times = race(runners, rounds, turn)
    return Row(work, times["ours"], "ms", "bare", times["bare"])


def peers(workspace: Path, script: str) -> dict[str, Callable[[], object]]:
    found = {"bare": partial(bare, workspace, script)}
    if shutil.which("bwrap"):
        options = f"--ro-bind / / --bind {workspace} {workspace} --dev /dev --proc /proc"
        found["bubblewrap"] = partial(
            bare, workspace, script, ("bwrap", "--unshare-all", *options.split())
        )
    if find_spec("nono_py"):
        import nono_py as nono

        rights = nono.CapabilitySet()
        for folder in filter(os.path.exists, ("/usr", "/bin", "/lib", "/lib64", "/etc")):
            rights.allow_path(folder, nono.AccessMode.READ)
        rights.allow_path(str(workspace), nono.AccessMode.READ_WRITE)
        rights.block_network()
        run = partial(nono.sandboxed_exec, rights, ["/bin/bash", "-c", script], str(workspace))
        assert run().exit_code == 0
        found |= {"nono-py": run, "nono-py with a time-out": partial(run, 60)}
    return found


def short_calls(workspace: Path) -> Iterator[Row]:
    (workspace / "README").write_text("text\n")
    with mantlet.Executor(workspace, mode="sandboxed") as ex:
        script = "echo x > scratch.txt"
        # While the bare one runs, the next shell starts, as it does while a model thinks.
        yield beside_bare(f"`{script}`, after a pause", ex, script, 400)
        yield from back_to_back(ex, script, peers(workspace, script))
        for script in ("true", "cp README scratch.txt", "ls"):
            yield from back_to_back(ex, script, {"bare": partial(bare, workspace, script)})


def back_to_back(
    ex: mantlet.Executor, script: str, others: dict[str, Callable[[], object]]
) -> Iterator[Row]:
    """Turns of 50 calls, which leave no idle time in which to start a shell."""
    runners = {"ours": partial(confined, ex, script), **others}
    times = race(runners, 15, turn=50)
    for name in others:
        yield Row(f"`{script}`, back to back", times["ours"], "ms", name, times[name])


def commits(workspace: Path) -> Iterator[Row]:
    script = "git commit -q --allow-empty -m x"
    with mantlet.Executor(workspace, mode="sandboxed") as ex:
        # In turns, as mantlet would otherwise take stock of a bare commit before each of its own.
        yield beside_bare("`git commit`, 100 files", ex, script, 5, turn=20)


def builds(workspace: Path) -> Iterator[Row]:
    (folder := workspace / "build").mkdir(exist_ok=True)
    for n in range(40):
        (folder / f"f{n}.c").write_text(
            f'#include <stdio.h>\nint f{n}(void) {{ return puts("x"); }}\n'
        )
        tests = "".join(
            f"def test_{i}(tmp_path):\n    (tmp_path / 'f').touch()\n" for i in range(10)
        )
        (folder / f"test_{n}.py").write_text(tests)
    (folder / "Makefile").write_text("all: $(patsubst %.c,%.o,$(wildcard *.c))\n")
    jobs = {
        "C build of 40 files": "make -sBC build",
        "pytest, 400 tests": "python -m pytest -q build",
        "`grep -r`, 50,000 files": "grep -rc step_49999_1 --include='*.py' . | tail -n 1",
    }
    with mantlet.Executor(workspace, mode="sandboxed") as ex:
        for work, script in jobs.items():
            yield beside_bare(work, ex, script, 11)
    shutil.rmtree(folder)


def rows() -> Iterator[Row]:
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    workspace = repository(50_000)
    yield from short_calls(workspace)
    yield from commits(repository(100))
    yield from builds(workspace)
    peak = int(subprocess.check_output([sys.executable, "-c", FLOOD], cwd=workspace))
    yield Row("Memory of mantlet and its helpers, after 1 GB of output", peak / 1e6, "MB")
