"""Retries, errors, cancelling and keys, in every wire format."""

import json
import threading
import time
import traceback
from email.utils import formatdate

import pytest

from mantlet.agent.models import service
from mantlet.agent.models.errors import ContextOverflow, ModelError, Transient, failure
from mantlet.agent.models.targets import Targets
from mantlet.agent.models.types import Message, Retrying, TextDelta, ThinkingDelta, ToolSpec
from mantlet.agent.waiting import Cancelled
from tests.agent.harness import certificate
from tests.agent.model_server import APIS, Fail, ModelServer, Raw, Say
from tests.agent.model_streams import STREAMS, data

KEY = "sk-0123456789abcdef"
HELLO = [Message("user", "hello")]
LS = [("Bash", {"command": "ls"})]
every_api = pytest.mark.parametrize("api", APIS)


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(service, "FIRST_DELAY", 0.001)


def connect(server, api="openai-chat", **more):
    table = server.backend(api) | {"api_key_env": "KEY"} | more
    return Targets({"b": table}, {"KEY": KEY + "\n"}).resolve("m@b")


def events(api, *script, **more):
    with ModelServer(script) as server:
        return list(connect(server, api, **more).stream("", HELLO))


@every_api
def test_text_and_thinking_stream_before_the_reply(api):
    *deltas, reply = events(api, Say("The answer is here.", thinking="Let me see."))
    assert "".join(d.text for d in deltas if isinstance(d, TextDelta)) == "The answer is here."
    assert "".join(d.text for d in deltas if isinstance(d, ThinkingDelta)) == "Let me see."
    assert (reply.message.text, reply.stop) == ("The answer is here.", "end")


@every_api
def test_any_cut_into_chunks_and_either_line_end_reads_the_same(api):
    say = Say("a\u2028b\x85c 🙂", [("Write", {"content": "x\u2029y"})])
    wire = "".join(STREAMS[api](say, 1)).replace("\n", "\r\n").encode()
    message = events(api, Raw([wire[i : i + 3] for i in range(0, len(wire), 3)]))[-1].message
    assert message.text == say.text
    assert json.loads(message.calls[0].arguments) == say.calls[0][1]


@every_api
def test_no_prefix_of_a_stream_gives_a_call(api):
    wire = "".join(STREAMS[api](Say("hi", LS), 1)).encode().rstrip()
    sizes = [*range(1, len(wire), len(wire) // 25), len(wire) - 1]
    with ModelServer(Raw([wire[:size]]) for size in sizes) as server:
        model = connect(server, api, max_retries=0)
        for _ in sizes:
            with pytest.raises(ModelError):
                list(model.stream("", HELLO))


@every_api
@pytest.mark.parametrize("first", [Say("x", LS, cut=True), Say("x", LS, error="busy"), Fail(529)])
def test_a_failed_attempt_is_announced_and_leaves_nothing(api, first):
    seen = events(api, first, Say("second"))
    assert [e.attempt for e in seen if isinstance(e, Retrying)] == [1]
    assert (seen[-1].message.text, seen[-1].message.calls) == ("second", ())


@every_api
@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_a_truncated_or_refused_reply_has_no_calls(api, stop):
    reply = events(api, Say("so far", LS, stop=stop))[-1]
    assert reply.message == Message("assistant", "so far")
    assert reply.stop == ("length" if api == "ollama" else stop)


def test_retries_back_off_and_end():
    with ModelServer([Fail(500, "down")] * 9) as server:
        delays = []
        with pytest.raises(ModelError, match=r"m@b: HTTP 500: down \(tried 5 times\)"):
            delays.extend(event.delay for event in connect(server).stream("", HELLO))
    assert len(server.requests) == 5
    assert delays == sorted(set(delays))


def test_the_wait_is_the_one_asked_for_and_a_long_one_is_reported():
    assert (
        events("anthropic", Fail(429, headers={"retry-after-ms": 12}), Say("x"))[0].delay == 0.012
    )
    with pytest.raises(ModelError, match="try again in 3600 s"):
        events("anthropic", Fail(429, headers={"retry-after": 3600}))


def test_each_way_to_ask_for_a_wait():
    def delay(body="", **headers):
        return failure(body, 429, {k.replace("_", "-"): str(v) for k, v in headers.items()}).delay

    soon = time.time() + 100
    assert delay(retry_after_ms=1500, retry_after=9) == 1.5
    assert delay(retry_after=9) == 9
    assert 50 < delay(retry_after=formatdate(soon, usegmt=True)) <= 100
    assert 50 < delay(x_ratelimit_reset_requests=int(soon)) <= 100
    assert delay('{"error": {"details": [{"retryDelay": "3.5s"}]}}') == 3.5
    assert delay(retry_after="soon", x_ratelimit_reset_requests="6m0s") is None


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, {"code": "context_length_exceeded"}, ContextOverflow),
        (0, {"code": "context_length_exceeded", "type": "invalid_request_error"}, ContextOverflow),
        (400, {"message": "prompt is too long: 9 tokens > 8 maximum"}, ContextOverflow),
        (400, {"message": "The input exceeds the maximum number of tokens"}, ContextOverflow),
        (400, {"code": "TOO_MANY_TOKENS"}, ContextOverflow),
        (400, {"message": "request exceeds the available context size"}, ContextOverflow),
        (500, "the input length exceeds the context length", ContextOverflow),
        (413, "", ContextOverflow),
        (429, {"code": "too_many_tokens"}, Transient),
        (429, {"code": "insufficient_quota"}, ModelError),
        (0, {"code": "insufficient_quota"}, ModelError),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, ModelError),
        (402, "no credit", ModelError),
        (400, {"message": "bad"}, ModelError),
        (0, {"code": 400, "message": "bad"}, ModelError),
        (0, {"type": "invalid_request_error"}, ModelError),
        (0, {"type": "overloaded_error"}, Transient),
        (408, "", Transient),
        (409, "", Transient),
    ],
)
def test_errors_are_told_apart(status, error, kind):
    assert type(failure(json.dumps({"error": error}), status)) is kind


