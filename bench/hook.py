"""A cold `mantlet hook claude`, beside Codex's own rule checker (npm: @openai/codex) from PATH."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.harness import Row, race, repository


def rows() -> Iterator[Row]:
    workspace, home = repository(100), Path.home()
    (config := home / "hook.toml").write_text("[permissions]\ndeny = ['Bash(git push:*)']\n")
    (rules := home / "hook.rules").write_text(
        'prefix_rule(pattern=["git", "push"], decision="forbidden")\n'
    )
    run = partial(subprocess.run, cwd=workspace, check=True, capture_output=True, text=True)

    hook = [Path(sys.executable).with_name("mantlet"), "hook", "claude"]
    variables = {"HOME": str(home), "MANTLET_CONFIG": str(config)}
    for command in ("git push origin main", "pytest -q tests"):
        event = {"cwd": str(workspace), "tool_name": "Bash", "tool_input": {"command": command}}
        runners = {"ours": partial(run, hook, input=json.dumps(event), env=variables)}
        if shutil.which("codex"):
            runners["codex"] = partial(
                run, ["codex", "execpolicy", "check", "--rules", rules, *command.split()]
            )
        times = race(runners, 30)
        yield Row(
            f"Cold `hook claude`: `{command}`",
            times["ours"],
            "ms",
            "codex execpolicy check",
            times.get("codex"),
        )
