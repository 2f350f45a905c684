"""What keeps a draft from being applied: protected paths, and files that changed meanwhile."""

from collections.abc import Iterable

from mantlet.policy.policy import Policy
from mantlet.policy.text import visible
from mantlet.rules.rule import Verdict
from mantlet.sandbox.drafts.apply import lineage
from mantlet.sandbox.drafts.baseline import Baseline
from mantlet.sandbox.drafts.survey import Change, Trees, is_folder

SHOWN = 20


def refusals(
    changes: Iterable[Change], trees: Trees, baseline: Baseline, policy: Policy
) -> dict[str, str]:
    refused = {}
    for change in changes:
        path = f"{policy.workspace}/{change.path}"
        decision = policy.decide_path("Edit", path, path, is_folder(change.new or change.old))
        if decision.verdict is Verdict.DENY:
            refused[change.path] = f"is protected. {decision.reason}"
        elif baseline.conflicts(change, trees):
            refused[change.path] = "changed in the workspace after the draft began."
    return refused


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
