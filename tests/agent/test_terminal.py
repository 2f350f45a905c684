import io
import subprocess
import sys
import time

import pexpect
import pytest
from rich.console import Console

from mantlet.agent.terminal.approval import print_block
from mantlet.agent.terminal.markdown import Blocks, SafeMarkdown
from tests.agent.harness import bash, put
from tests.agent.model_server import Say
from tests.agent.screen import Terminal
from tests.helpers import MANTLET, write

EDIT = "Edit", {"file_path": "README.md", "old_string": "hello", "new_string": "goodbye"}


def last_sent(server):
    return server.requests[-1].body["messages"][-1]["content"]


def test_approvals(workspace, server):
    hidden = "ls && touch a #\x1b[2K\r\u202e"
    server.script = iter(
        [
            Say("I will **edit** it.", [EDIT]),
            Say("Second.", [bash(hidden)]),
            Say("Third.", [put("b")]),
            Say("Fourth.", [("Write", put("b", "y\n")[1] | {"old_string": None})]),
            Say("All done."),
        ]
    )
    with Terminal(workspace) as terminal:
        terminal.at()
        # The "y" is typed before there is a question, so it is no answer.
        terminal.enter("go\ry", "+goodbye")
        assert "I will edit it." in terminal.text and "-hello" in terminal.text
        terminal.at("MESSAGE:")
        assert (workspace / "README.md").read_text() == "hello\n"
        terminal.answer("y", "asks: touch a")
        assert r"ls && touch a #\x1b[2K\r\u202e" in terminal.text
        terminal.answer("n use b", "Edit(./b)")
        assert last_sent(server).endswith("use b")
        terminal.answer("a", "tokens in")
        assert "\u202e" not in terminal.raw
        terminal.at()
        terminal.process.sendeof()
        terminal.process.expect(pexpect.EOF)
        assert terminal.process.wait() == 0
    assert (workspace / "README.md").read_text() == "goodbye\n"
    assert (workspace / "b").read_text() == "y\n" and not (workspace / "a").exists()


def test_ctrl_c_in_a_stream_a_command_and_a_question(workspace, server):
    server.script = iter(
        [
            Say("Half a thought", hang=True),
            Say(calls=[bash("touch begun; sleep 600")]),
            Say(calls=[bash("mkdir x")]),
            Say(calls=[bash("echo still-$((1 + 1))")]),
            Say("The end."),
        ]
    )
    with Terminal(workspace, "--mode", "sandboxed", "--ask", "Bash(mkdir:*)") as terminal:

        def interrupt(times):
            terminal.process.sendintr()
            terminal.until(lambda: terminal.text.split("\n").count("Interrupted.") == times)

        terminal.enter("one", "Half a thought")
        terminal.see("s (Ctrl-C stops)")
        interrupt(1)
        assert server.dropped.wait(10)
        terminal.enter("two", "sleep 600")
        terminal.until((workspace / "begun").exists)
        interrupt(2)
        terminal.enter("three", "MESSAGE:")
        interrupt(3)
        terminal.enter("four", "The end.")
        assert "still-2" in terminal.text and not (workspace / "x").exists()


def test_a_tall_question_says_so_and_a_held_ctrl_c_ends_only_the_turn(workspace, server):
    padded = bash("touch begun" + "\n" * 80 + "sleep 600")
    server.script = iter([Say(calls=[padded]), Say("Still here.")])
    with Terminal(workspace) as terminal:
        terminal.enter("go", "82 rows. Scroll up")
        terminal.answer("y", "Running Bash")
        terminal.until((workspace / "begun").exists)
        for _ in range(200):
            terminal.process.sendintr()
            time.sleep(0.003)
        terminal.process.send("again\r")
        terminal.see("Still here.")


