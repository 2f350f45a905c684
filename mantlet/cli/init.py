"""`mantlet init`."""

import configparser
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from mantlet.cli.options import Failure, reported, workspace_option
from mantlet.cli.policy.output import toml_list, toml_string
from mantlet.policy.config.trust import CONFIG_FILES
from mantlet.policy.places import choose_workspace, config_home, home, is_within
from mantlet.rules.errors import RuleError
from mantlet.rules.hosts import Endpoint
from mantlet.sandbox.protect.git import host_program

_PRESET_MARKERS = {
    "git": (".git",),
    "python": ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "tox.ini"),
    "node": ("package.json",),
    "rust": ("Cargo.toml",),
    "go": ("go.mod",),
}
_URL_VARIABLES = {
    "pip": ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"),
    "npm": ("NPM_CONFIG_REGISTRY", "npm_config_registry"),
}

_TEMPLATE = """\
# mantlet's policy for this project. Deny and ask rules hold at once; whatever loosens waits for
# `mantlet trust`. Try a rule with `mantlet policy explain 'git push'`.

[permissions]
# What happens where no rule matches: plan, default, acceptEdits, sandboxed or bypassPermissions.
# mode = "default"

# Shipped rule sets for everyday work. `mantlet policy show` lists their rules.
presets = {presets}

# Rules look like "Bash(git diff:*)", "Read(secrets/**)" or "Edit(docs/**)". Deny always wins.
allow = {allow}
ask = []
deny = {deny}

# The long form gives a reason, and examples for `mantlet policy test`.
# [[rule]]
# deny = "Bash(git push --force:*)"
# reason = "It rewrites shared history."
# match = ["git push -f origin main"]
# not_match = ["git push origin main"]

[network]
# The hosts that commands may reach, such as your package registry's. Any other is asked about, or
# refused by name.
allow = [{hosts}]

[sandbox]
# More host paths to show or make writable, and more variables to pass.
read = []
write = []
env = []
"""


@click.command("init")
@workspace_option
def command(workspace: str | None) -> None:
    """Write a commented .mantlet/config.toml, fitted to this project."""
    with reported():
        root = Path(choose_workspace(workspace))
        path = root / CONFIG_FILES[0]
        if os.path.lexists(path):
            raise Failure(f"{path} exists. Edit it, or move it away first.")
        if not is_within(str(path.resolve()), str(root)):
            raise Failure(f"{path.parent} is a link that leads out of the workspace.")
        text = _config(root)
        path.parent.mkdir(exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    # No command may change the file, so git in the sandbox cannot leave a branch that added it.
    commit = ", commit it" if (root / ".git").exists() else ""
    click.echo(f"Wrote {CONFIG_FILES[0]}. Read it{commit}, then run `mantlet trust` to apply it.")


def _config(root: Path) -> str:
    def has(*names: str) -> bool:
        return any((root / name).exists() for name in names)

    hosts: dict[str, str] = {}
    for tool, url in _urls(root):
        with suppress(RuleError):
            endpoint = Endpoint.of_url(url)
            port = "" if endpoint.port in (80, 443) else f":{endpoint.port}"
            hosts.setdefault(endpoint.name + port, tool)
    lines = [
        f"    {toml_string(host)},  # from your {tool} settings\n" for host, tool in hosts.items()
    ]
    return _TEMPLATE.format(
        presets=toml_list(name for name, markers in _PRESET_MARKERS.items() if has(*markers)),
        allow=toml_list(["Bash(make test)", "Bash(make check)"] if has("Makefile") else []),
        deny=toml_list(
            f"Read({name}/**)" for name in ("secrets", ".secrets") if _is_data(root / name)
        ),
        hosts="".join(["\n", *lines]) if lines else "",
    )


def _is_data(folder: Path) -> bool:
    """A folder of this name that holds code is a module about secrets, and must stay readable."""
    code = (".py", ".js", ".ts", ".go", ".rs")
    return folder.is_dir() and not any(path.suffix in code for path in folder.iterdir())


def _urls(root: Path) -> Iterator[tuple[str, str]]:
    """What the user's own settings point to. The repository's .npmrc and the like have no say."""
    for tool, names in _URL_VARIABLES.items():
        yield from ((tool, url) for name in names for url in os.environ.get(name, "").split())
    yield from (("pip", url) for url in _pip_urls())
    npmrc = os.environ.get("NPM_CONFIG_USERCONFIG") or os.environ.get("npm_config_userconfig")  # noqa: SIM112
    with suppress(OSError):
        text = Path(npmrc or f"{home()}/.npmrc").read_text("utf-8-sig", "replace")
        found = re.findall(r"""^\s*(?:@\S+:)?registry\s*=\s*["']?([^\s"']+)""", text, re.MULTILINE)
        yield from (("npm", url) for url in found)
    if git := host_program("git", str(root)):
        # `remote -v` applies the user's `insteadOf` rewrites, and starts no other program.
        remotes = subprocess.run([git, "remote", "-v"], cwd=root, capture_output=True).stdout
        yield from (("git", word) for word in os.fsdecode(remotes).split())


def _pip_urls() -> Iterator[str]:
    xdg = os.path.dirname(config_home())
    files = ["/etc/pip.conf", "/etc/xdg/pip/pip.conf", f"{home()}/.pip/pip.conf"]
    for path in [*files, f"{xdg}/pip/pip.conf", os.environ.get("PIP_CONFIG_FILE", "")]:
        parser = configparser.RawConfigParser(strict=False)
        with suppress(configparser.Error, UnicodeError):
            parser.read(path, "utf-8-sig")
        for section in parser.values():
            for key, value in section.items():
                if key.replace("_", "-") in ("index-url", "extra-index-url", "find-links"):
                    yield from value.split()
