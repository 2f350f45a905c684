"""A failure that the sandbox caused is explained, and no other."""

import pytest

import mantlet
from tests.helpers import write
from tests.sandbox.confined import configure, hostile, python

pytestmark = pytest.mark.needs("namespaces")

CASES = {
    "cat ~/.ssh/id": ("outside the workspace", "`read`", "[sandbox]"),
    "cat ../other/file": ("outside the workspace", "`read`"),
    python("open('../other/file')"): ("other/file is outside",),
    "echo x > ../other/file": ("`write`", "[sandbox]"),
    "touch ~/shown/x": ("shown/x is read-only", "`write`"),
    "echo x > .env": (".env is hidden by Read(.env)", "`drop`"),
    "grep KEY .env || { echo no KEY in .env; exit 1; }": ("Read(.env)",),
    "echo x > .git/hooks/pre-commit": (".git/hooks is protected",),
    "rm -r docs": ("Edit(docs/**) (command line)", "remove that rule"),
    "echo connect: Network is unreachable >&2; false": ("[network]", "`allow`"),
    "echo Cannot connect to the Docker daemon >&2; false": ("no socket of the host",),
    "echo \"npm error ENOENT: no such file or directory, mkdir '/usr/lib/x'\"; false": (
        "read-only",
    ),
    "echo connect: Connection refused >&2; false": ("`lend`",),
}


def test_each_kind_names_its_setting(start, home, workspace):
    write(home, {".ssh/id": "", "other/file": "", "shown/x": ""})
    configure(home, '[sandbox]\nread = ["~/shown"]')
    write(workspace, {".env": "KEY=1", "docs/a": ""})
    ex = start(deny=["Edit(docs/**)"])
    for script, expected in CASES.items():
        result = hostile(ex, script)
        assert result.exit_code, script
        assert all(part in " ".join(result.notes) for part in expected), (script, result.stderr)
        assert result.stderr.endswith(f"mantlet: {result.notes[-1]}\n")


@pytest.mark.parametrize(
    "script",
    ["cat missing", "cat /etc/missing", "cat /missing ~/missing /tmp/missing", "nosuchprogram", "false", "cat ~/.gitconfig/x", "echo Permission denied; exit 1",
     python("import nosuchmodule"), python("open('missing')"), "echo npm: could not resolve dependency; false",
     "echo FilePermission /usr/bin ZeroFs; false"],
)  # fmt: skip
def test_ordinary_failures_get_no_note(ex, script):
    result = hostile(ex, script)
    assert result.exit_code
    assert result.notes == []


@pytest.mark.parametrize("script", ["git worktree add -q ../copy", "cp -r . ~/copy"])
@pytest.mark.parametrize("place", ["project", "src/project"])
def test_work_left_in_a_private_folder_is_named_once(start, home, workspace, script, place):
    (home / "src").mkdir()
    ex = start(workspace.rename(home / place))
    assert ex.run("mkdir ~/.state /tmp/scratch").notes == []
    result = ex.run(script)
    assert result.exit_code == 0
    (note,) = result.notes
    assert "/copy is outside the workspace, so it will be gone" in note
    assert ex.run("touch again").notes == []


@pytest.mark.parametrize(
    ("draft", "script", "note"),
    [
        (False, "echo x > .git/hooks/pre-commit", ".git/hooks is protected"),
        (True, "git add docs; git mv docs lib", "A draft cannot rename a folder"),
    ],
)
def test_a_refusal_is_explained_although_the_script_goes_on(start, workspace, draft, script, note):
    write(workspace, {"docs/a": ""})
    result = hostile(start(draft=draft), f"{script}; true")
    assert result.exit_code == 0
    assert note in result.stderr


def test_notes_cannot_act_on_a_terminal(ex):
    result = hostile(ex, "mkdir -p $'\\e[2J'/.vscode; touch $'\\e[2J'/.vscode/x")
    assert "\\x1b[2J" in result.stderr
    assert "\x1b" not in result.stderr


def test_reading_what_a_secret_link_leads_to_is_refused_and_not_empty(start, workspace):
    write(workspace, {"conf/production": "secret"})
    (workspace / ".env").symlink_to("conf/production")
    with pytest.raises(mantlet.Denied, match=r"Read\(\.env\)"):
        start().read("conf/production")
