"""The memory: its store, its two searches, its tools and its command."""

import json
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from mantlet.agent.memory.search import Memory, fuse
from mantlet.agent.memory.store import MemoryFault, Store
from mantlet.agent.models.targets import Targets
from mantlet.policy.policy import Policy
from tests.agent.harness import bash, configure, run
from tests.agent.model_server import ModelServer, Say
from tests.agent.real_model import HF_HOME
from tests.helpers import cli, git, write

ON = "[memory]\nenabled = true\n"
NOTES = [
    "Releases go out through the staging cluster every Friday.",
    "The parser rejects tabs inside YAML files.",
    "Customer passwords are hashed with argon2.",
    "Integration tests need a running Postgres.",
]


def meaning(text):
    topics = (("release", "ship"), ("parser", "syntax"), ("password", "login"))
    return [float(any(word in text.lower() for word in topic)) for topic in topics]


def save(text, **more):
    return "MemorySave", {"text": text, **more}


def search(query):
    return "MemorySearch", {"query": query}


def opened(workspace):
    policy = Policy.load(workspace)
    return Memory(policy, Targets(policy.settings["backends"], {}))


def found(workspace, query):
    with closing((memory := opened(workspace)).store):
        return [entry.text for entry in memory.search(query).entries]


def stored(workspace, add=()):
    with closing(opened(workspace).store) as store:
        store.add(add)
        return [(entry.kind, entry.text) for entry in store.latest()]


@pytest.fixture
def store(tmp_path):
    with closing(Store(str(tmp_path / "memory"))) as store:
        yield store


def test_words_rank_by_bm25_and_match_other_forms(store):
    texts = [
        "cache " + "padding " * 30,
        "cache cache",
        "Café rejected",
        "数据库连接失败",
        "the end",
    ]
    long, dense, cafe, chinese, _ = store.add([*texts, *NOTES])[:5]
    assert store.by_words("what about the caches?", 9) == [dense, long]
    assert store.by_words("CAFE", 9) == [cafe]
    assert store.by_words("连接", 9) == [chinese]


@pytest.mark.parametrize(
    "query", ['"tabs', "tabs AND", "NOT tabs", "text:tabs*", "(tabs) -x ^", "tabs\0", "tabs \udc80"]
)
def test_a_query_is_never_syntax(query, store):
    assert store.by_words(query, 9) == []
    assert store.add(NOTES)[1:2] == store.by_words(query, 9)
    assert store.by_words("?! …", 9) == []


def test_bad_input_changes_nothing(store):
    ids = store.add(NOTES)
    assert store.add(NOTES) == ids
    for texts in ["new", " "], ["x" * 20_001]:
        with pytest.raises(MemoryFault, match="1 to 20000 characters"):
            store.add(texts)
    with pytest.raises(MemoryFault, match="no memory 99"):
        store.forget([ids[0], 99])
    assert [entry.text for entry in store.latest()] == NOTES[::-1]


def test_a_save_does_not_read_every_memory(store):
    store.add(f"note {n}" for n in range(2000))
    steps = []
    store._db.set_progress_handler(lambda: steps.append(1), 1)
    store.add(["one more"])
    assert 0 < len(steps) < 2000


def test_a_newer_or_damaged_file_is_refused_and_kept(store, tmp_path):
    assert os.stat(store.path).st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(store.path)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(MemoryFault, match="Upgrade mantlet"):
        Store(store.path)
    (tmp_path / "junk").write_text("junk" * 99)
    with pytest.raises(MemoryFault, match="not a database"):
        Store(str(tmp_path / "junk"))
    assert (tmp_path / "junk").read_text() == "junk" * 99


def test_writers_that_start_together_lose_nothing(tmp_path):
    def writer(n):
        with closing(Store(str(tmp_path / f"memory{n // 4}"))) as store:
            return store.add([f"note {n}"])[0]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(writer, range(40))) == sorted([1, 2, 3, 4] * 10)


def test_fusion_follows_the_weights_and_favours_agreement():
    assert fuse((0.7, [1, 2]), (0.3, [3, 2])) == [2, 1, 3]
    assert fuse((0.3, [1, 2]), (0.7, [3, 2])) == [2, 3, 1]


def test_changing_the_embedding_model_loses_nothing(workspace, home):
    stored(workspace, NOTES)
    with ModelServer(embed=meaning) as server:

        def use(name):
            server.embedded.clear()
            configure(home, f'{server.config()}{ON}embedding = "{name}"')
            return found(workspace, "how do we ship"), len(server.embedded)

        assert use("") == ([], 0)
        assert use("one@scripted") == ([NOTES[0]], 2)
        assert use("two@scripted") == ([NOTES[0]], 2)
        assert use("one@scripted") == ([NOTES[0]], 1)  # only the query
        server.embed = lambda text: [*meaning(text), 0.0]
        assert use("one@scripted") == ([NOTES[0]], 2)


def test_an_open_memory_sees_what_others_add_and_forget(workspace, home):
    with ModelServer(embed=meaning) as server:
        configure(home, f'{server.config()}{ON}embedding = "e@scripted"')
        with closing((memory := opened(workspace)).store):
            assert memory.search("ship").entries == []
            stored(workspace, NOTES)
            assert [entry.id for entry in memory.search("ship").entries] == [1]
            stored(workspace, [f"login rule {n}" for n in range(70)] + ["A new release"])
            assert cli(workspace, "memory", "forget", 1).returncode == 0
            assert [entry.text for entry in memory.search("ship").entries] == ["A new release"]


