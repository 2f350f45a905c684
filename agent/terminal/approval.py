"""Asks the user. All that would run is shown, with nothing cut and nothing hidden."""

import shlex
import sys
import termios

from prompt_toolkit import PromptSession
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.output import create_output
from rich.cells import chop_cells
from rich.console import Console
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.text import Text

from mantlet.agent.loop.driver import Answer
from mantlet.policy.decision import Decision
from mantlet.policy.text import visible
from mantlet.rules.rule import Verdict

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_OTHER_ROWS = 8  # that a question's own words take


def print_block(
    console: Console, text: str, *, diff: bool = False, style: str = "", prose: bool = False
) -> int:
    """Every row gets a bar, wrapped ones too, so the text cannot pass for a prompt of ours.

    Only `prose` is wrapped at spaces, which hides whether a space was there. Returns the rows.
    """
    parts, width, dim = [], max(console.width - 4, 8), console.get_style("dim")
    for line in visible(text).removesuffix("\n").expandtabs(4).split("\n"):
        colour = console.get_style((_DIFF_STYLES.get(line[:1]) if diff else style) or "none")
        if prose:
            rows = [row.plain for row in Text(line).wrap(console, width)]
        else:
            rows = chop_cells(line, width)
        for n, row in enumerate(rows or [""]):
            parts += [Segment("  ┆ " if n else "  │ ", dim), Segment(row, colour), Segment.line()]
    console.print(Segments(parts), crop=False)
    return len(parts) // 3


def ask(console: Console, decision: Decision, rules: list[str]) -> Answer:
    def line(text: str, style: str = "") -> None:
        console.print(Padding.indent(Text(visible(text, keep=""), style), 2))

    preview = decision.preview() if decision.preview else ""
    prompt: PromptSession[str] = PromptSession(output=create_output(sys.stderr))
    # Keys pressed before the question appears are no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    clear_typeahead(prompt.input)
    line(f"{decision.tool} needs your approval", "bold yellow")
    rows = print_block(console, decision.subject, style="bold")
    if preview:
        rows += print_block(console, preview, diff=True)
    if len(decision.commands) > 1:
        for command in decision.commands:
            if command.verdict != Verdict.ALLOW:
                rows += 1
                line(f"asks: {shlex.join(command.argv)}  [{command.rule or 'no rule'}]", "yellow")
    line(decision.reason, "dim")
    if rules:
        line(f"Always saves {', '.join(rules)} for this workspace.", "dim")
    # Padding could push what matters off the top of the screen.
    if rows > console.height - _OTHER_ROWS:
        line(f"This has {rows:,} rows. Scroll up to read all of it.", "bold yellow")
    choices = f"  [y] once  {'[a] always  ' if rules else ''}[n] no, or n MESSAGE: "
    while True:
        word, _, remark = _read(prompt, choices).strip().partition(" ")
        word = word.lower().rstrip(",:.")
        if word in ("n", "no"):
            return Answer(False, remark=remark.strip())
        if not remark and word in ("y", "yes", "o", "once"):
            return Answer(True)
        if not remark and word in ("a", "always") and rules:
            return Answer(True, always=True)


def _read(prompt: PromptSession[str], question: str) -> str:
    try:
        return prompt.prompt([("bold", question)])
    except EOFError:
        raise KeyboardInterrupt from None
