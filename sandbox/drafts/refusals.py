"""What keeps a draft from being applied: protected paths, and files that changed meanwhile."""

import os
import stat

from mantlet.policy.text import visible
from mantlet.sandbox.drafts.baseline import Baseline
from mantlet.sandbox.drafts.protected import Protection
from mantlet.sandbox.drafts.survey import Change, Progress, Trees, is_folder, lineage

SHOWN = 20


def refusals(
    changes: list[Change],
    trees: Trees,
    baseline: Baseline,
    protection: Protection,
    progress: Progress,
) -> dict[str, str]:
    refused = {}
    for change in progress(changes, "Checking", len(changes)):
        if _is_unreadable(change, trees):
            refused[change.path] = "cannot be read, here or in the draft."
        elif reason := protection.reason(change):
            refused[change.path] = f"is protected. {reason}"
        elif baseline.conflicts(change, trees):
            refused[change.path] = "changed in the workspace after the draft began."
    return refused


def _is_unreadable(change: Change, trees: Trees) -> bool:
    """Copying it would fail half-way through the apply, and at each later attempt."""
    return change.new is not None and any(
        side and stat.S_ISREG(side.st_mode) and not os.access(change.path, os.R_OK, dir_fd=tree)
        for tree, side in zip(trees, (change.old, change.new), strict=True)
    )


def unaffected(changes: list[Change], refused: dict[str, str]) -> list[Change]:
    """The changes that stand without the refused ones. A repository changes whole or not at all."""
    held = set(refused)
    held.update(path[: at + 4] for path in refused if (at := f"/{path}/".find("/.git/")) >= 0)
    above = {folder for path in held for folder in lineage(path)}
    return [
        change
        for change in changes
        if held.isdisjoint(lineage(change.path))
        and (change.path not in above or is_folder(change.new))
    ]


def describe(refused: dict[str, str]) -> str:
    lines = [f"  {visible(f'{path} {why}', keep='')}" for path, why in refused.items()]
    if len(lines) > SHOWN:
        lines[SHOWN:] = [f"  and {len(lines) - SHOWN:,} more"]
    return "\n".join(lines)


def explain(refused: dict[str, str]) -> str:
    return (
        f"Nothing was applied, and the draft is kept:\n{describe(refused)}\n"
        "`mantlet draft apply --partial` applies the rest."
    )