def test_completion_several_lines_and_history(workspace, server):
    write(workspace, {".mantlet/commands/review.md": "---\ndescription: Look closely\n---\nLook."})
    server.script = iter([Say("First."), Say("Second.")])
    with Terminal(workspace) as terminal:
        terminal.at()
        terminal.process.send("/rev")
        terminal.see("Look closely")
        terminal.process.send("\x15one\\\rtwo\x1b\rREAD\t")
        terminal.see("README.md")
        terminal.process.send("\r")
        terminal.see("tokens in")
        assert last_sent(server) == "one\ntwo\nREADME.md"
    with Terminal(workspace) as terminal:
        terminal.at()
        terminal.process.send("\x1b[A")
        terminal.see("README.md")


def test_start_up_loads_no_extension(workspace, server):
    code = (
        "import sys, mantlet, mantlet.agent.terminal.repl as r, mantlet.agent.session as s\n"
        "with s.Session(mantlet.Policy.load('.'), s.Options()): print(*sys.modules)"
    )
    for _ in range(2):  # The first run fills the config cache.
        out = subprocess.check_output([sys.executable, "-c", code], cwd=workspace, text=True)
    loaded = set(out.split())
    assert "mantlet.agent.session" in loaded
    assert not loaded & {"yaml", "pydantic", "httpx2", "rich", "mcp", "sqlite3"}
    assert not loaded & {
        f"mantlet.agent.{name}" for name in ("extensions.hooks", "assembly", "definitions")
    }


def drawn(draw, width=40):
    console = Console(file=io.StringIO(), width=width)
    draw(console)
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a &#x202e; b", r"a \u202e b"),
        ("`\x1b[31m`", r"\x1b[31m"),
        ("5\u202fkm, می\u200cروم", "5\u202fkm, می\u200cروم"),
        ("a List<T> here", "a List<T> here"),
        ("[docs](http://a.example)", "http://a.example"),
        ("|a|b|\n|-|-|\n|" + "/long" * 10 + "/END|2|", "END"),
        ("|a|b|\n|-|-|\n|1|`x | END`|", "END"),
        ("".join(f"{'  ' * n}- item{n}\n" for n in range(12)), "item11"),
        ("[1]: http://a.example", "http://a.example"),
        ("![logo](http://a.example)", "http://a.example"),
        ("[red]x[/red] :smile:", "[red]x[/red] :smile:"),
    ],
)
def test_markdown_hides_nothing(text, shown):
    assert shown in drawn(lambda console: console.print(SafeMarkdown(text)))


def test_markdown_that_loses_nothing_is_formatted():
    text = "# Title\n\n1. **a** [b](http://c.example)\n1. `d`\n\n```python\ne\n```\n\n|f|\n|-|\n|g|"
    assert not set("#*`[|") & set(drawn(lambda console: console.print(SafeMarkdown(text))))


def test_a_long_line_cannot_wrap_into_a_false_prompt():
    text = "x" * 36 + "[y] once" + "界" * 30
    rows = drawn(lambda console: print_block(console, text)).splitlines()
    assert all(row[:4] in ("  │ ", "  ┆ ") for row in rows)
    assert "".join(row[4:] for row in rows) == text


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_blocks_end_only_outside_code_and_lists(size):
    wanted = ["One.\n", "````\n```\n\nx\n````\n", "- a\n\n  more\n", "End.\n"]
    text, blocks = "\n".join(wanted), Blocks()
    found = [block for n in range(0, len(text), size) for block in blocks.feed(text[n : n + size])]
    assert [*found, blocks.rest()] == wanted


def test_a_dumb_terminal(workspace, server, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    server.script = iter([Say(calls=[put("a")]), Say("Made it.")])
    with pexpect.spawn(MANTLET[0], MANTLET[1:], cwd=workspace) as process:
        for shown, typed in [(">", "go"), ("needs your approval", "y"), ("Made it.", "/exit")]:
            process.expect_exact(shown)
            process.sendline(typed)
        process.expect(pexpect.EOF)
    assert (workspace / "a").exists()
