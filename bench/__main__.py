"""Print the benchmark table: `python -m bench [AREA...]`."""

import os
import pkgutil
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from bench.harness import Row


def line(row: Row) -> str:
    versus = " | | "
    if row.theirs is not None:
        versus = f"{row.peer} | {row.theirs:,.2f} {row.unit} | {row.ours / row.theirs:.2f}x"
    return f"| {row.work} | {row.ours:,.2f} {row.unit} | {versus} |"


def print_area(name: str) -> None:
    for row in import_module(f"bench.{name}").rows():
        print(line(row), flush=True)


def main() -> None:
    found = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    areas = sys.argv[1:] or [name for name in found if name not in ("__main__", "harness")]
    print("| Work | mantlet | Compared with | Its figure | Ratio |\n|---|---|---|---|---|")
    sys.stdout.flush()
    with tempfile.TemporaryDirectory(prefix="mantlet-bench-") as home:
        Path(home, ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n")
        os.environ["HOME"] = home
        for name in list(os.environ):
            if name.startswith(("XDG_", "MANTLET_", "PYTHON")):
                del os.environ[name]
        for area in areas:
            # A process that an earlier area had grown would slow each peer that forks it.
            code = f"from bench.__main__ import print_area; print_area({area!r})"
            subprocess.run([sys.executable, "-c", code], check=True)


if __name__ == "__main__":
    main()
