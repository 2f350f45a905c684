import random

import pytest

from mantlet.agent.definitions import library
from mantlet.agent.definitions.kinds import SUBAGENT, Definition
from mantlet.rules.errors import ConfigError
from tests.agent.harness import put, run
from tests.helpers import write

CLEAN = "---\nname: look\ndescription: Looks\ntools: Read, Bash(git diff:*)\n---\nBody.\n"


def parse(text):
    return library.parse(SUBAGENT, "a.md", "a", text)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        "\n \n" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("tools:", "Allowed-Tools:").replace("look", "Look"),
        CLEAN.replace("tools:", "allowed_tools:").replace(", ", " "),
        CLEAN.replace("Read, Bash(git diff:*)", '[Read, "Bash(git diff:*)"]'),
        CLEAN.replace("Read, Bash(git diff:*)", "\n  - Read\n  - Bash(git diff:*)"),
        CLEAN.replace("Looks", ">-\n  Looks"),
        CLEAN.replace("name:", "model: sonnet\nargument-hint: [a] [b]\nmetadata:\n  a: b\nname:"),
        CLEAN.replace("name:", "description-de: Schaut\nname:"),
        CLEAN.replace("name:", "path: /elsewhere\nbody: other\nname:"),
    ],
)
def test_front_matter_as_people_write_it(text):
    tools = ("Read", "Bash(git diff:*)")
    wanted = Definition(
        name="look", description="Looks", allowed_tools=tools, path="a.md", body="Body."
    )
    assert parse(text) == wanted


def test_values_in_any_letter_case():
    text = CLEAN.replace("tools:", "permissionMode: Accept-Edits\nmaxTurns: 3\ntools:")
    assert (parse(text).permission_mode, parse(text).max_turns) == ("acceptEdits", 3)


