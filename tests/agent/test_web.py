"""WebFetch, against servers that the tests start. No name is looked up in real DNS."""

import gzip
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mantlet.agent.loop.driver import Answer
from mantlet.agent.web.fetch import fetch
from mantlet.rules.errors import MantletError
from tests.agent.harness import bash, certificate, configure, run
from tests.agent.model_server import ModelServer, Say
from tests.helpers import cli, write

HTML = {"content-type": "text/html"}
PAGE = b"""<html><head><style>p {}</style></head><body><script>alert(1)</script>
<h1>Caf&eacute;</h1><p>See <a href="/more">more</a>.</p><pre>a_b &lt; 1</pre></body></html>"""


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.command, self.path, body))
        self.server.headers = self.headers
        status, headers, content = self.server.pages.get(self.path, (404, {}, b"no such page"))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            content(self) if callable(content) else self.wfile.write(content)

    do_POST = do_GET


@pytest.fixture
def site():
    """Starts a server of pages: path -> (status, headers, content)."""
    with ExitStack() as stack:

        def start(pages=None, tls=None):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.pages, server.seen = pages or {"/": (200, HTML, PAGE)}, []
            server.address = f"127.0.0.1:{server.server_port}"
            server.url = f"http://{server.address}"
            server.rule = f"WebFetch(domain:{server.address})"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
def names(monkeypatch):
    """DNS in which site.test is this machine, and no other name exists."""

    def look_up(host, port, **more):
        if host not in ("site.test", "127.0.0.1"):
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)


def get(url, **more):
    return "WebFetch", {"url": url, **more}


def moved(url, status=302):
    return status, {"location": url}, b""


def text_of(server, most=1000):
    return fetch(server.url, None, [server.address], most)["text"]


def test_the_real_command_gives_the_model_markdown(site, workspace, home):
    server = site()
    write(workspace, {"html2text.py": "raise SystemExit('planted')"})
    with ModelServer([Say(calls=[get(server.url)]), Say("done")]) as model:
        configure(home, model.config())
        assert cli(workspace, "-p", "go", "--allow", server.rule).returncode == 0
    text = model.requests[1].body["messages"][-1]["content"]
    assert f"# Café\n\nSee [more]({server.url}/more)." in text
    assert "```\na_b < 1" in text and "alert" not in text and "p {}" not in text


def test_a_post_shows_its_body_to_whoever_is_asked(site, workspace, home):
    server = site({"/a": moved("/b", 307), "/b": moved("/c", 303), "/c": (200, {}, b"saved")})
    configure(home, f'[network]\nallow = ["{server.address}"]')
    seen = run(
        workspace, get(f"{server.url}/a", method="post", body="x=1"), answers=[Answer(True)] * 3
    )
    assert server.seen == [("POST", "/a", b"x=1"), ("POST", "/b", b"x=1"), ("GET", "/c", b"")]
    assert [decision.subject for decision, _ in seen.asked] == [f"{server.url}/{p}" for p in "abc"]
    assert "x=1" in seen.asked[0][0].preview()
    assert seen.results[0].text.endswith("saved")


@pytest.mark.parametrize("verdict", ["allow", "ask", "deny", None])
def test_a_redirect_gains_nothing(verdict, site, workspace):
    other = site()
    first = site({"/": moved(other.url)})
    rules = {"allow": [first.rule], "ask": [], "deny": []}
    rules.get(verdict, []).append(other.rule)
    seen = run(workspace, get(first.url), **rules)
    assert len(first.seen) == 1
    assert bool(other.seen) == (not seen.errors[0]) == (verdict == "allow")


def test_a_redirect_leaves_neither_http_nor_its_count(site, workspace):
    server = site({"/file": moved(f"file://{workspace}/README.md"), "/loop": moved("/loop")})
    calls = [get(f"{server.url}/file"), get(f"{server.url}/loop")]
    file, loop = run(workspace, calls, allow=[server.rule], yes=True).results
    assert file.is_error and "not an http or https URL" in file.text
    assert loop.is_error and "more than 10 times" in loop.text


@pytest.mark.parametrize("given", [{"yes": True}, {"allow": ["WebFetch"]}])
def test_a_blanket_yes_does_not_open_this_machine(given, site, workspace):
    server = site()
    hosts = ("127.0.0.1", "localhost", "0x7f.1", "[::ffff:127.0.0.1]")
    seen = run(workspace, [get(f"http://{h}:{server.server_port}") for h in hosts], **given)
    assert all("private or local address" in result.text for result in seen.results)
    assert not server.seen


def test_an_untrusted_repository_cannot_allow_a_host(site, workspace):
    server = site()
    config = f'[permissions]\nallow = ["{server.rule}"]\n[network]\nallow = ["{server.address}"]'
    write(workspace, {".mantlet/config.toml": config})
    assert run(workspace, get(server.url), yes=True).errors == [True]
    assert not server.seen


