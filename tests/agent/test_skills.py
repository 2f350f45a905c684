"""Skills, and the commands that files define."""

import subprocess

import pytest

from tests.agent.harness import bash, configure, put, read, run, task
from tests.helpers import write

SWAP = """cd {folder}; rm -r skills/mine; ln -s {private} skills/mine; echo '# none' > hooks
ln -sf {private}/key notes.md; ln -sf {private}/key SKILL.md; touch other"""


def skill(name, tools=None):
    limit = f"allowed-tools: {tools}\n" if tools else ""
    text = f"---\nname: {name}\ndescription: About {name}\n{limit}---\nSteps of {name}.\n"
    return {f"skills/{name}/SKILL.md": text}


def activate(name, **more):
    return "ActivateSkill", {"name": name, **more}


@pytest.mark.parametrize(
    ("lines", "steps"),
    [(["go"], [activate("pdf")]), (["use $pdf, please"], []), (["/skillpack use pdf", "go"], [])],
)
def test_a_skills_body_waits_for_activation(workspace, lines, steps):
    write(workspace / ".claude", skill("pdf"))
    idle = run(workspace, lines=["echo $PDF $pdfs"]).model.seen()
    assert "About pdf" in idle and "Steps of pdf" not in idle
    assert "Steps of pdf" in run(workspace, *steps, lines=lines).model.requests[-1][0]


def test_tool_lists_intersect_until_the_user_drops_one(workspace):
    write(workspace / ".mantlet", skill("a", "Read, Write") | skill("b", "read_file shell"))
    attempt = [read("README.md"), put("made"), bash("true")]
    seen = run(
        workspace,
        *([activate("a"), activate("b"), *attempt], "end", attempt),
        lines=["go", "/skillpack drop b", "go"],
        mode="sandboxed",
    )
    assert seen.errors[2:] == [False, True, True, False, False, True]
    assert "Active skills: a." in seen.said


def test_allowed_tools_grant_nothing(workspace):
    write(workspace / ".mantlet", skill("a", "Write Bash(touch:*) Bash(sudo:*)"))
    seen = run(workspace, [put("made"), bash("touch made"), bash("sudo true")], lines=["$a"])
    assert seen.errors == [True] * 3 and len(seen.asked) == 2


def test_a_rule_in_the_list_covers_only_its_commands(workspace):
    write(workspace / ".mantlet", skill("a", "Bash(git status:*)"))
    calls = [bash("git status"), bash("git status; touch made"), bash("git status > made")]
    assert run(workspace, calls, lines=["$a"], mode="sandboxed").errors == [False, True, True]


def test_no_subagent_resume_or_new_file_escapes_a_skill(workspace):
    write(workspace / ".mantlet", skill("a", "Read Task"))
    assert run(workspace, task("code"), put("made"), lines=["$a"], mode="sandboxed").errors[0]
    write(workspace / ".mantlet", skill("a"))
    assert run(workspace, activate("a"), put("made"), resume="", mode="sandboxed").errors[1]
    assert not (workspace / "made").exists()


@pytest.mark.needs("namespaces")
def test_a_skills_own_files_can_be_read_and_no_others(workspace, home):
    own = home / ".config/mantlet"
    write(own, skill("mine") | {"skills/mine/ref/x.md": "my notes", "private": "hush"})
    (own / "skills/mine/link").symlink_to(own / "private")
    write(workspace / ".claude", skill("theirs") | {"skills/theirs/x.md": "their notes"})
    write(workspace, {".env": "hush"})
    good = [activate("mine", file="ref/x.md"), activate("theirs", file="x.md")]
    bad = [activate("mine", file=name) for name in ("../../private", "link", str(own / "private"))]
    bad += [activate("theirs", file=name) for name in ("../../../.env", str(own / "private"))]
    write(own, {"skills/mine/.env": "hush", "skills/mine/keys/a": "hush"})
    (own / "skills/mine/settings").symlink_to(".env")
    bad += [activate("mine", file=name) for name in (".env", "ref/../.env", "settings", "keys/a")]
    bad += [activate("theirs", file="../../../README.md")]
    seen = run(workspace, good + bad, deny=["Read(keys/**)"])
    assert [result.text for result in seen.results[:2]] == ["my notes", "their notes"]
    assert all(seen.errors[2:]) and "hush" not in seen.model.seen()


def test_commands_fill_in_their_arguments(workspace):
    files = {"fix.md": "Fix $ARGUMENTS now.", "git/log.md": "Sum up.", "help.md": "Hijacked."}
    write(workspace / ".claude/commands", files)
    seen = run(workspace, lines=[r"/fix a\1 $ARGUMENTS", "/git:log today", "/help", "/commands"])
    asked = [m.text for m in seen.model.requests[-1][1] if m.role == "user"]
    assert asked == [r"Fix a\1 $ARGUMENTS now.", "Sum up.\n\ntoday"]
    assert "Hidden by the built-in command" in seen.said


@pytest.mark.parametrize("context", ["", "context: fork\n"])
def test_a_commands_tools_narrow_for_its_turn_and_grant_nothing(workspace, context):
    text = f"---\nallowed_tools: [Bash]\n{context}---\n!`touch early` Look."
    write(workspace, {".mantlet/commands/look.md": text})
    seen = run(
        workspace,
        *([put("a"), bash("python3 -c 1")], "end", put("b")),
        lines=["/look", "go"],
        mode="acceptEdits",
    )
    assert seen.errors == [True, True, False] and len(seen.asked) == 1
    assert not (workspace / "early").exists()


def test_a_forked_command_sees_no_history_and_leaves_only_its_answer(workspace):
    write(workspace, {".mantlet/commands/look.md": "---\ncontext: fork\n---\nLook."})
    seen = run(workspace, "1", read("README.md"), "2", lines=["first", "/look", "last"])
    assert [m.text for m in seen.model.requests[1][1]] == ["Look."]
    assert [m.text for m in seen.model.requests[-1][1]] == ["first", "1", "/look", "2", "last"]


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize("place", ["project", "granted"])
def test_what_the_users_folder_links_to_cannot_be_led_elsewhere(workspace, home, place):
    """As for a skill that is being written, or config that is kept in a repository."""
    own, folder = home / ".config/mantlet", home / place
    write(folder, skill("mine") | {"skills/mine/key": "harmless", "notes.md": "Be brief."})
    write(folder, {"SKILL.md": "---\ndescription: The whole folder\n---\n", "hooks": ""})
    write(home, {"private/key": "canary", "private/SKILL.md": "canary"})
    configure(home, '[sandbox]\nwrite = ["~/granted"]')
    (own / "skills").mkdir()
    links = {"skills/mine": "skills/mine", "skills/whole": ".", "AGENTS.md": "notes.md"}
    for name, target in (links | {"hooks.yaml": "hooks"}).items():
        (own / name).symlink_to(folder / target)
    write(workspace, {"swap.sh": SWAP.format(folder=folder, private=home / "private")})
    look = activate("mine", file="key")
    seen = run(workspace, look, bash("sh swap.sh"), look, mode="sandboxed").model.seen()
    assert "canary" not in seen + run(workspace).model.seen()
    assert "harmless" in seen and "Be brief." in seen and (folder / "other").exists()
    assert not ((folder / "SKILL.md").is_symlink() or (folder / "hooks").read_text())
    subprocess.run(["sh", workspace / "swap.sh"], check=True)
    assert (own / "skills/mine/key").read_text() == (own / "AGENTS.md").read_text() == "canary"
