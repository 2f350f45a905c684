"""What is sent back: a vendor's own reasoning, and conversations that began elsewhere."""

import json
import random

import pytest

from mantlet.agent.models.targets import Targets
from mantlet.agent.models.types import Message, ToolCall, ToolSpec
from tests.agent.model_server import APIS, Fail, ModelServer, Raw, Say
from tests.agent.model_streams import data, signature

SIGNING = ["openai-responses", "anthropic", "gemini"]
THOUGHTFUL = Say("Looking.", [("Read", {"n": 1}), ("Read", {"n": 2})], thinking="Hmm.")


def connect(server, api, name="b"):
    return Targets({name: server.backend(api)}, {}).resolve(f"m@{name}")


def step(model, messages, system="s", tools=()):
    """The conversation after one more reply and its results, as read back from disk."""
    *_, (reply, _, _) = model.stream(system, messages, tools)
    results = [Message("tool", f"result {i}", call_id=c.id) for i, c in enumerate(reply.calls)]
    stored = json.dumps([message.as_json() for message in [*messages, reply, *results]])
    return [Message.from_json(message) for message in json.loads(stored)]


def history(request):
    body = request.body
    return body.get("messages") or body.get("input") or body["contents"]


def sent(server):
    return json.dumps(server.requests[-1].body)


@pytest.mark.parametrize("api", SIGNING)
def test_signatures_go_back_to_their_target_after_a_restart(api):
    with ModelServer([THOUGHTFUL] * 3) as server:
        messages = [Message("user", "go")]
        for _ in range(3):
            messages = step(connect(server, api), messages)
    assert signature(1) in sent(server) and signature(2) in sent(server)
    before, after = map(history, server.requests[1:])
    assert after[: len(before)] == before


def test_anthropic_gets_its_blocks_in_order_and_all_results_together():
    with ModelServer([THOUGHTFUL, Say("x")]) as server:
        model = connect(server, "anthropic")
        step(model, [*step(model, [Message("user", "go")]), Message("user", "and then")])
    _, reply, results = history(server.requests[1])
    assert reply["content"] == [
        {"type": "thinking", "thinking": "Hmm.", "signature": signature(1)},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "call_1_0", "name": "Read", "input": {"n": 1}},
        {"type": "tool_use", "id": "call_1_1", "name": "Read", "input": {"n": 2}},
    ]
    assert [block["type"] for block in results["content"]] == ["tool_result"] * 2 + ["text"]


@pytest.mark.parametrize("change", ["system", "tools", "summary"])
def test_bound_thinking_is_dropped_when_what_it_binds_changes(change):
    with ModelServer([THOUGHTFUL] * 3) as server:
        model = connect(server, "anthropic")
        messages = step(model, [Message("user", "go")])
        more = {"system": {"system": "new"}, "tools": {"tools": [ToolSpec("T", "", {})]}}
        if change == "summary":
            messages[0] = Message("user", "a summary")
        for _ in range(2):
            messages = step(model, messages, **more.get(change, {}))
    assert signature(1) not in sent(server)
    assert signature(2) in sent(server)  # written after the change
    assert "call_1_1" in sent(server)


@pytest.mark.parametrize("first", APIS)
@pytest.mark.parametrize("second", APIS)
def test_a_conversation_moves_between_backends(first, second):
    with ModelServer([THOUGHTFUL, Say("x")]) as server:
        messages = step(connect(server, first), [Message("user", "go")])
        step(connect(server, second, "other"), messages)
    assert signature(1) not in sent(server) and "Hmm." not in sent(server)
    assert all(text in sent(server) for text in ("Looking.", "result 0", "result 1"))
    assert sent(server).count("skip_thought_signature_validator") == (second == "gemini")


@pytest.mark.parametrize("api", SIGNING)
def test_refused_reasoning_is_dropped_for_good(api):
    script = [THOUGHTFUL, Fail(400, "invalid_encrypted_content"), THOUGHTFUL, Say("x")]
    with ModelServer(script) as server:
        model = connect(server, api)
        step(model, step(model, step(model, [Message("user", "go")])))
    assert signature(1) not in sent(server)
    assert signature(3) in sent(server)


def test_venice_gets_its_reasoning_back_and_adds_no_prompt():
    call = {"index": 0, "id": "a", "function": {"name": "T"}, "thought_signature": "inner"}
    delta = {"reasoning_details": [{"data": "opaque"}], "tool_calls": [call]}
    wire = data({"choices": [{"delta": delta, "finish_reason": "tool_calls"}]}) + "data: [DONE]\n\n"
    with ModelServer([Raw([wire.encode()]), Say("x")]) as server:
        tables = {"venice": {"base_url": server.url}}
        model = Targets(tables, {"VENICE_API_KEY": "k"}).resolve()
        step(model, step(model, [Message("user", "go")]))
    reply = history(server.requests[1])[2]
    assert reply["reasoning_details"] == [{"data": "opaque"}]
    assert reply["tool_calls"][0]["thought_signature"] == "inner"
    assert server.requests[1].body["venice_parameters"] == {"include_venice_system_prompt": False}


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
def test_a_malformed_call_reaches_the_loop_but_does_not_spoil_the_history(api):
    with ModelServer([Say(calls=[("no such tool", '{"broken')]), Say("x")]) as server:
        model = connect(server, api)
        messages = step(model, [Message("user", "go")])
        step(model, messages)
    assert messages[1].calls[0][1:] == ("no such tool", '{"broken')
    assert "broken" not in sent(server) and "no_such_tool" in sent(server)


def test_a_ragged_history_is_sent_in_a_form_that_anthropic_accepts():
    def turn(call_id):
        return Message("assistant", " ", (ToolCall(call_id, "T", "{}"),))

    messages = [
        *(Message("user", "caf\udce9"), Message("assistant"), Message("user", "again")),
        *(turn("same"), Message("tool", call_id="same")),
        *(turn("same"), Message("tool", "second", call_id="same")),
        turn("functions.T:0"),
    ]
    with ModelServer([Say("x")]) as server:
        step(connect(server, "anthropic"), messages)
    first, *rest = history(server.requests[0])
    assert first["content"] == [{"type": "text", "text": "caf?\n\nagain"}]
    ids = [block["id"] for reply in rest[::2] for block in reply["content"]]
    assert ids == [block["tool_use_id"] for result in rest[1::2] for block in result["content"]]
    assert len(set(ids)) == 3 and all(map(str.isidentifier, ids))


@pytest.mark.parametrize("api", ["anthropic", "openai-chat"])
def test_the_kept_encoding_always_equals_a_fresh_one(api):
    chance = random.Random(5)
    with ModelServer(iter(lambda: chance.choice([THOUGHTFUL, Say("x"), Say()]), None)) as server:
        kept = connect(server, api)
        messages = [Message("user", "go")]
        for n in range(30):
            step(connect(server, api), messages)
            messages = step(kept, messages)
            assert server.requests[-1].body == server.requests[-2].body
            if chance.random() < 0.2:
                messages = messages[: chance.randint(1, len(messages))]
            if chance.random() < 0.5:
                messages.append(Message("user", f"more {n}"))
