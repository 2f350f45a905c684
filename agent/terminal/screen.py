"""Draws the REPL's events: streamed Markdown, calls, diffs, and a spinner with the time."""

import json
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import unified_diff

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from mantlet.agent.events import Ended, Event, Printed, Replied, ToolFinished, ToolStarted
from mantlet.agent.loop.driver import Answer, Frontend
from mantlet.agent.models.types import Retrying, TextDelta, ThinkingDelta, ToolCall
from mantlet.agent.session import Session
from mantlet.agent.terminal import approval
from mantlet.agent.terminal.markdown import Blocks, SafeMarkdown
from mantlet.agent.terminal.wording import aside, subject, tokens
from mantlet.policy.decision import Decision
from mantlet.policy.text import shorten, visible

FRAME_SECONDS = 0.08
RESULT_LINES = 6
DIFF_LINES = 40
_COUNTED = ("Read", "Glob", "Grep", "List", "WebFetch")


class Screen(Frontend):
    def __init__(self, session: Session) -> None:
        self.session = session
        self.console = Console(markup=False, highlight=False, emoji=False)
        self.blocks = Blocks()
        self.spinner = Spinner("dots", style="cyan")
        self.activity = ""
        self.started = 0.0
        self.headed = ""  # the call whose heading is the last thing drawn
        self.previewed = False
        self.drawn = 0.0
        self.live = self._live()

    @contextmanager
    def working(self) -> Iterator[None]:
        self.started, self.activity = time.monotonic(), "Working"
        # Echoed keys would tear the spinner's line. They wait for the next prompt.
        before = termios.tcgetattr(sys.stdin)
        termios.tcsetattr(
            sys.stdin, termios.TCSANOW, [*before[:3], before[3] & ~termios.ECHO, *before[4:]]
        )
        try:
            self.live.start()
            yield
        finally:
            self.live.stop()
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)

    def ask(self, decision: Decision, rules: list[str]) -> Answer:
        self.live.stop()
        self.previewed = bool(decision.preview)
        try:
            return approval.ask(self.console, decision, rules)
        finally:
            self.live = self._live()  # The old one would erase as many lines as it last drew.
            self.live.start()

    def tick(self) -> None:
        if (now := time.monotonic()) - self.drawn > FRAME_SECONDS:
            self.drawn = now
            self.live.refresh()

    def show(self, event: Event, agent: str) -> None:
        match event:
            case TextDelta(text) if not agent:
                self.activity = "Writing"
                for block in self.blocks.feed(text):
                    self._markdown(block)
            case ThinkingDelta():
                self.activity = "Thinking"
            case Replied() | Retrying() if not agent:
                self._finish_text()
            case ToolStarted(call):
                self.activity, self.previewed = f"Running {shorten(call.name, 40)}", False
                self._heading(call, agent)
            case ToolFinished():
                self.activity = "Working"
                self._result(event, agent)
            case Printed(text, True):
                approval.print_block(self.console, text, diff=True)
            case Printed(text):
                self.console.print(visible(text), soft_wrap=True)
            case Ended():
                self._end(event)
        if line := aside(event, self.session.trace):
            self.console.print(f"  {line}", style="dim", soft_wrap=True)

    def _live(self) -> Live:
        # Refreshed by `tick`: rich's own thread races with printing, and leaves stray lines.
        return Live(
            console=self.console,
            get_renderable=self._unfinished,
            transient=True,
            auto_refresh=False,
        )

    def _unfinished(self) -> RenderableType:
        seconds = time.monotonic() - self.started
        self.spinner.update(text=Text(f"{self.activity}… {seconds:.0f} s (Ctrl-C stops)", "dim"))
        return Group(SafeMarkdown(self.blocks.tail(self.console.height // 3)), self.spinner)

    def _markdown(self, text: str) -> None:
        self.console.print(SafeMarkdown(text))
        self.console.line()

    def _finish_text(self) -> None:
        rest, self.blocks = self.blocks.rest(), Blocks()
        if rest.strip():
            self._markdown(rest)

    def _heading(self, call: ToolCall, agent: str) -> None:
        self.headed = call.id
        within = f"{visible(agent)}: " if agent else ""
        name = (shorten(call.name), "bold")
        self.console.print(Text.assemble(("● ", "cyan"), (within, "dim"), name, " ", subject(call)))

    def _result(self, event: ToolFinished, agent: str) -> None:
        call, text, is_error, _ = event
        trace = self.session.trace
        if call.name in _COUNTED and not (is_error or trace):
            return
        if self.headed != call.id:
            self._heading(call, agent)
        if trace:
            approval.print_block(self.console, f"{call.arguments}\n{text}", style="dim")
        elif call.name in ("Edit", "Write") and not is_error:
            if not self.previewed:
                approval.print_block(self.console, _ends(_change(call), DIFF_LINES), diff=True)
        else:
            most = DIFF_LINES if call.name == "TodoWrite" else RESULT_LINES
            style = "red" if is_error else "dim"
            approval.print_block(
                self.console, _ends(text.split("\n"), most), style=style, prose=True
            )

    def _end(self, ended: Ended) -> None:
        self._finish_text()
        if ended.error:
            self.console.print(visible(ended.error), style="red")
        if any(ended.usage):
            seconds = time.monotonic() - self.started
            self.console.print(f"{tokens(ended.usage)} · {seconds:.1f} s", style="dim")


def _change(call: ToolCall) -> list[str]:
    arguments = json.loads(call.arguments)
    old = arguments.get("old_string") or ""
    new = arguments.get("new_string") or arguments.get("content") or ""
    return list(unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[3:]


def _ends(lines: list[str], most: int) -> str:
    """The first and last lines: a command's verdict is usually at its end."""
    if len(lines) > most + 1:
        lines = [*lines[: most // 2], f"… {len(lines) - most} more lines", *lines[-(most // 2) :]]
    return "\n".join(line if len(line) <= 500 else line[:500] + "…" for line in lines)
