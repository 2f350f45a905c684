"""Commands about subagents, skills, todos and MCP, and the commands that files define."""

from collections.abc import Callable
from threading import Event

from mantlet.agent.commands import slash
from mantlet.agent.commands.basic import table
from mantlet.agent.definitions.kinds import Command, Definition, Subagent
from mantlet.agent.events import Ended
from mantlet.agent.models.types import Message, TextDelta
from mantlet.agent.session import Session


def _about(one: Definition) -> str:
    summary = one.summary()
    return summary if len(summary) <= 80 else summary[:79] + "…"


def todos(session: Session, text: str, cancel: Event) -> str:
    return session.assembly.todos.listing()


def agents(session: Session, text: str, cancel: Event) -> str:
    session.reload()
    target = session.assembly.subagents.target
    return table((name, _about(one), target(one)) for name, one in session.library.agents.items())


def task(session: Session, text: str, cancel: Event) -> Ended:
    if len(words := text.split(maxsplit=1)) != 2:
        raise slash.usage("task")
    agent, subagents = session.library.subagent(words[0]), session.assembly.subagents
    return _apart(session, f"/task {text}", lambda: subagents.run(agent, words[1], cancel), cancel)


def skills(session: Session, text: str, cancel: Event) -> str:
    session.reload()
    active = session.assembly.skills.active
    rows = [(n, _about(one), "active" * (n in active)) for n, one in session.library.skills.items()]
    return table(rows) or "No skills. Add .mantlet/skills/NAME/SKILL.md."


def skill(session: Session, text: str, cancel: Event) -> str:
    skills = session.assembly.skills
    match text.split():
        case ["use", name]:
            skills.activate(name, session.executor)
        case ["drop", name]:
            skills.drop(name)
        case [] | ["active"]:
            pass
        case _:
            raise slash.usage("skillpack")
    return f"Active skills: {', '.join(skills.active) or 'none'}."


def commands(session: Session, text: str, cancel: Event) -> str:
    session.reload()
    rows = [
        (f"/{name}", "Hidden by the built-in command" if name in slash.COMMANDS else _about(one))
        for name, one in session.library.commands.items()
    ]
    return table(rows) or "No commands. Add .mantlet/commands/NAME.md."


def mcp(session: Session, text: str, cancel: Event) -> str:
    if extension := session.extension("mcp"):
        return extension.command(text)
    return "No MCP servers. Add an [mcp.servers.NAME] table to your config."


def run_command(session: Session, command: Command, text: str, cancel: Event) -> Ended:
    assembly = session.assembly
    if "$ARGUMENTS" in command.body:
        prompt = command.body.replace("$ARGUMENTS", text)
    else:
        prompt = f"{command.body}\n\n{text}".strip()

    def fork() -> Ended:
        if command.agent:
            return assembly.subagents.run(session.library.subagent(command.agent), prompt, cancel)
        return assembly.subagents.fork(
            Subagent(name=command.name, path=command.path), prompt, cancel
        )

    assembly.command_limits = command.limits()
    try:
        if command.context == "fork":
            return _apart(session, f"/{command.name} {text}".strip(), fork, cancel)
        return session.prompt(prompt, cancel)
    finally:
        assembly.command_limits = ()


def _apart(session: Session, line: str, work: Callable[[], Ended], cancel: Event) -> Ended:
    """Run a subagent for the user. The main conversation gets only the line and the report."""
    session.assembly.begin(cancel)
    session.conversation.add(Message("user", session.redact(line)))
    report = "[The subagent did not finish.]"
    try:
        ended = work()
        report = ended.text or report
        session.emit(TextDelta(ended.text))
        return ended
    finally:
        session.conversation.add(Message("assistant", report))
