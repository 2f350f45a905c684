"""Tells a slash command from a prompt, and finds what carries it out."""

import re
from collections.abc import Callable

from mantlet.agent.commands import basic, drafts, extensions, permissions
from mantlet.agent.commands.base import LISTED_CHARS, Usage, table
from mantlet.agent.events import Ended, Printed
from mantlet.agent.session import Session
from mantlet.policy.modes import Mode
from mantlet.rules.errors import ConfigError, suggestion

KEYS = (
    "Enter sends. Alt-Enter, or \\ before Enter, starts a new line. Tab completes. $NAME activates "
    "a skill. Ctrl-C stops a turn, and Ctrl-D leaves."
)


def _help(session: Session, text: str) -> str:
    rows = ((f"/{name} {takes}", about) for name, (_, takes, about) in COMMANDS.items())
    return f"{table(rows)}\n\n{KEYS}"


def _defined(session: Session, text: str) -> str:
    session.reload()
    hidden = "Hidden by the built-in command"
    rows = [
        (f"/{name}", hidden if name in COMMANDS else one.summary(LISTED_CHARS))
        for name, one in session.library.commands.items()
    ]
    return table(rows) or "No commands. Add .mantlet/commands/NAME.md."


# name: (its function, its arguments, what it does). The function takes the text after the name,
# and returns text to show, or the end of a turn that it ran.
COMMANDS: dict[str, tuple[Callable[[Session, str], str | Ended], str, str]] = {
    "help": (_help, "", "List the commands and keys"),
    "exit": (basic.leave, "", "Leave"),
    "quit": (basic.leave, "", "Leave"),
    "clear": (basic.clear, "", "Start a new conversation"),
    "session": (basic.about, "", "Show this conversation's id, file and tokens"),
    "context": (basic.context, "", "Show how full the context is"),
    "compact": (basic.compact, "", "Turn older turns into a summary"),
    "export": (basic.export, "[FILE]", "Write the conversation as Markdown"),
    "trace": (basic.trace, "[on|off]", "Show each decision and whole results"),
    "backends": (basic.backends, "", "List the backends"),
    "target": (basic.target, "[MODEL@BACKEND]", "Show or change the model"),
    "mode": (permissions.mode, "[MODE]", "Show or change the mode"),
    "permissions": (permissions.rules, "[add allow|ask|deny RULE]", "List the rules, or save one"),
    "plan": (permissions.start_plan, "[TASK]", "Plan, with the workspace read-only"),
    "implement": (permissions.implement, "[NOTE]", "Stop planning, and carry out the plan"),
    "done": (permissions.done, "", "Stop planning"),
    "diff": (drafts.diff, "", "Show the draft's changes"),
    "apply": (drafts.apply, "", "Carry the draft into the workspace"),
    "discard": (drafts.discard, "", "Drop the draft's changes"),
    "todos": (extensions.todos, "", "Show the model's list of steps"),
    "agents": (extensions.agents, "", "List the subagents"),
    "task": (extensions.task, "AGENT PROMPT", "Run a subagent"),
    "skillpacks": (extensions.skills, "", "List the skills"),
    "skillpack": (extensions.skill, "use|drop NAME, or active", "Activate or drop a skill"),
    "commands": (_defined, "", "List the commands that files define"),
    "mcp": (extensions.mcp, "list|connect|disconnect|tools [NAME]", "Manage MCP servers"),
}


def _split(line: str) -> tuple[str, str]:
    """The command's name and the text after it. The name is empty for a prompt."""
    # A prompt may well start with a path, such as /usr/bin/env.
    found = re.fullmatch(r"/([\w.:-]+)(?:\s+(.*))?", line, re.DOTALL)
    return (found[1].lower(), (found[2] or "").strip()) if found else ("", "")


def refuse_if_lasting(piped: str) -> None:
    """Piped text may be a stranger's, so it gets no say in what outlasts the run."""
    name, text = _split(piped)
    if name in ("apply", "discard") or (text and name in ("permissions", "export", "target")):
        raise ConfigError(f"/{name} is not taken from standard input. Pass it with -p.")


def dispatch(session: Session, line: str) -> Ended:
    name, text = _split(line)
    if not name:
        session.assembly.skills.activate_mentioned(line)
        return session.prompt(line)
    if name in COMMANDS:
        function, takes, _ = COMMANDS[name]
        try:
            if text and not takes:
                raise Usage
            outcome = function(session, text)
        except Usage:
            raise ConfigError(f"Usage: /{name} {takes}".strip()) from None
    elif name in (defined := session.library.commands):
        outcome = extensions.run_command(session, defined[name], text)
    else:
        hint = suggestion(name, [*COMMANDS, *defined]) or " See /help."
        raise ConfigError(f"There is no command /{name}.{hint}")
    if isinstance(outcome, Ended):
        return outcome
    if outcome:
        session.emit(Printed(outcome))
    return Ended("done")


def choices_at(session: Session, before: list[str], word: str) -> dict[str, str]:
    """What could stand at `word`, after the words `before`, each with a line about it."""
    library = session.library
    match before:
        case [] if word.startswith("/"):
            defined = {
                f"/{name}": one.summary(LISTED_CHARS) for name, one in library.commands.items()
            }
            return defined | {f"/{name}": about for name, (*_, about) in COMMANDS.items()}
        case _ if word.startswith("$"):
            return {f"${name}": one.summary(LISTED_CHARS) for name, one in library.skills.items()}
        case ["/task"]:
            return {name: one.summary(LISTED_CHARS) for name, one in library.agents.items()}
        case ["/skillpack", "use" | "drop"]:
            return {name: one.summary(LISTED_CHARS) for name, one in library.skills.items()}
    words = {
        "/mode": " ".join(Mode),
        "/trace": "on off",
        "/target": " ".join(f"@{name}" for name in session.targets.backends),
        "/permissions": "add",
        "/permissions add": "allow ask deny",
        "/skillpack": "use drop active",
        "/mcp": "list connect disconnect tools",
    }
    return dict.fromkeys(words.get(" ".join(before), "").split(), "")
