"""Each vendor's own SDK reads the scripted streams to the same result as our adapter."""

import json

import pytest

from mantlet.agent.models.errors import ModelError
from mantlet.agent.models.targets import Targets
from mantlet.agent.models.types import Message
from tests.agent.model_server import APIS, Fail, ModelServer, Say

HELLO = [{"role": "user", "content": "hello"}]
CALLS = [("List", {}), ("Read", {"limit": 3})]


class Unfinished(Exception):
    """The SDK saw no end marker."""


def by_openai_chat(url):
    import openai

    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key="k", max_retries=1) as client,
        client.chat.completions.stream(model="m", messages=HELLO) as stream,
    ):
        reply = stream.until_done().current_completion_snapshot
    choice, usage = reply.choices[0], reply.usage
    if not choice.finish_reason:
        raise Unfinished
    calls = [c.function for c in choice.message.tool_calls or ()]
    return (
        choice.message.content or "",
        [(call.name, json.loads(call.arguments)) for call in calls],
        (usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens_details.cached_tokens),
    )


def by_openai_responses(url):
    import openai

    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key="k", max_retries=1) as client,
        client.responses.stream(model="m", input="hello") as stream,
    ):
        for event in stream:
            if event.type == "response.failed":
                raise RuntimeError(event.response.error.message)
        if event.type != "response.completed":
            raise Unfinished
        reply = stream.get_final_response()
    usage = reply.usage
    return (
        reply.output_text,
        [(c.name, json.loads(c.arguments)) for c in reply.output if c.type == "function_call"],
        (usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens),
    )


def by_anthropic(url):
    import anthropic

    with (
        anthropic.Anthropic(base_url=url, api_key="k", max_retries=1) as client,
        client.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream,
    ):
        if list(stream)[-1].type != "message_stop":
            raise Unfinished
        reply = stream.get_final_message()
    usage, cached = reply.usage, reply.usage.cache_read_input_tokens
    prompt = usage.input_tokens + usage.cache_creation_input_tokens + cached
    return (
        "".join(block.text for block in reply.content if block.type == "text"),
        [(block.name, block.input) for block in reply.content if block.type == "tool_use"],
        (prompt, usage.output_tokens, cached),
    )


def by_gemini(url):
    from google import genai

    options = {"base_url": url, "retry_options": {"attempts": 2, "max_delay": 0.01}}
    with genai.Client(api_key="k", http_options=options) as client:
        chunks = list(client.models.generate_content_stream(model="m", contents="hello"))
    if not chunks[-1].candidates[0].finish_reason:
        raise Unfinished
    parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    usage = chunks[-1].usage_metadata
    output = usage.candidates_token_count + usage.thoughts_token_count
    return (
        "".join(part.text or "" for part in parts if not part.thought),
        [(p.function_call.name, p.function_call.args) for p in parts if p.function_call],
        (usage.prompt_token_count, output, usage.cached_content_token_count),
    )


def by_ollama(url):
    import ollama

    chunks = list(ollama.Client(url).chat("m", HELLO, stream=True))
    if not chunks[-1].done:
        raise Unfinished
    calls = [call.function for chunk in chunks for call in chunk.message.tool_calls or ()]
    return (
        "".join(chunk.message.content for chunk in chunks),
        [(call.name, call.arguments) for call in calls],
        (chunks[-1].prompt_eval_count, chunks[-1].eval_count, 0),
    )


def theirs(api, *script):
    with ModelServer(script) as server:
        return globals()["by_" + api.replace("-", "_")](server.url)


def ours(api, *script):
    with ModelServer(script) as server:
        table = server.backend(api) | {"max_retries": len(script) - 1}
        model = Targets({"b": table}, {}).resolve("m@b")
        *_, (message, usage, _) = model.stream("", [Message("user", "hello")])
    return message.text, [(c.name, json.loads(c.arguments)) for c in message.calls], usage


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "say",
    [
        Say("Only text, with ünïcödé 🙂\r\nand lines.\n\ndata: x"),
        Say("Text first.", CALLS, thinking="Let me think about it."),
        Say(calls=[("Bash", {"command": 'echo "é✓"\n'})]),
    ],
)
def test_the_sdk_reads_the_same_reply(api, say):
    assert ours(api, say) == theirs(api, say)
    assert ours(api, say)[:2] == (say.text, list(say.calls))


@pytest.mark.parametrize("api", APIS)
def test_both_go_on_after_a_429(api):
    script = Fail(429, headers={"retry-after-ms": "1"}), Say("at last")
    assert ours(api, *script)[0] == "at last"
    if api == "ollama":  # its SDK never retries
        with pytest.raises(Exception, match="429"):
            theirs(api, *script)
    else:
        assert theirs(api, *script) == ours(api, *script)


@pytest.mark.parametrize("api", APIS)
def test_both_report_an_error_in_the_stream(api):
    say = Say("Some text", CALLS, error="it fell over")
    with pytest.raises(ModelError, match="it fell over"):
        ours(api, say)
    with pytest.raises(Exception, match="it fell over"):
        theirs(api, say)


@pytest.mark.parametrize("api", APIS)
def test_neither_takes_a_cut_off_stream_for_a_reply(api):
    say = Say("Some text", CALLS, cut=True)
    with pytest.raises(ModelError, match="cut off"):
        ours(api, say)
    with pytest.raises(Unfinished):
        theirs(api, say)
