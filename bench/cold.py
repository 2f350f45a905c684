"""Cold starts, beside other agents' sandboxes from PATH."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.harness import Row, race, repository

LIBRARY = "import mantlet\nwith mantlet.Executor('.') as ex: ex.run('true')"
STANDARD = "import _ctypes, _json, _socket, contextlib, enum, fnmatch, re, struct"
GIGABYTE = "head -c 1000000000 /dev/zero"


def runner(workspace: Path, *command: str | Path) -> partial[object]:
    return partial(
        subprocess.run, command, cwd=workspace, check=True, capture_output=True, input=b""
    )


def rows() -> Iterator[Row]:
    empty, large, home = repository(0), repository(50_000), Path.home()
    mantlet = Path(sys.executable).with_name("mantlet")
    ours = runner(empty, mantlet, "run", "--", "true")
    (settings := home / "srt.json").write_text(
        json.dumps(
            {
                "network": {"allowedDomains": [], "deniedDomains": []},
                "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
            }
        )
    )
    (home / ".codex").mkdir(exist_ok=True)
    others = {
        "codex sandbox": ("codex", "sandbox", "-P", ":workspace", "--", "true"),
        "srt": ("srt", "--settings", settings, "true"),
        "Python with the standard modules used": (sys.executable, "-c", STANDARD),
    }
    for name, command in others.items():
        if shutil.which(command[0]):
            times = race({"ours": ours, name: runner(empty, *command)}, 60)
            yield Row("Cold `run -- true`", times["ours"], "ms", name, times[name])
    for work, other in {
        "The same, 50,000 files": runner(large, mantlet, "run", "--", "true"),
        "The same, writing a file there": runner(large, mantlet, "run", "--", "touch", "x"),
        "The same, from Python": runner(empty, sys.executable, "-c", LIBRARY),
        "The same, in a draft": runner(empty, mantlet, "run", "--draft", "--", "true"),
        "The same, with options": runner(empty, mantlet, "run", "--timeout", "9", "--", "true"),
    }.items():
        times = race({"ours": other, "plain": ours}, 30)
        yield Row(work, times["ours"], "ms", "plain form, empty repository", times["plain"])
    streams = {"ours": f"{mantlet} run -- {GIGABYTE}", "bare": GIGABYTE}
    times = race({k: runner(empty, "sh", "-c", f"{v} | wc -c") for k, v in streams.items()}, 5)
    yield Row("`run`, streaming 1 GB into a pipe", times["ours"], "ms", "bare", times["bare"])
