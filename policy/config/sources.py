"""Finds the layers of config for a workspace, and says which of them are trusted."""

import os
import sys
from collections.abc import Iterator

from mantlet.policy import places
from mantlet.policy.config.environment import dotenv_layers, variable_layers
from mantlet.policy.config.files import controlled_by, read_config
from mantlet.policy.config.layer import Layer, file_layer, shipped_layer
from mantlet.policy.config.trust import CONFIG_FILES, Trust
from mantlet.rules.errors import ConfigError
from mantlet.rules.paths import escape, link_chain, real_path
from mantlet.rules.rule import Rule, Verdict

SYSTEM_CONFIG = "/etc/mantlet/config.toml"


def outer_files() -> list[str]:
    """The machine's config and the user's."""
    return [SYSTEM_CONFIG, os.path.join(places.config_home(), "config.toml")]


def find_layers(trust: Trust, config: str | None, assume_trust: bool) -> Iterator[Layer]:
    """Every layer below the command line, lowest first."""
    workspace = trust.workspace
    paths = []

    def load(path: str, required: bool = False) -> Iterator[Layer]:
        # Even the user's own config is the repository's when it is a link into the workspace.
        inside = controlled_by(workspace, path)
        name = trust_name(workspace, path) if inside else path
        if name in trust.files:
            content = trust.files[name]
        else:
            content = read_config(path, name, workspace if inside else None)
        if content is not None:
            paths.append(path)
            trusted = not inside or assume_trust or trust.vouches_for(name, content)
            yield file_layer(name, content, trusted)
        elif required:
            raise ConfigError(f"The config file {path} does not exist.")

    yield shipped_layer("defaults")
    for path in outer_files():
        yield from load(path)
    for name in CONFIG_FILES:
        if (content := trust.files[name]) is not None:
            paths.append(os.path.join(workspace, name))
            yield file_layer(name, content, trust.holds or assume_trust)
    if config is not None:
        yield from load(os.path.abspath(config), required=True)
    yield from dotenv_layers(trust.read(".env") or b"")
    yield from variable_layers(os.environ)
    yield Layer([], list(_own_rules(workspace, paths)), [])


def trust_name(workspace: str, path: str) -> str:
    """The name under which trust knows a file that the repository controls."""
    inside = next(
        step for step in (path, *link_chain(path)[::-1]) if places.is_within(step, workspace)
    )
    return os.path.relpath(inside, workspace)


def _own_rules(workspace: str, configs: list[str]) -> Iterator[Rule]:
    """Denials that keep mantlet's own code, state and config from being rewritten."""
    own = [places.config_home(), places.state_home(), places.cache_home()]
    own += filter(os.path.isfile, configs)  # not a pipe, or /dev/null
    own.append(os.path.dirname(SYSTEM_CONFIG))
    system = real_path(sys.base_prefix)
    own += [p for p in places.install_paths() if p != system or places.is_within(p, workspace)]
    for path in dict.fromkeys(own):
        real = real_path(path)
        covered = all(places.is_within(end, f"{workspace}/.mantlet") for end in (path, real))
        if not covered and not places.is_within(workspace, real):
            # An absolute pattern covers a symlink and its target alike.
            spec = "/" + escape(path)
            reason = "It is part of mantlet's own install, config or state: change it yourself."
            yield Rule(
                Verdict.DENY, f"Edit({spec})", "Edit", spec, "built in", reason, shipped=True
            )
