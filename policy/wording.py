"""Says where a verdict came from, and why, in a sentence that tells what to change."""

from __future__ import annotations

from collections.abc import Sequence

from mantlet.policy.config import stored
from mantlet.policy.decision import Part
from mantlet.policy.modes import UNMATCHED, Mode
from mantlet.policy.text import shorten
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.rule import Rule, Verdict

if TYPE_CHECKING:
    from mantlet.policy.policy import Policy

_DONE = {Verdict.ALLOW: "is allowed", Verdict.ASK: "needs approval", Verdict.DENY: "is denied"}
# For each basis that is a setting, its key.
SETTINGS = {"allowlist": "permissions.allowlist", "operator": "bash.blocked_operators"}
# For each that nothing lifts, its source and the advice.
_LIMITS = {
    "syntax": ("shell syntax", "; correct it, or put it in a script file"),
    "invalid": ("invalid call", ""),
    "boundary": (
        "workspace boundary",
        "; file tools never leave it, so copy the file in or choose another --workspace",
    ),
    "git": ("git folder", "; use a git command"),
    "narrowed": ("allowed tools", "; change that list in its definition"),
}


def source_of(part: Part, policy: Policy) -> str:
    if part.rule:
        return part.rule.source
    if part.basis in SETTINGS:
        return policy.merged.origins[SETTINGS[part.basis]][-1]
    return _LIMITS[part.basis][0] if part.basis in _LIMITS else f"mode {policy.mode}"


def reason_for(part: Part, parts: Sequence[Part], source: str, policy: Policy) -> str:
    """`part` decided, out of all the `parts` of a call."""
    subject = f"`{shorten(part.text)}`"
    # Where the links outside the workspace lead is not for a file tool to tell.
    if part.target != part.link and part.basis != "boundary":
        subject += f" (really {shorten(part.target)})"
    note = shorten(part.note, 300)
    if part.basis == "invalid":
        return f"{subject} is denied, because {note}."
    if note:
        subject += f" {note}, and"
    done = f"{subject} {_DONE[part.verdict]}"
    if part.rule:
        return f"{done} by {_cite(part.rule, part.verdict)}"
    if part.basis in _LIMITS:
        return f"{done}{_LIMITS[part.basis][1]}."
    if part.basis == "operator":
        return f"{done} by blocked_operators ({source}); do without it, or take it off that list."
    if part.verdict == Verdict.ALLOW:
        return f"{done} in mode {policy.mode}."
    fixes = ", or ".join(_fixes(part, parts, policy))
    if part.basis == "allowlist":
        return f"{done} by allowlist = true ({source}); {fixes}."
    return f"{done} in mode {policy.mode}; {fixes}."


def _cite(rule: Rule, verdict: Verdict) -> str:
    text = shorten(rule.text, 200)
    cited = f"the rule {text} ({rule.source})"
    if rule.reason:
        cited += f', which says "{shorten(rule.reason, 500).removesuffix(".")}"'
    if verdict == Verdict.ALLOW or rule.source == "built in":
        return f"{cited}."
    if rule.shipped:
        return f'{cited}; to switch it off, add "{text}" to [permissions] drop in trusted config.'
    if rule.source == stored.SAVED:
        return f"{cited}; `mantlet policy forget` removes it."
    return f"{cited}; to change that, remove or narrow the rule."


def _fixes(part: Part, parts: Sequence[Part], policy: Policy) -> list[str]:
    refused = [each for each in parts if each.verdict != Verdict.ALLOW]
    fixes = []
    if all(each.grant and UNMATCHED[policy.mode][each.effect] != Verdict.DENY for each in refused):
        grants = list(dict.fromkeys(each.grant or "" for each in refused))
        listed = shorten(", ".join(grants), 300)
        if listed.startswith("Network("):
            host = listed.removeprefix("Network(").removesuffix(")")
            fixes.append(f'add "{host}" to [network] allow')
        else:
            fixes.append(f"add the allow {'rule' if len(grants) == 1 else 'rules'} {listed}")
    if part.basis == "allowlist":
        fixes = fixes or ["switch that off, as no rule can cover this"]
    elif part.effect == "remote":
        fixes = fixes or ["approve it when asked"]
    else:
        # The first mode that refuses none of it, or from `plan` at least asks.
        rows = [[UNMATCHED[mode][each.effect] for each in refused] for mode in Mode]
        looser = next(mode for mode, row in zip(Mode, rows, strict=True) if max(row) < part.verdict)
        fixes.append(f"use --mode {looser}")
    if _trust_could_help(part, policy):
        fixes.append("run `mantlet trust` to apply what this repository's config allows")
    return fixes


def _trust_could_help(part: Part, policy: Policy) -> bool:
    """Nobody should be urged to trust a repository for a call that its config has nothing for."""
    waiting = policy.merged.waiting
    if not waiting.isdisjoint(("permissions.mode", "permissions.allowlist")):
        return True
    # Every grant names its tool first, and no allow rule lifts a deny of the mode.
    tool = (part.grant or "").partition("(")[0].partition("__")[0]
    return tool in waiting and UNMATCHED[policy.mode][part.effect] != Verdict.DENY
