"""Small tools that tests share."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
MANTLET = [sys.executable, "-P", "-m", "mantlet"]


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
