"""A scripted model on loopback. The path of a request chooses the wire format of its answer."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.agent.model_streams import ERROR_BODIES, STREAMS

APIS = tuple(STREAMS)
PATHS = {
    "/chat/completions": "openai-chat",
    "/responses": "openai-responses",
    "/messages": "anthropic",
    ":streamGenerateContent": "gemini",
    "/api/chat": "ollama",
}


class Say(NamedTuple):
    """A reply. With `cut`, `error` or `hang`, all of it is sent except its end."""

    text: str = ""
    calls: list = ()  # (name, arguments): a dict, or text to send as it is
    thinking: str = ""
    stop: str | None = None  # "length" or "refusal"
    cut: bool = False
    error: str | None = None
    hang: bool = False


class Fail(NamedTuple):
    status: int
    message: str = "scripted failure"
    headers: dict | None = None
    body: object = None  # in place of the format's usual error


class Raw(NamedTuple):
    """These bytes, each item in a chunk of its own."""

    chunks: list
    content_type: str = "text/event-stream"


class Request(NamedTuple):
    path: str
    headers: dict  # names in lower case
    body: dict


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        names = self.server.models
        self.send_json(
            200, {"data": [{"id": n} for n in names], "models": [{"name": n} for n in names]}
        )

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        path = self.path.partition("?")[0]
        if path.endswith("/embeddings"):
            server.embedded.append(request)
            rows = [{"index": i, "embedding": server.embed(t)} for i, t in enumerate(body["input"])]
            return self.send_json(200, {"data": rows})
        api = next((api for end, api in PATHS.items() if path.endswith(end)), None)
        if api is None:
            return self.send_json(404, {"error": "no such path"})
        with server.lock:
            server.requests.append(request)
            number = len(server.requests)
            step = next(server.script, Fail(400, "The script has no more replies."))
        step = step(request) if callable(step) else step
        if isinstance(step, Fail):
            error = step.body or ERROR_BODIES[api](step.status, step.message)
            return self.send_json(step.status, error, step.headers)
        if isinstance(step, Raw):
            return self.send_stream(step.chunks, step.content_type)
        kind = "application/x-ndjson" if api == "ollama" else "text/event-stream"
        chunks = (chunk.encode() for chunk in STREAMS[api](step, number))
        return self.send_stream(chunks, kind, step.hang)

    def send_json(self, status, value, headers=None):
        data = json.dumps(value).encode()
        self.send_response(status)
        fixed = {"content-type": "application/json", "content-length": len(data)}
        for name, text in (fixed | (headers or {})).items():
            self.send_header(name, str(text))
        self.end_headers()
        self.wfile.write(data)

    def send_stream(self, chunks, content_type, hang=False):
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if hang:
            self.server.hanging.set()
            self.rfile.read(1)
            self.server.dropped.set()
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")


class ModelServer(ThreadingHTTPServer):
    """Answers each request with the next step: Say, Fail, Raw, or a function of the Request."""

    def __init__(self, script=(), models=("scripted",), embed=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = iter(script)
        self.models = models
        self.embed = embed  # text -> vector
        self.requests = []
        self.embedded = []
        self.connections = 0
        self.lock = threading.Lock()
        self.hanging = threading.Event()  # a Say(hang=True) has sent all that it will
        self.dropped = threading.Event()  # and its client has gone
        self.url = f"http://127.0.0.1:{self.server_port}"

    def backend(self, api="openai-chat"):
        return {"api": api, "base_url": self.url + ("/v1" if api.startswith("openai") else "")}

    def config(self, api="openai-chat"):
        """TOML that makes this server the default target. It ends inside the backend's table."""
        table = "".join(f'{key} = "{value}"\n' for key, value in self.backend(api).items())
        return f'default_target = "scripted@scripted"\n\n[backends.scripted]\n{table}'

    def verify_request(self, request, address):
        self.connections += 1
        return True

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