@pytest.mark.parametrize("embedding", ["e@scripted", "no-backend-named", "local:/no/such/folder"])
def test_without_its_model_it_searches_by_words_and_says_why(embedding, workspace, home):
    with ModelServer(embed=lambda text: []) as server:
        configure(home, f'{server.config()}{ON}embedding = "{embedding}"')
        seen = run(workspace, save(NOTES[1]), search("tabs"), yes=True)
    assert NOTES[1] in seen.results[1].text
    assert "Searched by words alone" in seen.said


def test_the_real_command_remembers_notes_and_conversations(workspace, home):
    script = [
        Say(calls=[save(NOTES[1])]),
        Say("Use spaces."),
        Say(calls=[search("YAML")]),
        Say("x"),
    ]
    with ModelServer(script) as server:
        configure(home, server.config() + ON)
        for prompt in "Why does my YAML fail?", "again":
            assert cli(workspace, "-p", prompt, "--mode", "acceptEdits").returncode == 0
    result = server.requests[-1].body["messages"][-1]["content"]
    assert NOTES[1] in result and "Asked: Why does my YAML fail?\nAnswered: Use spaces." in result
    assert git(workspace, "status", "--porcelain", "--ignored") == ""


def test_a_scratchpad_belongs_to_its_conversation(workspace, home):
    configure(home, ON)
    steps = save("tried plan B", scratchpad=True), search("anything"), "ok", search("plan B"), "ok"
    seen = run(workspace, *steps, lines=["go", "/clear", "go"], yes=True)
    assert ["plan B" in result.text for result in seen.results[1:]] == [True, False]


def test_a_resumed_conversation_keeps_one_summary_with_no_secret(workspace, home, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2hunter2")
    configure(home, ON)
    run(workspace, "one", lines=["use hunter2hunter2"])
    run(workspace, "two", resume="")
    summary = "Asked: use REDACTED\nAnswered: one\nAsked: go\nAnswered: two"
    assert stored(workspace) == [("summary", summary)]


@pytest.mark.parametrize(
    "given",
    [{"mode": "plan", "yes": True}, {"deny": ["MemorySave"], "yes": True}, {"ask": ["MemorySave"]}],
)
def test_memory_gains_no_right_to_write(given, workspace, home):
    configure(home, ON)
    assert run(workspace, save("planted"), **given).errors == [True]
    assert stored(workspace) == []


def test_a_command_cannot_read_or_plant_memories(workspace, home):
    configure(home, ON)
    stored(workspace, ["a private note"])
    with closing(opened(workspace).store) as store:
        script = f"grep -c 'private note' {store.path}*"
        assert subprocess.run(script, shell=True, capture_output=True).returncode == 0
    seen = run(workspace, bash(script), bash(f"echo >> {store.path}"), mode="sandboxed", yes=True)
    assert seen.errors == [True, True]


def test_a_repository_can_neither_turn_it_on_nor_choose_where_it_is_sent(workspace, home):
    with ModelServer(embed=meaning) as server:
        write(workspace, {".mantlet/config.toml": f'{server.config()}{ON}embedding = "e@scripted"'})
        assert "MemorySave" not in run(workspace).model.requests[0][2]
        configure(home, ON)
        assert run(workspace, save("note"), search("note"), yes=True).errors == [False, False]
    assert server.connections == 0


def test_workspaces_share_nothing(workspace, home):
    stored(workspace, NOTES)
    git(home, "clone", "-q", workspace, "other")
    assert stored(home / "other") == []


def test_the_command(workspace, home):
    assert "no memories" in cli(workspace, "memory").stderr
    assert cli(workspace, "memory", "add", "ship", "\x1b[2J").stdout == "Saved as memory 1.\n"
    assert cli(workspace, "memory", "list").stdout.endswith(": ship \\x1b[2J\n")
    with ModelServer(embed=meaning) as server:
        configure(home, f'{server.config()}{ON}embedding = "e@scripted"')
        assert cli(workspace, "memory", "reindex").stdout == "Embedded 1 memories.\n"
        assert json.loads(cli(workspace, "memory", "search", "--json", "release").stdout)["id"] == 1
    failed = cli(workspace, "memory", "forget", 7)
    assert failed.returncode == 2 and "no memory 7" in failed.stderr


def test_a_turn_loads_nothing_of_unused_extensions(workspace):
    code = (
        f"import sys; from tests.agent.harness import run; run({str(workspace)!r});"
        "heavy = 'numpy sqlite3 mcp html2text w3lib mantlet.agent.memory mantlet.agent.mcp';"
        "print(sys.modules.keys() & heavy.split())"
    )
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "set()\n"


@pytest.mark.slow
def test_the_local_model_finds_a_paraphrase_that_words_miss(workspace, home, monkeypatch):
    monkeypatch.setenv("HF_HOME", HF_HOME)
    stored(workspace, NOTES)
    questions = {
        "when do we deploy a new version?": NOTES[0],
        "how are login credentials protected": NOTES[2],
        "which database must be up for end-to-end checks": NOTES[3],
    }
    assert [found(workspace, question) for question in questions] == [[], [], []]
    configure(home, ON + 'embedding = "local"')
    seen = run(workspace, [search(question) for question in questions])
    for result, note in zip(seen.results, questions.values(), strict=True):
        assert note in result.text.partition("\n")[0]
    assert seen.said == ""
