"""Every test gets a home of its own, so none reads or writes the user's config and state."""

import os

import pytest

from tests.helpers import git, require


def pytest_runtest_setup(item):
    for need in (name for marker in item.iter_markers("needs") for name in marker.args):
        require(need)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    folder = tmp_path / "home"
    folder.mkdir()
    (folder / ".gitconfig").write_text("[user]\n\tname = Test User\n\temail = test@example.com\n")
    monkeypatch.setenv("HOME", str(folder))
    for name in list(os.environ):
        if name.startswith(("XDG_", "MANTLET_", "GIT_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    return folder


@pytest.fixture
def workspace(home):
    """A git repository with one commit."""
    folder = home / "project"
    folder.mkdir()
    (folder / "README.md").write_text("hello\n")
    git(folder, "init", "-qb", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "start")
    return folder
