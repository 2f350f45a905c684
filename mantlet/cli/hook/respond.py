"""Answers one pre-tool event of Claude Code, Codex or Gemini CLI. It needs no click."""

from __future__ import annotations

import json
import os
import signal
import sys
from contextlib import suppress

from mantlet.rules.lite import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Any

    from mantlet.policy.decision import Decision

EVENTS = {"claude": "PreToolUse", "codex": "PreToolUse", "gemini": "BeforeTool"}
BLOCK = 2  # with text on stderr, the one status on which all three hosts stop the call
DEADLINE = 20  # seconds; a host that gave up waiting would run the tool
LARGEST_EVENT = 256 << 20
MOST_LOGGED = 100  # of the calls in one event


def main(host: str, **options: Any) -> int:
    """Read the event from stdin and print the answer. `options` are those of `Policy.load`."""
    try:
        for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, _give_up)
        signal.alarm(DEADLINE)
        print(_reply(host, _event(), options), end="", flush=True)
    except BaseException as error:  # every host runs the tool when its hook merely crashes
        _block(str(error) or type(error).__name__)
        return BLOCK
    finally:
        signal.alarm(0)
    return 0


def _block(cause: str) -> None:
    from mantlet.policy.text import visible

    text = f"mantlet blocked this call, because it could not judge it. {visible(cause)}\n"
    with suppress(OSError):
        os.write(2, text.encode(errors="replace"))


def _give_up(number: int, frame: object) -> None:
    _block(f"It was stopped, or got no verdict in {DEADLINE} s.")
    os._exit(BLOCK)


def _event() -> dict[str, Any]:
    try:
        event = json.loads(sys.stdin.buffer.read(LARGEST_EVENT) if sys.stdin else b"")
    except ValueError as error:
        raise ValueError(f"The hook's input is not JSON of under 256 MiB: {error}.") from error
    if not isinstance(event, dict):
        raise ValueError("The hook's input is not a JSON object.")
    if not isinstance(event.get("cwd"), str) or not os.path.isabs(event["cwd"]):
        raise ValueError("The hook's input has no absolute cwd.")
    return event


def _reply(host: str, event: dict[str, Any], options: dict[str, Any]) -> str:
    verdict, reason = _verdict(host, event, options)
    if host == "codex" and verdict == "ask":
        verdict = "deny"
        reason += " Codex cannot ask on a hook's behalf, so have the user run this call."
    if verdict is None or (verdict == "allow" and _allow_would_harm(host, event)):
        return ""
    reason = f"mantlet: {reason}"
    if host == "gemini":
        return json.dumps({"decision": verdict, "reason": reason}) + "\n"
    output = {
        "hookEventName": EVENTS[host],
        "permissionDecision": verdict,
        "permissionDecisionReason": reason,
    }
    return json.dumps({"hookSpecificOutput": output}) + "\n"


def _allow_would_harm(host: str, event: dict[str, Any]) -> bool:
    """Codex takes an allow for a fault. In Claude Code it could lift plan mode or a sandbox."""
    return (
        host == "codex"
        or event.get("permission_mode") == "plan"
        or bool((event.get("tool_input") or {}).get("dangerouslyDisableSandbox"))
    )


def _verdict(host: str, event: dict[str, Any], options: dict[str, Any]) -> tuple[str | None, str]:
    # Imported here, so that a broken install blocks as well.
    from mantlet.cli.hook.calls import calls_of
    from mantlet.cli.hook.judge import OUTSIDE, answer, judge, projects
    from mantlet.policy.policy import Policy
    from mantlet.sandbox.audit import AuditLog

    workspace = options.pop("workspace", None)
    folders = [workspace] if workspace else projects(event["cwd"])
    policy, *others = (Policy.load(folder, saved=False, **options) for folder in folders)
    judged: list[tuple[Decision, str]] = []
    for tool, subject, cwd in calls_of(event, event["cwd"]):
        judged.append((judge(policy, tool, subject, cwd), cwd))
        # The projects around it can only refuse, and not because the path is outside them.
        for decision in (judge(other, tool, subject, cwd) for other in others):
            if answer(decision) in ("ask", "deny") and decision.source != OUTSIDE:
                judged.append((decision, cwd))
    if not judged:
        return None, ""
    # One part that is left to the host keeps the others from allowing the whole.
    order = ["deny", "ask", None, "allow"]
    judged.sort(key=lambda entry: order.index(answer(entry[0])))
    log = AuditLog(policy, f"hook {host}")
    for decision, cwd in judged[:MOST_LOGGED]:
        log.decision(decision, cwd=os.path.normpath(cwd), answer=answer(decision))
    log.close()
    strictest, _ = judged[0]
    return answer(strictest), strictest.reason
