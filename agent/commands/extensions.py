"""Commands about subagents, skills, todos and MCP, and the commands that files define."""

from collections.abc import Callable

from mantlet.agent.commands.base import LISTED_CHARS, Usage, table
from mantlet.agent.definitions.kinds import Definition
from mantlet.agent.events import Ended
from mantlet.agent.models.types import Message, TextDelta
from mantlet.agent.session import Session


def todos(session: Session, text: str) -> str:
    return session.assembly.todos.listing()


def agents(session: Session, text: str) -> str:
    session.reload()
    target = session.assembly.subagents.target
    return table(
        (name, one.summary(LISTED_CHARS), target(one))
        for name, one in session.library.agents.items()
    )


def task(session: Session, text: str) -> Ended:
    if len(words := text.split(maxsplit=1)) != 2:
        raise Usage
    agent, subagents = session.library.subagent(words[0]), session.assembly.subagents
    return _apart(session, f"/task {text}", lambda: subagents.run(agent, words[1], session.cancel))


def skills(session: Session, text: str) -> str:
    session.reload()
    active = session.assembly.skills.active
    rows = [
        (n, one.summary(LISTED_CHARS), "active" * (n in active))
        for n, one in session.library.skills.items()
    ]
    return table(rows) or "No skills. Add .mantlet/skills/NAME/SKILL.md."


def skill(session: Session, text: str) -> str:
    skills = session.assembly.skills
    match text.split():
        case ["use", name]:
            skills.activate(name, session.executor)
        case ["drop", name]:
            skills.drop(name)
        case [] | ["active"]:
            pass
        case _:
            raise Usage
    return f"Active skills: {', '.join(skills.active) or 'none'}."


def mcp(session: Session, text: str) -> str:
    if servers := session.assembly.servers:
        return servers.command(text)
    return "No MCP servers. Add an [mcp.servers.NAME] table to your config."


def run_command(session: Session, command: Definition, text: str) -> Ended:
    assembly = session.assembly
    if "$ARGUMENTS" in command.body:
        prompt = command.body.replace("$ARGUMENTS", text)
    else:
        prompt = f"{command.body}\n\n{text}".strip()

    def fork() -> Ended:
        subagents, cancel = assembly.subagents, session.cancel
        if command.agent:
            return subagents.run(session.library.subagent(command.agent), prompt, cancel)
        return subagents.fork(Definition(command.name, command.path), prompt, cancel)

    assembly.command_limits = command.limits()
    try:
        if command.context == "fork":
            return _apart(session, f"/{command.name} {text}".strip(), fork)
        return session.prompt(prompt)
    finally:
        assembly.command_limits = ()


def _apart(session: Session, line: str, work: Callable[[], Ended]) -> Ended:
    """Run a subagent for the user. The main conversation gets only the line and the report."""
    session.assembly.begin()
    session.conversation.add(Message("user", session.secrets.redact(line)))
    report = "[The subagent did not finish.]"
    try:
        ended = work()
        report = ended.text or report
        session.emit(TextDelta(ended.text))
        return ended
    finally:
        session.conversation.add(Message("assistant", report))
