"""Choosing a model. Every address that is asked here belongs to the test."""

import socket
import subprocess
import sys

import pytest

from mantlet.agent.models.backends import address
from mantlet.agent.models.targets import Targets
from mantlet.rules.errors import ConfigError
from tests.agent.model_server import ModelServer

LOCAL = {"local": {"base_url": "http://models.invalid/v1", "model": "own"}}
TWO_KEYS = {"GEMINI_API_KEY": "g", "ANTHROPIC_API_KEY": "a"}


@pytest.fixture
def nobody():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize(
    ("tables", "default", "text", "target"),
    [
        ({}, "", None, "claude-opus-5-6@anthropic"),
        ({}, "", "small", "small@anthropic"),
        ({}, "", "gemini", "gemini-4-hydrogen@gemini"),
        ({}, "", " @Gemini ", "gemini-4-hydrogen@gemini"),
        ({}, "", "org/name:7b@ollama", "org/name:7b@ollama"),
        ({}, "big@gemini", None, "big@gemini"),
        ({}, "big@gemini", "small", "small@gemini"),
        ({"gemini": {"model": "mine"}}, "", None, "mine@gemini"),
        (LOCAL, "", None, "own@local"),
        (LOCAL, "", "name@2026@local", "name@2026@local"),
    ],
)
def test_targets(tables, default, text, target, nobody):
    targets = Targets(tables, TWO_KEYS | {"OLLAMA_HOST": nobody}, default)
    assert targets.resolve(text).target == target


@pytest.mark.parametrize(
    ("tables", "text", "advice"),
    [
        ({}, None, "OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY, VENICE_API_KEY; or start"),
        ({}, "m@venice", "set VENICE_API_KEY"),
        ({}, "m@nowhere", "one of openai, anthropic"),
        ({"b": {"api_key_env": "sk-pasted"}}, "m@b", "^(?!.*pasted).*a variable's name"),
        ({"b": {}}, "m@b", r"base_url in \[backends.b\]"),
        ({"b": {"base_url": "host:80/v1"}}, "m@b", "http://"),
        ({"b": {"base_url": "http://host:port"}}, "m@b", "http://"),
        ({"b": LOCAL["local"] | {"api_key_env": "ODD"}}, "m@b", "^ODD holds characters that"),
    ],
)
def test_a_refusal_says_what_to_set(tables, text, advice, nobody):
    environ = {"OLLAMA_HOST": nobody, "OPENAI_API_KEY": " ", "ODD": "two\nlines"}
    with pytest.raises(ConfigError, match=advice):
        Targets(tables, environ).resolve(text)


def test_with_no_key_a_local_ollama_is_used():
    with ModelServer(models=["nomic-embed-text", "qwen:7b"]) as server:
        assert Targets({}, {"OLLAMA_HOST": server.url}).resolve().target == "qwen:7b@ollama"
    with ModelServer(models=[]) as server, pytest.raises(ConfigError, match="ollama pull"):
        Targets({}, {"OLLAMA_HOST": server.url}).resolve()


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("box", "http://box:11434"),
        ("box:1/path/", "http://box:1/path"),
        (":1", "http://127.0.0.1:1"),
        ("[::1]", "http://[::1]:11434"),
        ("https://box", "https://box"),
    ],
)
def test_forms_of_ollama_host(host, url):
    assert address(Targets({}, {"OLLAMA_HOST": host}).backends["ollama"]) == url


def test_listing_asks_each_ready_backend(nobody):
    with ModelServer(models=["a", "b"]) as server:
        environ = TWO_KEYS | {"OLLAMA_HOST": nobody, "ANTHROPIC_BASE_URL": server.url}
        targets = Targets({"gemini": {"base_url": server.url}}, environ)
        found = {backend.name: models for backend, models in targets.available()}
    assert found["anthropic"] == ["a@anthropic", "b@anthropic"]
    assert found["gemini"] == ["a@gemini", "b@gemini"]
    assert found["openai"] == "set OPENAI_API_KEY"
    assert f"cannot connect to http://{nobody}" in found["ollama"]


def test_every_backends_key_is_redacted_but_no_placeholder():
    tables = {"openai": {"api_key_env": "WORK"}, "b": {"api_key_env": "DUMMY"}}
    environ = {"WORK": "work-secret", "OPENAI_API_KEY": "work-secret-2", "DUMMY": "none"}
    environ["GEMINI_API_KEY"] = "anything"
    text = Targets(tables, environ).secrets.redact("work-secret-2 work-secret none anything")
    assert text == "[key removed] [key removed] none anything"


def test_choosing_a_model_loads_no_network_code():
    code = (
        "import sys; from mantlet.agent.models.targets import Targets;"
        "Targets({}, {'OPENAI_API_KEY': 'k'}).resolve();"
        "print({'httpx2', 'asyncio', 'ssl'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
