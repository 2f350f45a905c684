"""Small tools that tests share."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
MANTLET = [sys.executable, "-P", "-m", "mantlet"]

_PROBES = {
    "namespaces": "unshare -Urmn true",
    "a PID namespace": "unshare -Urmpf --mount-proc true",
}


@functools.cache
def _available(need):
    if need in _PROBES:
        return not subprocess.run(_PROBES[need], shell=True, capture_output=True).returncode
    return shutil.which(need) and (need != "bwrap" or _available("a PID namespace"))


def require(need):
    """Skip the test without this program or kernel feature; in CI, fail it."""
    if not _available(need):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {need}")


def git(folder, *args):
    return subprocess.run(
        ["git", *args], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def write(folder, files):
    """Create each of `files`, a mapping from relative path to text, with its folders."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def cli(folder, *args, stdin=""):
    """Run the real command in `folder`."""
    return subprocess.run(
        [*MANTLET, *map(str, args)], cwd=folder, input=stdin, capture_output=True, text=True
    )
