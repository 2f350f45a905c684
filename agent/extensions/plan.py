"""Planning: the mode `plan`, in which the kernel keeps the workspace read-only, and its outcome."""

import os
from typing import TYPE_CHECKING

from mantlet.policy.modes import Mode
from mantlet.policy.places import workspace_state, write_atomic

if TYPE_CHECKING:
    from mantlet.agent.session import Session

INSTRUCTIONS = (
    "You are planning, and the workspace is read-only. Study it, then answer with the whole "
    "plan: numbered steps, the files that each changes, and how to check the result."
)


def is_on(session: "Session") -> bool:
    return session.executor.policy.mode == Mode.PLAN


def instructions(session: "Session") -> str:
    return INSTRUCTIONS if is_on(session) else ""


def set_mode(session: "Session", mode: Mode) -> None:
    executor, before = session.executor, session.executor.policy.mode
    executor.set_policy(executor.policy.with_mode(mode))
    if mode == Mode.PLAN != before:
        session.mode_after_plan = before
        # A process keeps the rights that it started with.
        with session.sandbox_stopped():
            if session.conversation.messages:
                session.notify("Background processes have ended, and /tmp is empty.")
    session.conversation.remember(planning=mode == Mode.PLAN)


def _path(session: "Session") -> str:
    return os.path.join(
        workspace_state(session.workspace), "plans", f"{session.conversation.id}.md"
    )


def save(session: "Session", text: str) -> None:
    write_atomic(path := _path(session), text.encode(errors="replace") + b"\n")
    session.notify(f"The plan is saved in {path}. /implement carries it out.")


def load(session: "Session") -> str:
    """Read from its file, which the user may have edited."""
    try:
        with open(_path(session), encoding="utf-8-sig", errors="replace") as file:
            return file.read().strip()
    except FileNotFoundError:
        return ""