def test_the_service_may_say_whether_to_retry():
    assert type(failure("", 400, {"x-should-retry": "true"})) is Transient
    assert type(failure("", 500, {"x-should-retry": "false"})) is ModelError


@every_api
def test_overflow_reaches_the_caller(api):
    with pytest.raises(ContextOverflow):
        events(api, Fail(400, "prompt is too long"))


@every_api
@pytest.mark.parametrize("step", [Fail(401, f"Bad key {KEY}"), Say(error=f"Bad key {KEY}")])
def test_a_key_that_the_service_echoes_is_in_no_error(api, step):
    with pytest.raises(ModelError, match="Bad key") as caught:
        events(api, step, max_retries=0)
    assert KEY not in "".join(traceback.format_exception(caught.value))


@every_api
def test_the_key_travels_in_its_header_only(api):
    with ModelServer([Say(calls=LS), Say("x")]) as server:
        model = connect(server, api)
        *_, (reply, _, _) = model.stream("", HELLO)
        result = Message("tool", f"KEY={KEY}", call_id=reply.calls[0].id)
        list(model.stream(KEY, [Message("user", KEY), reply, result]))
    path, headers, body = server.requests[1]
    assert KEY not in path + json.dumps(body)
    assert (headers.get("x-goog-api-key") or headers["authorization"][7:]) == KEY


def test_a_redirect_is_not_followed():
    with ModelServer([Say("x")]) as other, pytest.raises(ModelError, match="HTTP 307"):
        events("gemini", Fail(307, headers={"location": f"{other.url}/v1/messages"}))
    assert other.connections == 0


def test_a_local_server_is_reached_past_the_proxy(monkeypatch):
    with ModelServer() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert events("ollama", Say("direct"))[-1].message.text == "direct"
    assert proxy.connections == 0


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_leaving_a_stream_drops_its_connection(how):
    cancel = threading.Event()
    with ModelServer([Say("x", hang=True)]) as server:
        stream = connect(server).stream("", HELLO, cancel=cancel)
        assert next(stream) == TextDelta("x")
        if how == "close":
            stream.close()
        else:
            threading.Timer(0.01, cancel.set).start()
            with pytest.raises(Cancelled):
                next(stream)
        assert server.dropped.wait(10)


def test_cancel_ends_the_wait_for_a_retry():
    cancel = threading.Event()
    with ModelServer([Fail(429, headers={"retry-after": 200})]) as server:
        stream = connect(server).stream("", HELLO, cancel=cancel)
        assert next(stream).delay == 200
        cancel.set()
        with pytest.raises(Cancelled):
            next(stream)


def test_silence_is_a_failure():
    with pytest.raises(ModelError, match=r"no answer for 0\.05 s"):
        events("anthropic", Say("x", hang=True), timeout_ms=50, max_retries=0)


@every_api
def test_requests_share_a_connection(api):
    with ModelServer([Say("x")] * 3) as server:
        model = connect(server, api)
        for _ in range(3):
            list(model.stream("", HELLO))
    assert server.connections == 1


