"""Markdown that is drawn while it streams, and that cannot act on the terminal."""

import html
import re

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown
from rich.segment import Segment
from rich.text import Text

from mantlet.agent.terminal.wording import prose

# With HTML on, `List<T>` would be read as a tag and vanish.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_FENCE = re.compile(r"\s*(`{3,}|~{3,})")


class SafeMarkdown:
    def __init__(self, text: str) -> None:
        self.text = prose(text)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        # A link shows its address, not just its label.
        markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
        markdown.parsed = _PARSER.parse(self.text)
        options = options.update(height=None)
        lines = console.render_lines(markdown, options, pad=False)
        # A narrow table, a deep list or a link's definition would lose words. The source does not.
        if _letters("".join(part.text for line in lines for part in line)) < _letters(self.text):
            lines = console.render_lines(Text(self.text), options, pad=False)
        # Lists and code bring blank lines of their own, and each block is followed by one.
        filled = [n for n, line in enumerate(lines) if any(part.text.strip() for part in line)]
        for line in lines[filled[0] : filled[-1] + 1] if filled else ():
            # An entity such as &#x202e; has turned into its character by now.
            yield from (Segment(prose(part.text), part.style) for part in line)
            yield Segment.line()


def _letters(text: str) -> int:
    """Those that a reader should get. The language of a code block is not among them."""
    return sum(map(str.isalnum, re.sub(r"(```|~~~) ?\w+", "", html.unescape(text))))


class Blocks:
    """Cuts streamed text into finished blocks, so that each is drawn once."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.partial = ""
        self.fence = ""

    def feed(self, text: str) -> list[str]:
        finished = []
        first, *others = text.split("\n")
        self.partial += first
        for following in others:
            line, self.partial = self.partial.removesuffix("\r"), following
            # An indented line after a blank one still belongs to the list above it.
            if not self.fence and self.lines[-1:] == [""] and line[:1].strip():
                finished.append("\n".join(self.lines))
                self.lines = []
            self.lines.append(line)
            if mark := _FENCE.match(line):
                if not self.fence:
                    self.fence = "" if "`" in line[mark.end() :] else mark[1]
                elif mark[1].startswith(self.fence) and line.strip() == mark[1]:
                    self.fence = ""
        return [block for block in finished if block.strip()]

    def rest(self) -> str:
        return "\n".join([*self.lines, self.partial])

    def tail(self, lines: int) -> str:
        """The end of the unfinished block."""
        opening = [self.fence] if self.fence and len(self.lines) > lines else []
        return "\n".join([*opening, *self.lines[-lines:], self.partial])[-4000:]
