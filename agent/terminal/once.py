"""A single run: the answer on standard output and progress on standard error, or JSON Lines."""

import json
import os
import sys

from mantlet.agent.events import Ended, Event, Printed, ToolFinished, ToolStarted, as_json
from mantlet.agent.loop.driver import Answer, Frontend
from mantlet.agent.session import Session
from mantlet.agent.terminal.wording import aside, prose, subject, tokens
from mantlet.policy.decision import Decision
from mantlet.policy.text import shorten, visible

EXIT_CODES = {
    "done": 0,
    "error": 1,
    "length": 1,
    "refusal": 1,
    "max_turns": 3,
    "timed_out": 124,
    "interrupted": 130,
}


def note(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)


class Plain(Frontend):
    def __init__(self, session: Session) -> None:
        self.session = session

    def ask(self, decision: Decision, rules: list[str]) -> Answer:
        if not (os.isatty(0) and os.isatty(2)):
            return Answer(False)
        from rich.console import Console

        from mantlet.agent.terminal import approval

        return approval.ask(Console(stderr=True), decision, rules)

    def show(self, event: Event, agent: str) -> None:
        within = f"{agent}: " if agent else ""
        match event:
            case ToolStarted(call):
                note(f"* {within}{shorten(call.name)} {subject(call)}")
            case ToolFinished(call, text, is_error) if is_error or self.session.trace:
                lines = text.split("\n")
                if not self.session.trace:
                    # A page's status comes first, and a command's last.
                    lines = lines[:1] if call.name == "WebFetch" else lines[-3:]
                note("\n".join(f"  | {line}" for line in lines))
            case Printed(text):
                print(visible(text), flush=True)
            case Ended():
                if event.text:
                    print(prose(event.text.replace("\r\n", "\n")), flush=True)
                if event.error:
                    note(f"mantlet: {event.error}")
                if any(event.usage):
                    note(f"{tokens(event.usage)}; conversation {self.session.conversation.id}")
        if line := aside(event, self.session.trace):
            note(f"mantlet: {line}")


class JsonLines(Frontend):
    def show(self, event: Event, agent: str) -> None:
        print(json.dumps(as_json(event, agent)), flush=True)


def once(session: Session, prompt: str, as_json_lines: bool) -> int:
    for warning in session.warnings:
        note(f"mantlet: {warning}")
    frontend = JsonLines() if as_json_lines else Plain(session)
    return EXIT_CODES[session.submit(prompt, frontend).reason]
