"""What each known agent needs in order to run inside the sandbox."""

from collections.abc import Mapping
from typing import NamedTuple


class Profile(NamedTuple):
    backend: str  # the built-in backend whose URL the real key goes to
    keys: tuple[str, ...]  # variables that may hold it on the host
    hosts: tuple[str, ...]  # its API, and where it signs in
    state: str  # the folder of the private home that lasts
    variables: Mapping[str, str]  # {state} is that folder
    first_settings: tuple[str, str]  # a file in it and its text, made if it is absent
    key_inside: str = ""  # the variable for the placeholder, if not the one that held the key
    arguments: tuple[str, ...] = ()  # given with a key; {url} is the local base URL


PROFILES = {
    "claude": Profile(
        "anthropic",
        ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"),
        ("api.anthropic.com", "console.anthropic.com", "platform.claude.com", "claude.ai"),
        ".claude",
        {
            "CLAUDE_CONFIG_DIR": "{state}",  # or ~/.claude.json would not last
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            "IS_SANDBOX": "1",  # it then lets root skip its own prompts
        },
        # It knows an accepted key by its last 20 characters.
        first_settings=(
            ".claude.json",
            '{"hasCompletedOnboarding": true,\n'
            ' "customApiKeyResponses": {"approved": ["-mantlet-placeholder"], "rejected": []}}\n',
        ),
    ),
    "codex": Profile(
        "openai",
        ("CODEX_API_KEY", "OPENAI_API_KEY"),
        ("api.openai.com", "auth.openai.com", "chatgpt.com"),
        ".codex",
        {},
        key_inside="OPENAI_API_KEY",
        # It takes a base URL only from its config.
        arguments=(
            '--config=model_provider="mantlet"',
            "--config=model_providers.mantlet="
            '{name="OpenAI",base_url="{url}",env_key="OPENAI_API_KEY",wire_api="responses"}',
        ),
        first_settings=(
            "config.toml",
            "# Codex's own sandbox cannot start inside mantlet's.\n"
            'sandbox_mode = "danger-full-access"\ncheck_for_update_on_startup = false\n'
            "[analytics]\nenabled = false\n[features]\nplugins = false\n",
        ),
    ),
    "gemini": Profile(
        "gemini",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        (
            "generativelanguage.googleapis.com",
            "cloudcode-pa.googleapis.com",
            "oauth2.googleapis.com",
        ),
        ".gemini",
        {"GEMINI_CLI_TRUST_WORKSPACE": "true"},  # whatever the repository starts is confined too
        key_inside="GEMINI_API_KEY",
        first_settings=(
            "settings.json",
            '{"security": {"auth": {"selectedType": "gemini-api-key"}},\n'
            ' "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},\n'
            ' "privacy": {"usageStatisticsEnabled": false}}\n',
        ),
    ),
}
