"""Runs another agent in the sandbox, with its API key kept outside."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from mantlet.agent.models.backends import URL_VARIABLES, address, load_backends
from mantlet.cli import running
from mantlet.cli.wrap.profiles import Profile
from mantlet.policy.places import digest
from mantlet.policy.policy import Policy
from mantlet.rules.errors import ConfigError
from mantlet.sandbox.executor import Executor
from mantlet.sandbox.result import Result


def wrap(
    words: Sequence[str],
    profiles: Mapping[str, Profile],
    yes: bool,
    draft: bool,
    allow: Sequence[str],
    **options: Any,
) -> int:
    def start() -> Executor:
        hosts = [f"Network({host}:443)" for profile in profiles.values() for host in profile.hosts]
        policy = Policy.load(**options, allow=[*allow, *hosts], default_mode="sandboxed")
        kept = [profile.state for profile in profiles.values()]
        # These agents call home unprompted, and a question would land on their screen.
        return running.asking_executor(policy, yes, hosts=not profiles, draft=draft, kept=kept)

    def work(executor: Executor) -> Result:
        variables: dict[str, str] = {}
        arguments: list[str] = []
        for name, profile in profiles.items():
            state = _settle_in(executor, profile)
            variables |= {
                key: text.replace("{state}", state) for key, text in profile.variables.items()
            }
            url = _lend_key(executor, profile, variables)
            if url and os.path.basename(words[0]) == name:
                arguments = [word.replace("{url}", url) for word in profile.arguments]
        script = running.script_of([words[0], *arguments, *words[1:]])
        return executor.interact(script, cwd=running.starting_folder(executor), env=variables)

    return running.report(start, work)


def _lend_key(executor: Executor, profile: Profile, variables: dict[str, str]) -> str | None:
    """Serve the profile's API inside, if the host has a key for it. Returns the local URL."""
    from mantlet.sandbox.network.exchange import BadRequest, parse_url
    from mantlet.sandbox.network.keyed import KeyedApi

    environ = executor.policy.environ
    held = [name for name in profile.keys if environ.get(name, "").strip()]
    # Even where [sandbox] env names one, no real key goes in.
    variables |= dict.fromkeys(held, "")
    if not held:
        return None
    key = environ[held[0]].strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{held[0]} holds characters that no key has.")
    # The same each time, since agents remember the keys that their user has accepted.
    placeholder = f"{digest(key.encode())[:24]}-mantlet-placeholder"
    try:
        real = parse_url(address(load_backends({}, environ)[profile.backend]))
    except BadRequest as error:
        raise ConfigError(f"{URL_VARIABLES[profile.backend]} is not a valid URL.") from error
    port = executor.offer(KeyedApi(real, placeholder.encode(), key.encode()).serve)
    url = f"http://127.0.0.1:{port}"
    variables |= {profile.key_inside or held[0]: placeholder, URL_VARIABLES[profile.backend]: url}
    return url


def _settle_in(executor: Executor, profile: Profile) -> str:
    """Give a new state folder its first settings. Returns its path inside the sandbox."""
    name, text = profile.first_settings
    # Written from inside: the folder is the agent's, and a link there could lead anywhere.
    # With builtins only, since the rules could stop any program.
    folder = f"~/{profile.state}"
    write = running.script_of(["printf", "%s", text])
    script = f"test -e {folder}/{name} || {write} > {folder}/{name}; printf %s {folder}"
    return executor.run(script, judged=False).stdout
