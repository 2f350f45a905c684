"""File tools beside ripgrep and plain Python I/O, and drafts at two sizes."""

import os
import shutil
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench.harness import Row, race, repository
from mantlet import Executor

SEARCHES = {
    "text": "step_77_7",
    "a regex": r"def \w+_77_7\(",
    "either case": r"(?i)STEP_77_7\(",
    "alternatives": r"step_77_7\b|step_88_8\b|Timeout",
    "no literal": r"\b[a-z]+_(7{2}|8{2})_\d\b",
    "a line in each file": r"value \+ 7$",
}


def ripgrep(root: Path, *args: str) -> list[str]:
    command = ["rg", "--hidden", "--glob", "!.git", *args, "."]
    return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.splitlines()


def pair(
    work: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object], rounds: int
) -> Row:
    turn = 50 if "1 KB" in work else 1
    times = race({"ours": ours, "theirs": theirs}, rounds, turn)
    return Row(work, times["ours"], peer=peer, theirs=times["theirs"])


def searches(files: int, rounds: int) -> Iterator[Row]:
    root = repository(files)
    with Executor(root) as ex:
        jobs = {
            f"Grep for {name}": (partial(ex.grep, regex), partial(ripgrep, root, "-n", regex))
            for name, regex in SEARCHES.items()
        }
        jobs["Glob"] = partial(ex.glob, "**/*.py"), partial(ripgrep, root, "--files", "-g*.py")
        for work, (ours, theirs) in jobs.items():
            assert len(ours()) == len(theirs()) > 0
            yield pair(f"{work}, {files:,} files", ours, "ripgrep", theirs, rounds)
        ours, theirs = jobs["Grep for text"]
        times = race(
            {"restart": lambda: (ex.restart(), ex.run("true")), "ours": ours, "theirs": theirs}, 9
        )
        work = f"Grep for text, {files:,} files, the first in a sandbox"
        yield Row(work, times["ours"], peer="ripgrep", theirs=times["theirs"])


def real_searches() -> Iterator[Row]:
    """Files of every size and kind: this interpreter's standard library and packages."""
    root, skip = Path.home() / "libraries", shutil.ignore_patterns("__pycache__")
    for name in ("stdlib", "purelib"):
        shutil.copytree(sysconfig.get_path(name), root / name, symlinks=True, ignore=skip)
    files = len(ripgrep(root, "--files"))
    with Executor(root) as ex:
        for regex in "TODO", r"^import \w+", r"def \w+\(self":
            work = f"Grep, {len(ex.grep(regex)):,} matches in {files:,} real files"
            ours, theirs = partial(ex.grep, regex), partial(ripgrep, root, "-n", regex)
            yield pair(work, ours, "ripgrep", theirs, 9)


def floors(root: Path, text: str, rounds: int) -> Iterator[Row]:
    """The system calls that a log record and an atomic write need, with no decision or check."""
    folder, data, record = os.open(root, os.O_PATH), text.encode(), bytes(260)
    log = os.open(root / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def write() -> None:
        os.write(log, record)
        fd = os.open(".", os.O_WRONLY | os.O_TMPFILE, 0o666, dir_fd=folder)
        os.write(fd, data)
        os.link(f"/proc/self/fd/{fd}", "new", dst_dir_fd=folder)
        os.rename("new", "floor", src_dir_fd=folder, dst_dir_fd=folder)
        os.close(fd)

    def read() -> None:
        os.write(log, record)
        handle = os.open("floor", os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        size = os.fstat(handle).st_size
        fd = os.open(f"/proc/self/fd/{handle}", os.O_RDONLY)
        os.read(fd, size).decode()
        os.close(handle)
        os.close(fd)

    plain = root / "plain"
    for work, ours, theirs in (
        ("Write", write, partial(plain.write_text, text)),
        ("Read", read, plain.read_text),
    ):
        yield pair(f"{work}, 1 KB: the bare system calls", ours, "plain Python", theirs, rounds)
    os.close(log)
    os.close(folder)


def contents(label: str, size: int, rounds: int) -> Iterator[Row]:
    root = Path.home() / f"contents-{size}"
    root.mkdir()
    half = "a line of plain text in a file.\n" * (size // 64)
    text, plain = f"{half}marker\n{half}", root / "plain"
    plain.write_text(text)
    with Executor(root, mode="acceptEdits") as ex:
        ex.write("ours", text)
        jobs: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
            "Read": (lambda: ex.read("ours"), plain.read_text),
            "Write": (lambda: ex.write("ours", text), lambda: plain.write_text(text)),
            "Edit": (
                lambda: ex.edit("ours", "marker", "marker."),
                lambda: plain.write_text(plain.read_text().replace("marker", "marker.")),
            ),
        }
        for work, (ours, theirs) in jobs.items():
            yield pair(f"{work}, {label}", ours, "plain Python", theirs, rounds)
    if label == "1 KB":
        yield from floors(root, text, rounds)


def drafts(files: int) -> Iterator[Row]:
    root = Path.home() / f"draft-{files}"
    for n in range(files):
        (root / str(n // 25)).mkdir(parents=True, exist_ok=True)
        (root / f"{n // 25}/{n}").write_text("a line\n" * 100)
    with Executor(root, draft=True, mode="acceptEdits") as ex:
        for n in range(files):
            ex.write(f"{n // 25}/{n}", "one more\n", append=True)
        draft, policy = ex.draft, ex.policy
    assert draft
    for work, job in (
        ("diff", lambda: list(draft.diff(policy))),
        ("apply", partial(draft.apply, policy)),
    ):
        start = time.perf_counter()
        assert len(job()) == files
        yield Row(f"Draft {work}, {files:,} changed files", (time.perf_counter() - start) * 1000)


def rows() -> Iterator[Row]:
    yield from searches(100, rounds=100)
    yield from searches(50_000, rounds=9)
    yield from real_searches()
    yield from contents("1 KB", 1 << 10, rounds=25)
    yield from contents("50 MB", 50 << 20, rounds=7)
    yield from drafts(1000)
    yield from drafts(10_000)
