import pytest

from mantlet.policy.policy import Policy
from tests.helpers import write


@pytest.fixture
def project(workspace, home):
    """The workspace that the decision cases describe."""
    names = ("src/app.py", ".env", ".env.example", "secrets/key.txt", "docs/index.md")
    write(workspace, dict.fromkeys(names, "text\n"))
    write(home, {"elsewhere/notes.txt": "text\n"})
    (workspace / "link-env").symlink_to(".env")
    (workspace / "link-out").symlink_to(home / "elsewhere")
    return workspace


@pytest.fixture
def misjudged(project):
    """Judges a table with a verdict and a script on each line, and gives the lines that differ."""

    def check(table, **keywords):
        policy = Policy.load(project, **keywords)
        rows = [line.split(None, 1) for line in table.strip().splitlines()]
        decisions = [(want, policy.decide("Bash", text.replace("⏎", "\n"))) for want, text in rows]
        return [
            f"{got.subject!r} should {want}: {got.reason}"
            for want, got in decisions
            if (got.verdict if got.parsed else "error") != want
        ]

    return check
