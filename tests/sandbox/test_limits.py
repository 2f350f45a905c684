"""Limits on processes and memory. Each flood is small and bounded."""

import pytest

from mantlet import Executor
from tests.helpers import write

PYTHON = "/usr/bin/python3 -I -c"
FLOODS = {
    "processes = 20": "for n in {1..40}; do sleep 2 & done; wait",
    "memory_mb = 60": f"{PYTHON} 'import time; x = b\"x\" * (120 << 20); time.sleep(2)'",
}
SHARING = """
import os, time
x = b"x" * (30 << 20)
os.fork(), os.fork(), os.fork(), time.sleep(0.6)
"""


def limited(workspace, home, setting):
    write(home, {".config/mantlet/config.toml": f"[limits]\n{setting}\n"})
    return Executor(workspace, mode="sandboxed")


@pytest.mark.parametrize("setting", FLOODS)
def test_a_flood_is_ended_and_the_executor_goes_on(workspace, home, setting):
    with limited(workspace, home, setting) as ex:
        server = ex.run("sleep 60 >/dev/null 2>&1 & echo $!").stdout
        result = ex.run(f"{FLOODS[setting]}; echo survived")
        assert result.exit_code != 0
        assert "survived" not in result.stdout
        assert f"raise {setting.split()[0]} under [limits]" in result.stderr
        after = ex.run(f"kill -0 {server}")
        assert (after.exit_code, after.stderr) == (0, "")


@pytest.mark.needs("namespaces")
def test_a_flood_in_the_background_is_ended_too(workspace, home):
    with limited(workspace, home, "processes = 20") as ex:
        ex.run("(sleep 0.2; for n in {1..40}; do sleep 20 & done; wait) >/dev/null 2>&1 &")
        wait = "sleep 0.5; while p=(/proc/[0-9]*); ((${#p[@]} > 20)); do sleep 0.1; done"
        result = ex.run(wait, timeout=15)
        assert result.exit_code == 0
        assert "raise processes under [limits]" in result.stderr + ex.run("true").stderr


def test_the_same_floods_pass_on_defaults(workspace):
    with Executor(workspace, mode="sandboxed") as ex:
        result = ex.run(" & ".join(f"({flood})" for flood in FLOODS.values()) + " && wait $!")
    assert (result.exit_code, result.stderr) == (0, "")


def test_memory_that_forks_share_counts_once(workspace, home):
    with limited(workspace, home, "memory_mb = 150") as ex:
        result = ex.run(f"{PYTHON} '{SHARING}'")
    assert (result.exit_code, result.stderr) == (0, "")
