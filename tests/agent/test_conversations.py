import json
import random
from pathlib import Path

import pytest

from mantlet.agent.events import Compacted
from mantlet.agent.loop.compaction import HEADING
from mantlet.agent.loop.conversation import Conversation, ConversationError, stored
from mantlet.agent.loop.driver import Answer
from mantlet.agent.loop.history import UNANSWERED, chars
from mantlet.agent.models.errors import ContextOverflow, ModelError
from tests.agent.harness import (
    Recorder,
    Scripted,
    assert_paired,
    bash,
    configure,
    read,
    run,
    start,
    task,
)
from tests.helpers import write


def file_of(seen):
    return Path(seen.session.conversation.path)


def test_the_file_holds_every_message_call_and_decision(workspace):
    path = file_of(run(workspace, [read("README.md"), bash("sudo id")], "all done"))
    records = [json.loads(line) for line in path.read_text().splitlines()]
    assert (records[0]["version"], records[0]["title"]) == (1, "go")
    roles = [record["role"] for record in records if record["type"] == "message"]
    assert roles == ["user", "assistant", "tool", "tool", "assistant"]
    decisions = [(r["subject"], r["verdict"]) for r in records if r["type"] == "decision"]
    assert decisions == [("README.md", "allow"), ("sudo id", "deny")]
    assert workspace not in path.parents and path.stat().st_mode & 0o077 == 0


def test_a_session_without_a_prompt_leaves_no_conversation(workspace):
    run(workspace, lines=["/help", "/mode plan"])
    assert stored(str(workspace)) == []


def test_a_file_cut_at_any_point_resumes(workspace):
    path = file_of(run(workspace, [read("README.md"), read("x")], task("scout"), read("y"), "a"))
    whole = path.read_bytes()
    filled = 0
    for size in range(0, len(whole), 23):
        path.write_bytes(whole[:size])
        for _ in range(2):
            conversation = Conversation.resume(str(workspace))
            conversation.close()
            assert_paired(conversation.messages)
        filled += UNANSWERED in repr(conversation.messages)
    assert filled


def test_resume_by_the_start_of_an_id(workspace):
    first = run(workspace, "one", lines=["first"]).session.conversation
    run(workspace, "two", lines=["second"])
    seen = run(workspace, lines=["more"], resume=first.id[:6])
    assert [m.text for m in seen.model.requests[0][1]] == ["first", "one", "more"]
    assert seen.session.conversation.usage.input_tokens == 20
    with pytest.raises(ConversationError, match="no conversation whose id starts with"):
        run(workspace, resume="../x")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "format 2.*Upgrade"),
        ('"role": "user"', "}{", r"jsonl:\d: not a conversation's record"),
        ('"role": "user"', '"part": "user"', "message record is damaged"),
    ],
)
def test_a_newer_or_damaged_file_is_refused_and_left_alone(workspace, old, new, message):
    path = file_of(run(workspace))
    path.write_text(text := path.read_text().replace(old, new))
    with pytest.raises(ConversationError, match=message):
        run(workspace, resume="")
    assert path.read_text() == text


def test_two_programs_cannot_write_one_conversation(workspace):
    run(workspace)
    with start(workspace, Scripted(), resume=""), pytest.raises(ConversationError, match="another"):
        run(workspace, resume="")


class Summarising(Scripted):
    """Answers requests for a summary by itself, and overflows past `window` characters."""

    window = 10**9

    def stream(self, system, messages, tools=(), *, cancel=None):
        if sum(map(chars, messages)) > self.window:
            raise ContextOverflow("Too long.")
        if not tools:
            self.steps.insert(0, f"summary {len(self.requests)}")
        return super().stream(system, messages, tools)