@pytest.mark.parametrize(
    "body",
    [
        b"<html>Sign in</html>",
        b'{"choices": []}',
        b"data: 3\n\n",
        b'data: {"choices": 3}\n\n',
        b'data: {"choices": [{"delta": {"content": 3}}]}\n\n',
    ],
)
def test_an_answer_in_another_format_says_what_to_check(body):
    with pytest.raises(ModelError, match="api and base_url"):
        events("openai-chat", Raw([body]))


def chat_calls(*pieces, finish="stop"):
    chunks = [data({"choices": [{"delta": {"tool_calls": [piece]}}]}) for piece in pieces]
    chunks += [data({"choices": [{"finish_reason": finish}]}), ": comment\n\ndata: [DONE]\n\n"]
    return events("openai-chat", Raw([c.encode() for c in chunks]), max_retries=0)[-1].message.calls


def test_habits_of_compatible_servers():
    def piece(name, arguments, **more):
        return {"function": {"name": name, "arguments": arguments}, **more}

    one_index = chat_calls(piece("A", "{}", index=0, id="a"), piece("B", {"x": 1}, index=0, id="b"))
    assert one_index == (("a", "A", "{}"), ("b", "B", '{"x": 1}'))
    interleaved = chat_calls(
        piece("A", '{"x"', index=0, id="a"),
        piece("B", "", index=1, id="a"),
        piece("A", ":1}", index=0),
    )
    assert [call[1:] for call in interleaved] == [("A", '{"x":1}'), ("B", "{}")]
    assert len({call.id for call in interleaved}) == 2
    assert chat_calls(piece("A", "{}", index=0, id=7)) == (("7", "A", "{}"),)
    with pytest.raises(ModelError, match="cut off"):
        chat_calls(piece("A", "{}", index=0, id="a"), finish=None)


def test_content_may_be_a_list_of_parts():
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "hi"}]
    wire = data({"choices": [{"delta": {"content": parts}}]}) + "data: [DONE]\n\n"
    assert events("openai-chat", Raw([wire.encode()]))[-1].message.text == "hi"


def test_https_is_verified(tmp_path, monkeypatch):
    path, context = certificate(tmp_path, "IP:127.0.0.1")
    server = ModelServer([Say("x")])
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http:", "https:")
    with server:
        with pytest.raises(ModelError, match=r"CERTIFICATE(?!.*tried)"):
            list(connect(server).stream("", HELLO))
        monkeypatch.setenv("SSL_CERT_FILE", path)
        assert list(connect(server).stream("", HELLO))[-1].message.text == "x"


def test_gemini_continues_a_long_reply():
    candidate = {"content": {"parts": [{"text": "one "}]}, "finishReason": "CONTINUATION"}
    first = data({"candidates": [candidate | {"continuationToken": "dG9r"}]})
    with ModelServer([Raw([first.encode()]), Say("two")]) as server:
        *_, reply = connect(server, "gemini").stream("", HELLO)
    assert (reply.message.text, reply.stop) == ("one two", "end")
    assert server.requests[1].body == server.requests[0].body | {"continuationToken": "dG9r"}


def test_anthropic_calls_that_failed_their_schema_are_discarded():
    wire = "".join(STREAMS["anthropic"](Say(calls=LS), 1))
    wire = wire.replace('"stop_reason": "tool_use"', '"stop_reason": "schema_enforcement_failed"')
    assert events("anthropic", Raw([wire.encode()]), Say("again"))[-1].message.calls == ()


SCHEMA = {"type": "object", "properties": {}}
FUNCTION = {"name": "T", "description": "d", "parameters": SCHEMA}
CACHE = {"cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize(
    ("api", "path", "fields"),
    [
        (
            "openai-chat",
            "/v1/chat/completions",
            {
                "stream_options": {"include_usage": True},
                "tools": [{"type": "function", "function": FUNCTION}],
            },
        ),
        (
            "openai-responses",
            "/v1/responses",
            {"store": False, "tools": [{"type": "function", "strict": False} | FUNCTION]},
        ),
        ("anthropic", "/v1/messages", CACHE | {"system": [{"type": "text", "text": "s"} | CACHE]}),
        (
            "gemini",
            "/v1/models/m:streamGenerateContent?alt=sse",
            {"systemInstruction": {"parts": [{"text": "s"}]}},
        ),
        ("ollama", "/api/chat", {"truncate": False, "shift": False, "options": {"num_ctx": 64000}}),
    ],
)
def test_requests_have_what_each_service_needs(api, path, fields):
    with ModelServer([Say("x")]) as server:
        list(connect(server, api).stream("s", HELLO, [ToolSpec(**FUNCTION)]))
    (request,) = server.requests
    assert request.path == path
    assert request.body | fields == request.body
    assert not {"temperature", "thinking", "venice_parameters"} & request.body.keys()
