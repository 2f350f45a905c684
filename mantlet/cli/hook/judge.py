"""What the policy says of a call that another agent will run, with no sandbox behind it."""

import os
from contextlib import suppress

from mantlet.policy.decision import Decision
from mantlet.policy.places import check_workspace, find_workspace, home, is_within
from mantlet.policy.policy import Policy
from mantlet.policy.text import visible
from mantlet.rules.errors import ConfigError
from mantlet.rules.rule import Verdict
from mantlet.rules.tools import ACCESS

# Sources of decisions.
LEFT_TO_HOST = "mode default"
OUTSIDE = "workspace boundary"
GIT_SETTINGS = "git settings"


def projects(cwd: str) -> list[str]:
    """The project that holds `cwd`, then each other whose rules the agent must not walk out of.

    Those need no config of their own: shipped rules and the user's start at each project too.
    """
    own = folder = find_workspace(cwd)
    around = []
    while not is_within(home(), folder := os.path.dirname(folder)):
        if _is_project(folder) and os.stat(folder).st_uid == os.stat(own).st_uid:
            around.append(folder)
    if around and not _is_project(own):
        own = around[0]
    for started in filter(None, map(os.environ.get, ("CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR"))):
        with suppress(ConfigError):  # The agent may have started in home, which is no project.
            if _is_project(started):
                around.append(check_workspace(started))
            around.append(find_workspace(started))
    return list(dict.fromkeys([own, *around]))


def _is_project(folder: str) -> bool:
    return any(os.path.lexists(f"{folder}/{name}") for name in (".git", ".mantlet"))


def judge(policy: Policy, tool: str, subject: str, cwd: str | None) -> Decision:
    """The host has modes of its own, so ours must neither hide a rule nor widen one."""
    decision = policy.unconfined().decide(tool, subject, cwd=cwd, exec_rules=False)
    if decision.source == OUTSIDE and _is_shared(policy, decision, cwd):
        return _left_to_host(decision)
    if tool == "Bash" and answer(decision) in (None, Verdict.ALLOW):
        decision = _unseen_program(policy, decision, cwd) or _saved_code(decision) or decision
    if policy.mode == "plan" and answer(decision) == Verdict.ALLOW and not decision.read_only:
        return _left_to_host(decision)
    return decision


def answer(decision: Decision) -> Verdict | None:
    """What to tell the host; None leaves the call to it."""
    return None if decision.source == LEFT_TO_HOST else decision.verdict


def _left_to_host(decision: Decision) -> Decision:
    reason = "It is left to the agent's own permissions."
    return decision._replace(verdict=Verdict.ASK, rule=None, source=LEFT_TO_HOST, reason=reason)


def _is_shared(policy: Policy, decision: Decision, cwd: str | None) -> bool:
    """Whether [sandbox] opens this path outside the workspace, and no rule guards it."""
    call = policy.judge_call(decision.tool, decision.subject, cwd)
    access, sandbox = ACCESS[decision.tool], policy.settings["sandbox"]
    shared = sandbox["write"] + (sandbox["read"] if access == "Read" else [])
    roots = (os.path.join(policy.workspace, os.path.expanduser(path)) for path in shared)
    if not any(is_within(call.target, os.path.realpath(root)) for root in roots):
        return False
    return all(
        rule.verdict == Verdict.ALLOW
        for kind in {access, "Read"}
        for rule in policy.path_rules(kind, call.link, call.target, os.path.isdir(call.target))
    )


def _saved_code(decision: Decision) -> Decision | None:
    """Ask before `git config` saves what git will run. Only a sandbox keeps that from the host."""
    for command in decision.commands:
        if "config" not in command.argv or decision.read_only:
            continue
        from mantlet.policy.bash.embedded import saves_code
        from mantlet.policy.bash.judge import knowledge
        from mantlet.rules.bash.arguments import Invocation

        if saves_code(Invocation(command.argv, knowledge())):
            reason = f"`{' '.join(command.argv)[:80]}` changes what git runs from now on."
            return decision._replace(
                verdict=Verdict.ASK, rule=None, source=GIT_SETTINGS, reason=visible(reason, "")
            )
    return None


def _unseen_program(policy: Policy, decision: Decision, cwd: str | None) -> Decision | None:
    """Ask about a program known only at run time, since it could be one that the user forbade."""
    guards = (r for r in policy.rules if r.tool == "Bash" and r.verdict != Verdict.ALLOW)
    if (rule := next((rule for rule in guards if not rule.shipped), None)) is None:
        return None
    for part in policy.judge_script(decision.subject, cwd, exec_rules=False).walk():
        if part.kind == "opaque" or (part.kind == "command" and part.program is None):
            reason = (
                f"`{part.text[:80]}` {part.note}, so it cannot be checked "
                f"against rules such as {rule.text} ({rule.source}); write the command out."
            )
            return decision._replace(
                verdict=Verdict.ASK, rule=None, source=rule.source, reason=visible(reason, "")
            )
    return None
