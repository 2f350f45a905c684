"""Print the benchmark table: `python -m bench [AREA...]`."""

import os
import pkgutil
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


def main() -> None:
    found = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    modules = [import_module(f"bench.{name}") for name in sys.argv[1:] or found if name[0] != "_"]
    print("| Work | mantlet | Compared with | Its figure | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="mantlet-bench-") as home:
        Path(home, ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n")
        os.environ["HOME"] = home
        for name in list(os.environ):
            if name.startswith(("XDG_", "MANTLET_", "PYTHON")):
                del os.environ[name]
        for module in modules:
            for row in getattr(module, "rows", list)():
                print(line(row), flush=True)


if __name__ == "__main__":
    main()