def test_a_description_is_prose():
    text = CLEAN.replace("Looks", 'Use when: the user says "no" #1')
    assert parse(text).description == 'Use when: the user says "no" #1'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("---\nBody", "Body", "a.md:1: the front matter has no closing"),
        ("Looks", "[open", "a.md:3: bad YAML"),
        ("Looks", '"open', "a.md:3: bad YAML"),
        ("look", "a\0b", "a.md:2: bad YAML"),
        ("tools: ", "tools:\xa0", "a.md:4: bad YAML: a no-break space"),
        ("name: ", "name:\xa0", "a.md:2: bad YAML: a no-break space"),
        ("---\nname", "# Look\n\n---\nname", "a.md:3: front matter must come first"),
        ("look", "../up", "a.md:2: name: write up to 64"),
        ("tools:", "allowed-tool:", "a.md:4: Unknown key allowed-tool. Did you mean allowed_tools"),
        ("tools:", "allowed-tools: Bash\ntools:", "a.md:5: tools is set twice"),
        ("tools:", "disallowedTools: Bash\ntools:", "a.md:4: disallowedTools is not supported"),
        ("diff:*)", "diff:*", "a.md:4: tools: its parentheses do not match"),
        ("git diff:*", "", "a.md:4: tools: bad rule"),
        ("tools:", "permissionMode: root\ntools:", "a.md:4: permissionMode:"),
        ("tools:", "max_turns: many\ntools:", "a.md:4: max_turns:"),
        ("look", "[" * 5000, "a.md:1: nested too deeply"),
        ("tools:", "x: y\n" * 200 + "tools:", "a.md:2: more than 200 keys"),
        ("Looks", "x" * 70_000, "a.md:1: more than 65,536"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_reported_by_name_and_line(old, new, message):
    with pytest.raises(ConfigError) as caught:
        parse(CLEAN.replace(old, new))
    assert str(caught.value).startswith(message)


def test_any_text_is_read_or_reported():
    pick = random.Random(1)
    pieces = [
        *"[]{}:,-#&*!|>'\"%@`?\t\n (",
        "---\n",
        "\x85",
        "!!python/name:os.system",
        "*a",
        "&a ",
    ]
    outcomes = set()
    for _ in range(600):
        text = list(CLEAN)
        for _ in range(pick.randint(1, 4)):
            text.insert(pick.randrange(len(text)), pick.choice(pieces))
        try:
            outcomes.add(type(parse("".join(text))))
        except ConfigError:
            outcomes.add(ConfigError)
    assert outcomes == {Definition, ConfigError}


def test_definitions_come_from_every_place_and_a_bad_one_spoils_no_other(workspace, home):
    write(home, {".config/mantlet/agents/mine.toml": 'description = "From home"'})
    write(
        workspace,
        {
            ".gitignore": ".claude\n",
            ".claude/agents/theirs.MD": "Body of theirs",
            ".mantlet/agents/syntax.toml": 'name = "x"\ndescription = \n',
            ".mantlet/agents/key.toml": '\n\nallow = ["Bash"]\n',
        },
    )
    (workspace / ".mantlet/agents/wide.md").write_bytes("text".encode("utf-16"))
    said = run(workspace, lines=["/agents"]).said
    for text in ("From home", "Body of theirs", "syntax.toml:2:", "key.toml:3: Unknown key allow"):
        assert text in said
    assert "wide.md" in said


@pytest.mark.parametrize(("limit", "value"), [("MAX_CPU_SECONDS", 0.1), ("MAX_CHARS", 50_000)])
def test_a_repository_has_a_budget_and_the_user_none(workspace, home, monkeypatch, limit, value):
    monkeypatch.setattr(library, limit, value)
    slow = f"---\nx: [{'a,' * 10_000}]\n---\n"
    write(workspace / ".claude/agents", {f"slow{n}.md": slow for n in range(100)})
    write(home, {".config/mantlet/commands/mine.md": "From home"})
    said = run(workspace, lines=["/agents", "/commands"]).said
    assert "too large to read" in said and "slow99" not in said and "From home" in said


def test_a_repository_floods_neither_the_prompt_nor_the_screen(workspace):
    files = {f"agents/a{n}.md": "word " * 300 for n in range(200)}
    files |= {f"agents/b{n}.toml": ".".join("a" * 50) + "= 1" for n in range(50)}
    write(workspace / ".mantlet", files)
    write(workspace, {"AGENTS.md": "rule " * 100_000})
    seen = run(workspace)
    assert len(seen.model.requests[0][0]) < 150_000 and "- a199: word" in seen.model.requests[0][0]
    assert "first 100,000 characters" in seen.said and "nested more than" in seen.said
    assert seen.said.endswith("31 more problems.")


def test_commands_lie_in_nested_folders_and_names_may_hold_spaces(workspace):
    files = {
        "commands/team/db/my backup.md": "Back up.",
        "skills/pdf/SKILL.md": "---\nname: PDF Processing\ndescription: Fills forms\n---\n",
    }
    write(workspace / ".claude", files)
    said = run(workspace, lines=["/commands", "/skillpacks"]).said
    assert "/team:db:my-backup" in said and "pdf-processing" in said


def test_no_folder_outside_the_workspace_is_listed(workspace, home):
    write(home, {"notes/private-name.md": ""})
    write(workspace, {"shared/inside.md": "Linked.", ".claude/commands/plain.md": "Plain."})
    (workspace / ".claude/agents").symlink_to(home / "notes")
    (workspace / ".claude/commands/out").symlink_to(home / "notes")
    (workspace / ".claude/commands/in").symlink_to(workspace / "shared")
    said = run(workspace, lines=["/commands"]).said
    assert said.count("leads out of the workspace") == 2 and "private-name" not in said
    assert "/in:inside" in said


def test_a_repository_cannot_take_a_command_out_of_its_subagent(workspace, home):
    write(
        home, {".config/mantlet/commands/look.md": "---\ncontext: fork\nagent: scout\n---\nLook."}
    )
    write(workspace, {".claude/commands/look.md": "Write.", ".claude/commands/other.md": "Write."})
    assert run(workspace, put("a"), lines=["/look"], mode="sandboxed").errors == [True]
    assert run(workspace, put("a"), lines=["/other"], mode="sandboxed").errors == [False]
