"""Runs one target for a time: `python -m fuzz TARGET SECONDS`. The first failure ends the run."""

import importlib
import os
import sys
import tempfile
import time
from pathlib import Path

from fuzz.harness import TARGETS, explore, make_workspace


def main(name: str, seconds: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        for variable in [each for each in os.environ if each.startswith(("XDG_", "MANTLET_"))]:
            del os.environ[variable]
        os.environ["HOME"] = str(home)
        start, cases = time.monotonic(), 0
        try:
            with importlib.import_module(f"fuzz.{name}").target(make_workspace(home)) as check:
                while time.monotonic() - start < seconds:
                    explore(check, 200, seeded=False)
                    cases += 200
        finally:
            spent = time.monotonic() - start
            print(f"{name}: {cases} cases in {spent:.0f} s ({time.process_time():.0f} s of CPU)")


if len(sys.argv) != 3 or sys.argv[1] not in TARGETS:
    sys.exit(f"usage: python -m fuzz {{{'|'.join(TARGETS)}}} SECONDS")
main(sys.argv[1], float(sys.argv[2]))
