"""A whole coding agent, for any service that speaks OpenAI's Chat API.

OPENAI_BASE_URL=http://127.0.0.1:11434/v1 python small_agent.py MODEL "Fix the failing test."
"""

import os
import sys

import httpx2

import mantlet

model, prompt = sys.argv[1:]
messages = [{"role": "user", "content": prompt}]
tools = mantlet.tool_schemas("openai-chat")
headers = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', 'none')}"}

with (
    httpx2.Client(base_url=os.environ["OPENAI_BASE_URL"], headers=headers, timeout=600) as api,
    mantlet.Executor(".", mode="sandboxed") as executor,
):
    while True:
        request = {"model": model, "messages": messages, "tools": tools}
        response = api.post("chat/completions", json=request).raise_for_status()
        messages.append(reply := response.json()["choices"][0]["message"])
        if not reply.get("tool_calls"):
            break
        for call in reply["tool_calls"]:
            function = call["function"]
            output = mantlet.call_tool(executor, function["name"], function["arguments"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output.text})

print(reply["content"])
