"""Commands about the conversation and the model."""

import os
import re
from collections.abc import Iterator

from mantlet.agent.commands.base import Usage, table
from mantlet.agent.loop import compaction
from mantlet.agent.session import Session
from mantlet.agent.terminal.wording import prose, tokens
from mantlet.rules.errors import ConfigError


def leave(session: Session, text: str) -> str:
    session.finished = True
    return ""


def clear(session: Session, text: str) -> str:
    session.clear()
    return f"Started conversation {session.conversation.id}."


def about(session: Session, text: str) -> str:
    conversation = session.conversation
    facts = {
        "Conversation": conversation.id,
        "File": conversation.path,
        "Workspace": session.workspace,
        "Target": session.model.target,
        "Mode": session.executor.policy.mode,
        "Used": tokens(conversation.usage),
    }
    return table(facts.items())


def context(session: Session, text: str) -> str:
    settings, history = session.executor.policy.settings["context"], session.conversation
    automatic = "on" if settings["auto_compact_enabled"] else "off"
    return (
        f"{len(history.messages):,} messages, {history.chars:,} of {settings['max_chars']:,} "
        f"characters ({history.chars / settings['max_chars']:.0%}). "
        f"Automatic compaction is {automatic}."
    )


def compact(session: Session, text: str) -> str:
    if compaction.compact(session.assembly.main(), session.conversation.chars, session.cancel):
        return context(session, text)
    return "There is nothing to compact."


def export(session: Session, text: str) -> str:
    conversation = session.conversation
    if not conversation.messages:
        raise ConfigError("There is nothing to export yet.")
    path = os.path.expanduser(text) or os.path.splitext(conversation.path)[0] + ".md"
    # Never through a link that the repository planted, and never over the user's own file.
    with open(path, "x" if text else "w", encoding="utf-8") as file:
        file.writelines(prose(part) + "\n\n" for part in _markdown(session))
    return f"Wrote {os.path.abspath(path)}."


def _markdown(session: Session) -> Iterator[str]:
    yield f"# Conversation {session.conversation.id}"
    for agent, message in session.conversation.transcript():
        if message.role == "tool":
            yield _fenced(message.text)
            continue
        yield f"## {message.role.title()}{f' ({agent})' if agent else ''}"
        yield from filter(None, [message.text])
        yield from (_fenced(f"{call.name} {call.arguments}") for call in message.calls)


def _fenced(text: str) -> str:
    fence = max(["``", *re.findall("`+", text)], key=len) + "`"
    return f"{fence}\n{text}\n{fence}"


def trace(session: Session, text: str) -> str:
    if text not in ("", "on", "off"):
        raise Usage
    session.trace = text == "on" if text else not session.trace
    return f"Tracing is {'on' if session.trace else 'off'}."


def backends(session: Session, text: str) -> str:
    targets = session.targets
    return table((name, one.api, targets.status(one)) for name, one in targets.backends.items())


def target(session: Session, text: str) -> str:
    if text:
        session.model = session.targets.resolve(text)
    return f"The target is {session.model.target}."
