"""A scripted reply in each wire format. test_models_sdks.py checks these with the vendors' SDKs."""

import base64
import json

INPUT, OUTPUT, CACHED = 120, 30, 100


def pieces(text, size=7):
    size = max(size, len(text) // 50)
    return [text[i : i + size] for i in range(0, len(text), size)]


def arguments_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def signature(number):
    return base64.b64encode(f"signature {number}".encode()).decode()


def data(value):
    return f"data: {json.dumps(value, ensure_ascii=False)}\n\n"


def event(kind, **fields):
    return f"event: {kind}\n" + data({"type": kind, **fields})


def unfinished(say):
    return say.cut or say.hang or say.error


def chat(say, number):
    head = {"id": f"c{number}", "object": "chat.completion.chunk", "created": 1, "model": "m"}

    def chunk(finish=None, **delta):
        return data(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk(role="assistant")
    yield from (chunk(reasoning_content=piece) for piece in pieces(say.thinking))
    yield from (chunk(content=piece) for piece in pieces(say.text))
    for i, (name, arguments) in enumerate(say.calls):
        start = {"index": i, "id": f"call_{number}_{i}", "type": "function"}
        yield chunk(tool_calls=[start | {"function": {"name": name, "arguments": ""}}])
        for piece in pieces(arguments_text(arguments)):
            yield chunk(tool_calls=[{"index": i, "function": {"arguments": piece}}])
    if say.error:
        yield data(ERROR_BODIES["openai-chat"](500, say.error))
    if unfinished(say):
        return
    usual = "tool_calls" if say.calls else "stop"
    yield chunk({"length": "length", "refusal": "content_filter"}.get(say.stop, usual))
    usage = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED}
    yield data(head | {"choices": [], "usage": usage})
    yield "data: [DONE]\n\n"


def responses(say, number):
    response = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": "m"}
    items = []

    def item(opening, closing, *deltas):
        at = {"output_index": len(items)}
        yield event("response.output_item.added", item=opening, **at)
        yield from (event(kind, item_id=opening["id"], **at, **more) for kind, more in deltas)
        items.append(opening | closing)
        yield event("response.output_item.done", item=items[-1], **at)

    yield event("response.created", response=response | {"status": "in_progress", "output": []})
    if say.thinking:
        summary = [{"type": "summary_text", "text": say.thinking}]
        yield from item(
            {"type": "reasoning", "id": f"rs_{number}", "summary": []},
            {"summary": summary, "encrypted_content": signature(number)},
            ("response.reasoning_summary_text.delta", {"summary_index": 0, "delta": say.thinking}),
        )
    if say.text:
        part = {"type": "output_text", "text": "", "annotations": []}
        yield from item(
            {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": []},
            {
                "status": "completed",
                "phase": "final_answer",
                "content": [part | {"text": say.text}],
            },
            ("response.content_part.added", {"content_index": 0, "part": part}),
            *(
                ("response.output_text.delta", {"content_index": 0, "delta": piece, "logprobs": []})
                for piece in pieces(say.text)
            ),
        )
    for i, (name, arguments) in enumerate(say.calls):
        text = arguments_text(arguments)
        ids = {"id": f"fc_{number}_{i}", "call_id": f"call_{number}_{i}"}
        yield from item(
            {"type": "function_call", **ids, "name": name, "arguments": ""},
            {"status": "completed", "arguments": text},
            *(("response.function_call_arguments.delta", {"delta": p}) for p in pieces(text)),
        )
    if say.error:
        error = {"code": "server_error", "message": say.error}
        yield event("response.failed", response=response | {"status": "failed", "error": error})
    if unfinished(say):
        return
    usage = {"input_tokens": INPUT, "output_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
    usage["input_tokens_details"] = {"cached_tokens": CACHED}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    status = "incomplete" if say.stop else "completed"
    response |= {"status": status, "output": items, "usage": usage}
    if say.stop:
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}[say.stop]
        response["incomplete_details"] = {"reason": reason}
    yield event(f"response.{status}", response=response)


def anthropic(say, number):
    usage = {"input_tokens": 5, "output_tokens": 1, "cache_read_input_tokens": CACHED}
    usage["cache_creation_input_tokens"] = INPUT - CACHED - 5
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "m"}
    yield event("message_start", message=message | {"content": [], "usage": usage})
    yield event("ping")
    blocks = []
    if say.thinking:
        deltas = [{"type": "thinking_delta", "thinking": p} for p in pieces(say.thinking)]
        deltas.append({"type": "signature_delta", "signature": signature(number)})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if say.text:
        deltas = [{"type": "text_delta", "text": p} for p in pieces(say.text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for i, (name, arguments) in enumerate(say.calls):
        parts = pieces(arguments_text(arguments))
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in parts]
        start = {"type": "tool_use", "id": f"call_{number}_{i}", "name": name, "input": {}}
        blocks.append((start, deltas))
    for index, (start, deltas) in enumerate(blocks):
        yield event("content_block_start", index=index, content_block=start)
        yield from (event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield event("content_block_stop", index=index)
    if say.error:
        yield event("error", error={"type": "overloaded_error", "message": say.error})
    if unfinished(say):
        return
    usual = "tool_use" if say.calls else "end_turn"
    reason = {"length": "max_tokens", "refusal": "refusal"}.get(say.stop, usual)
    delta = {"stop_reason": reason, "stop_sequence": None}
    yield event("message_delta", delta=delta, usage={"output_tokens": OUTPUT})
    yield event("message_stop")


def gemini(say, number):
    def chunk(parts, **more):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

    yield from (data(chunk([{"text": p, "thought": True}])) for p in pieces(say.thinking))
    yield from (data(chunk([{"text": p}])) for p in pieces(say.text))
    for i, (name, arguments) in enumerate(say.calls):
        part = {"functionCall": {"id": f"call_{number}_{i}", "name": name, "args": arguments}}
        yield data(chunk([part | ({} if i else {"thoughtSignature": signature(number)})]))
    if say.error:
        yield json.dumps(ERROR_BODIES["gemini"](503, say.error), indent=2) + "\n"
    if unfinished(say):
        return
    reason = {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(say.stop, "STOP")
    usage = {"promptTokenCount": INPUT, "cachedContentTokenCount": CACHED}
    usage |= {"candidatesTokenCount": OUTPUT - 10, "thoughtsTokenCount": 10}
    yield data(chunk([{"text": ""}], finishReason=reason) | {"usageMetadata": usage})


def ollama(say, number):
    def line(message, **more):
        message = {"role": "assistant", "content": ""} | message
        value = {"model": "m", "message": message, "done": False} | more
        return json.dumps(value, ensure_ascii=False) + "\n"

    yield from (line({"thinking": piece}) for piece in pieces(say.thinking))
    yield from (line({"content": piece}) for piece in pieces(say.text))
    for name, arguments in say.calls:
        yield line({"tool_calls": [{"function": {"name": name, "arguments": arguments}}]})
    if say.error:
        yield json.dumps({"error": say.error}) + "\n"
    if not unfinished(say):
        reason = "length" if say.stop else "stop"
        yield line({}, done=True, done_reason=reason, prompt_eval_count=INPUT, eval_count=OUTPUT)


def openai_error(status, message):
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "code": None}}


STREAMS = {
    "openai-chat": chat,
    "openai-responses": responses,
    "anthropic": anthropic,
    "gemini": gemini,
    "ollama": ollama,
}
ERROR_BODIES = {
    "openai-chat": openai_error,
    "openai-responses": openai_error,
    "anthropic": lambda status, text: {"type": "error", "error": {"type": "x", "message": text}},
    "gemini": lambda status, text: {"error": {"code": status, "message": text, "status": "X"}},
    "ollama": lambda status, text: {"error": text},
}
