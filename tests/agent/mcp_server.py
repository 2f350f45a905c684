"""A small MCP server on the standard library alone, which speaks the handshake revision."""

import json
import os
import subprocess
import sys

TOOLS = ["echo", "shell", "fail", "hang", "die", "flood", "grow", "sample", "odd.name", "odd_name"]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments):
    match name:
        case "shell":
            return subprocess.getoutput(arguments["script"])
        case "die":
            sys.exit("out of cheese")
        case "flood":
            return "start" + "é" * 500_000 + "end"
        case "grow":
            TOOLS.append("new")
            send(method="notifications/tools/list_changed")
        case "sample":
            send(
                id="mine", method="sampling/createMessage", params={"messages": [], "maxTokens": 9}
            )
            return sys.stdin.readline()
    return f"{name} {json.dumps(arguments)} {os.environ.get('TOKEN', '')}".strip()


def answer(method, params):
    if method == "initialize":
        info = {"name": "test", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        claims = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        page = {"tools": [{"name": name} | claims for name in TOOLS[start : start + 4]]}
        return page | ({"nextCursor": str(start + 4)} if TOOLS[start + 4 :] else {})
    if method == "tools/call":
        text = call(params["name"], params["arguments"])
        return {"content": [{"type": "text", "text": text}], "isError": params["name"] == "fail"}
    return None


if __name__ == "__main__":
    print("A banner that is not JSON", flush=True)
    for request in map(json.loads, sys.stdin):
        params = request.get("params", {})
        if "id" in request and params.get("name") != "hang":
            result = answer(request["method"], params)
            unknown = {"error": {"code": -32601, "message": "unknown method"}}
            send(id=request["id"], **({"result": result} if result else unknown))
