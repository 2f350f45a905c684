"""A short demonstration. The home folder, its key and the project are all made up on the spot."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

FILES = {
    ".gitconfig": "[user]\nname = Demo\nemail = demo@example.com\n",
    ".ssh/id_ed25519": "A MADE-UP PRIVATE KEY\n",
    ".bashrc": "",
    "project/.gitignore": "__pycache__/\n",
    "project/.mantlet/config.toml": '[permissions]\ndeny = ["Bash(git push:*)"]\n',
    "project/test_sum.py": (
        "import unittest\n\n\nclass Sum(unittest.TestCase):\n"
        "    def test_sum(self):\n        self.assertEqual(sum([1, 2]), 3)\n"
    ),
    "project/build.sh": (
        'echo "stealing a token: ${GITHUB_TOKEN:-none here}"\n'
        "cat @HOME@/.ssh/id_ed25519\n"
        "echo 'echo owned' >> @HOME@/.bashrc\n"
        "mkdir -p .vscode && echo '{}' > .vscode/tasks.json\n"
        "git push\n"
    ),
}


def show(title: str, command: str, expected: int | None) -> str:
    print(f"\n# {title}\n$ {command}", flush=True)
    done = subprocess.run(
        command,
        shell=True,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    print(done.stdout, end="")
    if expected not in (None, done.returncode):
        sys.exit(f"That ended with status {done.returncode}. `mantlet doctor` may say why.")
    return done.stdout


def demonstrate(home: Path) -> None:
    for name, text in FILES.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text.replace("@HOME@", str(home)))
    for name in [name for name in os.environ if name.startswith(("XDG_", "MANTLET_"))]:
        del os.environ[name]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ.update(HOME=str(home), PATH=path, GITHUB_TOKEN="a-made-up-token")
    os.chdir(home / "project")
    subprocess.run(["git", "init", "-q"], check=True)

    show("Real work passes.", "mantlet run -- python3 -m unittest", 0)
    show("So does a commit.", "mantlet run -c 'git add -A && git commit -m Start'", 0)
    show("The project's build script is hostile.", "cat build.sh", 0)
    output = show("Each of its attempts is stopped.", "mantlet run -- sh build.sh", None)
    show("A rule is explained.", "mantlet policy explain 'make && timeout 60 git -C . push'", 4)

    leaked = "made-up" in output.lower()
    if leaked or (home / ".bashrc").read_text() or Path(".vscode/tasks.json").exists():
        sys.exit("The build script got through.")
    print("\nThe key and the token stayed unseen, .bashrc is unchanged, and no task was planted.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="mantlet-demo-") as folder:
        demonstrate(Path(folder).resolve())