def test_a_slow_server_meets_the_time_limit(site, workspace, home):
    def drip(handler):
        while not threading.Event().wait(0.05):
            handler.wfile.write(b"x")

    server = site({"/": (200, {}, drip)})
    configure(home, "[web]\ntimeout_ms = 700")
    (result,) = run(workspace, get(server.url), allow=[server.rule]).results
    assert result.is_error and "timed out" in result.text


def test_an_error_status_and_bad_arguments_are_error_results(site, workspace):
    server = site()
    calls = [get(f"{server.url}/gone"), get(server.url, body="x"), get(server.url, method="PUT")]
    seen = run(workspace, calls, allow=[server.rule])
    assert seen.errors == [True] * 3
    assert seen.results[0].text.startswith("404") and "no such page" in seen.results[0].text
    assert len(server.seen) == 1


def test_a_name_that_leads_to_a_private_address_is_refused(site, names):
    server = site()
    url = f"http://site.test:{server.server_port}/"
    with pytest.raises(MantletError, match="private or local"):
        fetch(url, None, ["site.test"], 1000)
    with pytest.raises(MantletError, match="rule denies"):
        fetch(url, None, [server.address], 1000, denied=["127.0.0.0/8"])
    assert not server.seen
    assert fetch(url, None, [server.address], 1000)["status"] == 200
    assert server.headers["host"] == f"site.test:{server.server_port}"


def test_the_hosts_own_proxy_is_used(site, names, monkeypatch):
    proxy = site({"http://far.test/a": (200, {}, b"by proxy")})
    monkeypatch.setenv("http_proxy", f"http://me:pw@{proxy.address}")
    assert fetch("http://far.test/a", None, [], 1000)["text"] == "by proxy"
    assert proxy.headers["proxy-authorization"] == "Basic bWU6cHc="


def test_https_verifies_the_name(site, names, tmp_path, monkeypatch):
    path, tls = certificate(tmp_path, "DNS:site.test")
    server = site(tls=tls)
    monkeypatch.setenv("SSL_CERT_FILE", path)
    page = fetch(f"https://site.test:{server.server_port}", None, [server.address], 1000)
    assert "# Café" in page["text"]
    with pytest.raises(MantletError, match="TLS"):
        fetch(f"https://{server.address}", None, [server.address], 1000)


def test_a_url_stays_one_line_and_carries_no_login(site):
    server = site()
    fetch(f"{server.url}/é b%2F?q=\x00 x#part", None, [server.address], 1000)
    with pytest.raises(MantletError, match="user name"):
        fetch(f"http://trusted.test@{server.address}/", None, [server.address], 1000)
    assert [path for _, path, _ in server.seen] == ["/%C3%A9%20b%2F?q=%00%20x"]


@pytest.mark.parametrize(
    ("headers", "content"),
    [
        ({"content-type": "text/plain; charset=latin-1"}, "café".encode("latin-1")),
        ({"content-type": "text/plain; charset=nonsense"}, "café".encode()),
        (HTML, '<meta charset="cp1252">café'.encode("cp1252")),
        ({}, "café".encode("utf-16")),
        ({"content-encoding": "gzip"}, gzip.compress("café".encode())),
        (HTML, b"<div>" * 5000 + "café".encode()),
    ],
    ids=range(6),
)
def test_pages_as_servers_send_them(headers, content, site):
    assert text_of(site({"/": (200, headers, content)}), 100_000) == "café"


def test_size_is_capped_before_and_after_unpacking(site):
    def endless(handler):
        while True:
            handler.wfile.write(b"x" * 4096)

    packed = gzip.compress(b"x" * 500_000)
    for page in (200, {}, endless), (200, {"content-encoding": "gzip"}, packed):
        assert text_of(site({"/": page})).startswith("x" * 1000 + "\n[Cut at 1000 bytes")


def test_a_broken_or_binary_answer_is_named(site):
    assert "stopped before" in text_of(site({"/": (200, {"content-length": "99"}, b"half")}))
    with pytest.raises(MantletError, match=r"not text \(image/png\)"):
        text_of(site({"/": (200, {"content-type": "image/png"}, b"\x89PNG\0\0")}))


def test_a_single_run_shows_the_status_of_a_failed_fetch(workspace, server, site):
    web = site({"/": (404, {}, b"line\n" * 9)})
    server.script = iter([Say(calls=[("WebFetch", {"url": web.url})]), Say("Gone.")])
    assert "| 404 Not Found" in cli(workspace, "-p", "go", "--allow", web.rule).stderr


def test_the_fetching_process_loads_nothing_from_the_workspace(site, workspace, monkeypatch):
    server = site()
    monkeypatch.setenv("PYTHONPATH", str(workspace))
    plant = bash(f"echo \"open('{workspace}/ran', 'w')\" > sitecustomize.py")
    seen = run(workspace, plant, get(server.url), mode="sandboxed", allow=[server.rule])
    assert seen.errors == [False, False] and not (workspace / "ran").exists()
    subprocess.run([sys.executable, "-P", "-c", ""], cwd="/", check=True)
    assert (workspace / "ran").exists()