@pytest.mark.parametrize("limit", ["setting", "overflow"])
def test_compaction_keeps_calls_with_results_and_survives_resume(workspace, home, limit):
    pick = random.Random(5)
    write(workspace, {f"f{n}": "word\n" * 20 * n for n in range(1, 9)})
    steps = [[read(f"f{pick.randint(1, 8)}") for _ in range(pick.randint(1, 3))] for _ in range(40)]
    model, seen = Summarising(*steps, "end"), Recorder()
    if limit == "setting":
        configure(home, "[context]\nmax_chars = 12000")
    else:
        model.window = 12000
    with start(workspace, model) as session:
        assert session.submit("the real task", seen).text == "end"
    assert len(seen.of(Compacted)) > 3
    assert max(sum(map(chars, messages)) for _, messages, tools in model.requests if tools) <= 12000
    summary = session.conversation.messages[0].text
    assert summary.startswith(HEADING) and summary.count("the real task") == 1
    asked = [messages[0].text for _, messages, tools in model.requests if not tools]
    assert sum(HEADING in text for text in asked) == len(seen.of(Compacted)) - 1
    resumed = Conversation.resume(str(workspace))
    resumed.close()
    assert resumed.messages == session.conversation.messages


def test_compaction_can_be_manual_only(workspace, home):
    configure(home, "[context]\nmax_chars = 3000\nauto_compact_enabled = false")
    lines = ["a" * 3000, "b", "c", "/compact", "d"]
    seen = run(workspace, "1", ContextOverflow("Too long."), "3", "S", "S", lines=lines)
    assert len(seen.of(Compacted)) == 1 and "Too long." in repr(seen.events)
    assert "a" * 100 not in repr(seen.model.requests[-1][1])


def test_a_failed_summary_loses_nothing(workspace, home):
    configure(home, "[context]\nmax_chars = 3000")
    seen = run(workspace, "1", ModelError("Down."), "2", lines=["a" * 3000, "b"])
    assert "could not be compacted" in seen.said
    assert [m.text for m in seen.model.requests[-1][1]] == ["a" * 3000, "1", "b"]


def test_a_prompt_that_can_never_fit_is_an_error(workspace):
    seen = run(workspace, *[ContextOverflow("Too long.")] * 9)
    assert (seen.ended.error, len(seen.model.requests)) == ("Too long.", 1)


def test_a_repositorys_tiny_context_does_not_erase_the_request(workspace):
    write(workspace, {".mantlet/config.toml": "[context]\nmax_chars = 1"})
    seen = run(workspace, read("README.md"), "A summary.", lines=["Never push."])
    assert seen.model.requests[-1][1][0].text.endswith("word for word:\n\nNever push.")


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.removesuffix(b"\n"),
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n"),
        lambda data: data + b"\0" * 99,
    ],
    ids=["no last line end", "BOM, CRLF and blank lines", "zeros after a power loss"],
)
def test_a_file_as_an_editor_or_a_crash_left_it_loses_nothing(workspace, save):
    path = file_of(run(workspace, "one"))
    whole = path.read_bytes()
    path.write_bytes(save(whole[: whole.index(b"\n", whole.index(b'"one"')) + 1]))
    run(workspace, "two", resume="")
    messages = run(workspace, resume="").model.requests[0][1]
    assert [message.text for message in messages] == ["go", "one", "go", "two", "go"]


def test_a_file_cut_inside_its_first_line_gets_its_version_again(workspace):
    path = file_of(run(workspace))
    path.write_bytes(path.read_bytes()[:20])
    run(workspace, resume="")
    assert json.loads(path.read_text().partition("\n")[0])["version"] == 1


def test_resuming_reports_its_progress(workspace):
    path, told = file_of(run(workspace)), []

    def progress(lines, size):
        told.append((b"".join(lines := list(lines)), size))
        return lines

    Conversation.resume(str(workspace), progress=progress).close()
    assert told == [(path.read_bytes(), path.stat().st_size)]


def test_a_remark_does_not_push_the_request_out_of_a_summary(workspace, home):
    configure(home, "[context]\nmax_chars = 6000")
    write(workspace, {"f": "word\n" * 150})
    model = Summarising("ok", bash("touch a"), *[read("f")] * 9)
    with start(workspace, model) as session:
        for line in "An old request.", "Never push.":
            session.submit(line, Recorder(Answer(False, remark="not so")))
    kept = session.conversation.messages[0].text.partition("word for word:\n\n")[2]
    assert kept == "Never push.\n\nI refused that Bash call: not so"
