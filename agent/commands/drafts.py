"""Commands about the draft."""

from typing import TYPE_CHECKING

from mantlet.agent.events import Printed
from mantlet.agent.models.types import Message
from mantlet.agent.session import Session
from mantlet.rules.errors import ConfigError

if TYPE_CHECKING:
    from mantlet.sandbox.drafts.store import Draft


def _draft(session: Session) -> "Draft":
    if session.executor.draft is None:
        raise ConfigError("There is no draft. Start mantlet with --draft.")
    return session.executor.draft


def diff(session: Session, text: str) -> str:
    patch = "".join(_draft(session).diff(session.executor.policy))
    if patch:
        session.emit(Printed(patch, is_diff=True))
    return "" if patch else "The draft has no changes."


def apply(session: Session, text: str) -> str:
    draft = _draft(session)
    with session.sandbox_stopped():  # Nothing may write while the changes are checked and copied.
        try:
            count = len(draft.apply(session.executor.policy))
        finally:
            for note in draft.notes:
                session.notify(note)
    return f"Applied {count:,} change{'s' * (count != 1)} to the workspace."


def discard(session: Session, text: str) -> str:
    draft = _draft(session)
    with session.sandbox_stopped():
        draft.discard()
    if session.conversation.messages:
        session.conversation.add(Message("user", "I discarded all changes that I had not applied."))
    return "Discarded the draft's changes."
