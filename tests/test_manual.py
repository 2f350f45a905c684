"""The README's examples run, and what the manual points to exists."""

import os
import re
import subprocess
import sys

import pytest

import mantlet
from mantlet import advice
from tests.helpers import ROOT, git, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())


def test_the_readmes_examples(workspace, monkeypatch):
    write(
        workspace,
        {"test_a.py": "import unittest\nclass T(unittest.TestCase):\n def test(self): pass"},
    )
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    statuses = [
        subprocess.run(line, shell=True, cwd=workspace, capture_output=True, input=b"").returncode
        for line in blocks(PAGES[0], "sh")[1].splitlines()
    ]
    assert statuses == [0, 0, 0, 4, 0]
    assert git(workspace, "log", "-1", "--format=%s") == "Work\n"
    (code,) = blocks(PAGES[0], "python")
    assert subprocess.check_output([sys.executable, "-c", code], cwd=workspace) == b"Work\n\n"


@pytest.mark.parametrize("page", ["run.md", "network.md", "git.md", "audit.md", "other-agents.md"])
def test_settings_load(home, workspace, page):
    for text in blocks(ROOT / "docs" / page, "toml"):
        write(home, {"example.toml": text})
        assert advice.ignored(mantlet.Policy.load(workspace, config=home / "example.toml")) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_each_guarantees_test_exists():
    tests = "".join(path.read_text() for path in (ROOT / "tests/sandbox").glob("test_*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs/security.md").read_text())
    assert named
    assert [name for name in named if f"def {name}(" not in tests] == []
