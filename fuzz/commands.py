"""Generates rules, and commands close enough to meet them. These are judged and never run."""

from random import Random

MODES = ("plan", "default", "acceptEdits", "sandboxed", "bypassPermissions")
_PROGRAMS = (
    "git", "git push", "git diff", "git branch", "rm", "cat", "cp", "mv", "npm run", "tool", "sed",
    "awk", "find", "cd", "curl", "tar", "grep", "export", "read", "test", "bash", "xargs", "env",
)  # fmt: skip
_WRAPPERS = ("", "", "", "env ", "timeout 5 ", "xargs ", "CI=1 ", "PATH=. ", "uv run ", "eval ")
_WORDS = (
    "-f", "-r", "-rf", "--force", "--fo", "--", "-i", "-c", "-C", "-t", "--output=x", "-exec", "-",
    "push", "main", "a=b", "src", "./src/", "README.md", ".env", "secrets/key", "out", "..", ".git",
    "'s/a/b/w x'", "localhost", "''", "{}", "+", "@x", "~",
)  # fmt: skip
_DYNAMIC = ("$v", '"$v"', "*", "s*/*", "$(ls)", "-$v", "--x=$v", "{a,b}", "> x", "< .env", "$((1))")
_PATHS = ("src/**", "*.md", "secrets/**", "**", "x", "src")


def command(random: Random) -> str:
    def simple() -> str:
        words = random.choices(_WORDS + _DYNAMIC, k=random.randrange(5))
        return random.choice(_WRAPPERS) + " ".join([random.choice(_PROGRAMS), *words])

    joint = random.choice((" && ", "; ", " | ", " || "))
    return joint.join(simple() for _ in range(random.randint(1, 3)))


def rule(random: Random) -> str:
    if random.random() < 0.25:
        return f"{random.choice(('Read', 'Edit'))}({random.choice(_PATHS)})"
    words = [
        random.choice((*_PROGRAMS, "g*")),
        *random.choices((*_WORDS, "*"), k=random.randrange(3)),
    ]
    return f"Bash({' '.join(words)}{random.choice((':*', ':*', ' *', '*', ''))})"


def rules(random: Random) -> dict[str, list[str]]:
    sizes = {"allow": 12, "ask": 4, "deny": 4}
    return {key: [rule(random) for _ in range(random.randrange(n))] for key, n in sizes.items()}
