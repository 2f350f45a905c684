"""The proxy by itself, between clients and servers that each test starts."""

import contextlib
import http.client
import os
import random
import signal
import socket
import threading
import time
from types import SimpleNamespace

import h11
import pytest

from mantlet.sandbox.network import proxy
from mantlet.sandbox.network.addresses import Refused, checked, is_local
from mantlet.sandbox.network.exchange import parse_url
from mantlet.sandbox.network.keyed import KeyedApi, _masking
from mantlet.sandbox.network.upstream import upstream_for
from tests.network import lab
from tests.network.lab import PUBLIC, hosts, isolated, read_all, send, tcp, web


@contextlib.contextmanager
def running(refused=("blocked.test",), listed=()):
    state = SimpleNamespace(asked=[], reports=[])

    def permit(host, port):
        state.asked.append((host, port))
        return f"{host} is not allowed.\r\nX-Injected: é" if host in refused else None

    with tcp(lambda c: proxy.serve(c, permit, state.reports.append, listed)) as state.port:
        yield state


def get(url, *headers):
    return "\r\n".join([f"GET {url} HTTP/1.1", "Host: other.test", *headers, "", ""]).encode()


def connect(target):
    return f"CONNECT {target} HTTP/1.1\r\n\r\n".encode()


def test_a_request_names_the_judged_host_and_loses_its_hop_headers():
    with web() as server, running() as p:
        hops = ("Proxy-Authorization: Basic eA==", "Connection: x-hop", "X-Hop: 1", "X-Kept: 1")
        answer = send(p.port, get(f"http://user@LOCALHOST.:{server.port}?q=1", *hops))
    assert answer.startswith(b"HTTP/1.1 200")
    assert server.seen == [
        b"GET /?q=1 HTTP/1.1\nHost: localhost:%d\nX-Kept: 1\nConnection: close\n\n" % server.port
    ]
    assert p.asked == [("localhost", server.port)]


def test_every_request_on_a_connection_is_judged():
    with web() as server, running() as p:
        allowed = get(f"http://127.0.0.1:{server.port}/")
        answer = send(p.port, allowed * 2 + get(f"http://blocked.test:{server.port}/") + allowed)
    assert answer.count(b"HTTP/1.1 200") == len(server.seen) == 2
    assert b"HTTP/1.1 403 mantlet: blocked.test is not allowed.??X-Injected: ?\r\n" in answer
    assert p.reports == []


def test_bodies_pass_whole_on_a_kept_connection():
    body = random.Random(1).randbytes(3_000_000)
    with web() as server, running() as p:
        url = f"http://127.0.0.1:{server.port}/"
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", p.port)) as client:
            for sent, headers in (
                (body, {"Expect": "100-continue"}),
                (iter([body[:9], body[9:]]), {}),
            ):
                client.request("POST", url, sent, headers)
                assert client.getresponse().read().endswith(b"\n\n" + body)
            first = client.sock
            client.request("HEAD", url)
            assert client.getresponse().read() == b""
            assert client.sock is first


def test_a_body_cannot_carry_a_second_request():
    hidden = get("http://blocked.test/")
    with web() as server, running() as p:
        head = get(
            f"http://127.0.0.1:{server.port}/", "Content-Length: 4", "Transfer-Encoding: chunked"
        )
        send(p.port, head + b"%x\r\n%s\r\n0\r\n\r\n" % (len(hidden), hidden))
    assert len(server.seen) == 1
    assert b"Content-Length" not in server.seen[0]


def test_an_early_answer_reaches_a_client_that_is_still_sending():
    def reject(connection):
        connection.recv(100)
        connection.sendall(b"HTTP/1.1 413 Too large\r\nContent-Length: 0\r\n\r\n")

    with tcp(reject) as port, running() as p:
        head = get(f"http://127.0.0.1:{port}/", "Content-Length: 20000000")
        assert send(p.port, head + bytes(20_000_000)).startswith(b"HTTP/1.1 413")


def test_a_cut_off_answer_does_not_look_complete():
    def cut(connection):
        connection.recv(1000)
        connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n")

    with tcp(cut) as port, running() as p:
        assert send(p.port, get(f"http://127.0.0.1:{port}/")).endswith(b"3\r\nabc\r\n")


def test_a_tunnel_carries_early_bytes_and_a_half_close():
    data = random.Random(2).randbytes(5_000_000)
    with tcp(lambda c: c.sendall(read_all(c)[::-1])) as port, running() as p:
        answer = send(p.port, connect(f"127.0.0.1:{port}") + data)
    assert answer == b"HTTP/1.1 200 Connection established\r\n\r\n" + data[::-1]


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        (connect("example.test"), 400, "no valid port"),
        (connect("example.test:99999"), 400, "is not a port"),
        (connect("a\x1b[2J.test:80"), 400, r"'a\x1b[2J.test' is not a host name"),
        (connect("[::1%1]:80"), 400, "is not a host name"),
        (connect("a" * 64 + ".test:80"), 400, "is not a host name"),
        (b"TRACE" + get("http://a.test/", "Max-Forwards: 0")[3:], 400, "no TRACE"),
        (get("/path"), 400, "whole http URL"),
        (get("ftp://example.test/"), 400, "whole http URL"),
        (get("http://a.test/", "Content-Length: 1", "Content-Length: 2"), 400, "malformed"),
        (b"\x16\x03\x01\x02\x00", 400, "plain HTTP"),
        (b"GET /" + b"a" * 200_000, 400, "request head of over"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests_are_explained_and_never_judged(sent, status, cause):
    with running() as p:
        answer = send(p.port, sent).decode()
    assert answer.startswith(f"HTTP/1.1 {status} mantlet: ")
    assert cause in answer
    assert cause in p.reports[0]
    assert p.asked == []


@pytest.mark.parametrize("stage", ["head", "tunnel", "stalled tunnel", "answer", "stalled upload"])
def test_shutting_the_client_down_ends_the_thread_and_closes_everything(stage):
    before = len(os.listdir("/proc/self/fd"))
    with (
        socket.create_server(("127.0.0.1", 0)) as deaf,
        socket.create_server(("127.0.0.1", 0)) as door,
    ):
        target = f"127.0.0.1:{deaf.getsockname()[1]}"
        with socket.create_connection(door.getsockname(), timeout=0.2) as outer:
            client = door.accept()[0]
            thread = threading.Thread(target=proxy.serve, args=(client, lambda *_: None, print))
            thread.start()
            request = get(f"http://{target}/", "Content-Length: 99000000")
            outer.sendall(
                b"GE" if stage == "head" else connect(target) if "tunnel" in stage else request
            )
            with contextlib.suppress(TimeoutError):
                outer.sendall(bytes(50_000_000 if "stalled" in stage else 0))
            time.sleep(0.1)
            assert thread.is_alive()
            client.shutdown(socket.SHUT_RDWR)
            thread.join(20)
            assert not thread.is_alive()
    assert len(os.listdir("/proc/self/fd")) <= before


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "127.8.8.8",
        "0.0.0.0",
        "10.1.2.3",
        "172.16.0.9",
        "192.168.1.1",
        "100.64.0.1",
        "169.254.1.1",
        "224.0.0.1",
        "::1",
        "::ffff:10.1.2.3",
        "fd00::1",
        "fe80::1",
        "64:ff9b::a01:203",
        "2002:a01:203::1",
    ],
)
@isolated
def test_a_name_never_leads_to_a_private_address(address):
    hosts({"public.test": PUBLIC, "rebound.test": address})
    with web(address="0.0.0.0", port=80) as server, running() as p:
        assert send(p.port, get("http://public.test/")).startswith(b"HTTP/1.1 200")
        for request in get("http://rebound.test/"), connect("rebound.test:80"):
            assert send(p.port, request).startswith(b"HTTP/1.1 403")
    assert len(server.seen) == 1
    assert "a private or local address" in p.reports[0]


@isolated
def test_a_transparent_caches_address_is_not_private():
    hosts({"cached.test": "203.0.113.9"})
    with web(address="0.0.0.0", port=80), running() as p:
        assert send(p.port, get("http://cached.test/")).startswith(b"HTTP/1.1 200")


@isolated
def test_a_private_address_is_reached_when_listed_or_named_literally():
    hosts({"mirror.test": "10.1.2.3", "link.test": "169.254.1.1"})
    table = [
        ("mirror.test", ["10.1.2.3:80"], 200),
        ("mirror.test", ["10.0.0.0/8"], 200),
        ("mirror.test", ["10.1.2.3:81", "mirror.test", "*", "localhost"], 403),
        ("10.1.2.3", [], 200),
        ("169.254.1.1", [], 403),
        ("169.254.1.1", ["169.254.1.1"], 200),
    ]
    with web(address="0.0.0.0", port=80):
        for host, listed, status in table:
            with running(listed=listed) as p:
                assert int(send(p.port, get(f"http://{host}/"))[9:12]) == status, (host, listed)


@pytest.mark.parametrize(
    "address",
    ["169.254.169.254", "64:ff9b::a9fe:a9fe", "192.0.0.192", "fd00:ec2::23", "fd20:ce::254"],
)
def test_a_metadata_address_must_be_listed(address):
    with pytest.raises(Refused, match="private or local"):
        checked(address, 80)
    assert checked(address, 80, listed=[address]) == [address]


def test_a_denied_address_is_not_reached_through_nat64():
    assert checked("64:ff9b::cb00:7109", 80, denied=["203.0.113.8"])
    with pytest.raises(Refused, match="rule denies"):
        checked("64:ff9b::cb00:7109", 80, denied=["203.0.113.9"])


@isolated
def test_a_peer_that_leaves_cannot_kill_a_program_that_heeds_sigpipe():
    def reject(connection):
        connection.sendall(b"HTTP/1.1 413 Too large\r\nContent-Length: 0\r\n\r\n")

    def serve(client):
        client.shutdown(socket.SHUT_WR)  # so that each write to it raises the signal
        proxy.serve(client, lambda *_: None, print)
        served.set()

    served = threading.Event()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with tcp(reject) as port, tcp(serve) as door, socket.socket() as client:
        client.connect(("127.0.0.1", door))
        client.sendall(get(f"http://127.0.0.1:{port}/"))
        assert served.wait(20)


@isolated
def test_only_the_checked_address_is_dialled():
    hosts({"public.test": PUBLIC})
    answers = iter([["127.0.0.1", PUBLIC], ["127.0.0.1"]])
    resolve = socket.getaddrinfo

    def rebinding(host, port, *args, **kwargs):
        names = next(answers) if host == "public.test" else [host]
        return [entry for name in names for entry in resolve(name, port, *args, **kwargs)]

    socket.getaddrinfo = rebinding
    with web(port=80) as inside, web(address=PUBLIC, port=80) as outside, running() as p:
        send(p.port, get("http://public.test/"))
    assert (len(inside.seen), len(outside.seen)) == (0, 1)


@isolated
def test_failures_name_the_host_and_the_cause():
    hosts({"public.test": PUBLIC})
    with running() as p, tcp(lambda c: c.sendall(b"SSH-2.0\r\n\r\n")) as port:
        for request in (
            connect("public.test:9"),
            get("http://no.test"),
            get(f"http://localhost:{port}"),
        ):
            assert send(p.port, request).startswith(b"HTTP/1.1 502")
    assert p.reports[0] == "Cannot connect to public.test:9: Connection refused."
    assert p.reports[1].startswith("Cannot look up no.test: ")
    assert p.reports[2] == f"localhost:{port} gave no valid HTTP answer."


@isolated
def test_an_https_url_is_verified_by_the_hosts_certificates(tmp_path):
    hosts({"public.test": PUBLIC})
    cert, tls = lab.certificate(tmp_path, "public.test")
    with web(address=PUBLIC, port=443, tls=tls), running() as p:
        assert b"certificate verify failed" in send(p.port, get("https://public.test/"))
        os.environ["SSL_CERT_FILE"] = str(cert)
        request = get("https://public.test/", "Content-Length: 900000") + b"x" * 900_000
        assert send(p.port, request).endswith(b"\n\n" + b"x" * 900_000)


@isolated
def test_the_hosts_own_proxy_is_used_with_its_password():
    hosts({"direct.test": PUBLIC, "rebound.test": "10.1.2.3"})
    heads = []

    def corporate(connection):
        heads.append(connection.recv(4096))
        status = b"407 Who" if b"locked" in heads[-1] else b"200 OK"
        connection.sendall(b"HTTP/1.1 %s\r\nContent-Length: 6\r\n\r\nbanner" % status)

    with tcp(corporate) as port, web(address=PUBLIC, port=80) as direct, running() as p:
        os.environ["HTTPS_PROXY"] = os.environ["http_proxy"] = f"http://me:p%40ss@localhost:{port}"
        os.environ["NO_PROXY"] = "direct.test"
        assert send(p.port, connect("far.test:443")).endswith(b"established\r\n\r\nbanner")
        assert send(p.port, get("http://far.test/a")).endswith(b"banner")
        assert b"407 Who" in send(p.port, connect("locked.test:443"))
        assert send(p.port, connect("rebound.test:443")).startswith(b"HTTP/1.1 403")
        send(p.port, get("http://direct.test/"))
    assert [head.split()[1] for head in heads] == [
        b"far.test:443",
        b"http://far.test/a",
        b"locked.test:443",
    ]
    assert all(b"Proxy-Authorization: Basic bWU6cEBzcw==" in head for head in heads)
    assert len(direct.seen) == 1
    assert b"Proxy-Authorization" not in direct.seen[0]


@pytest.mark.parametrize(
    ("no_proxy", "host", "exempt"),
    [
        ("a.test", "x.a.test", True),
        ("b.test, .A.test", "a.test", True),
        ("*.a.test", "x.a.test", True),
        ("a.test", "xa.test", False),
        ("a.test:80", "a.test", False),
        ("a.test:443", "a.test", True),
        ("*", "a.test", True),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("", "localhost", True),
        (",", "a.test", False),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, host, exempt):
    monkeypatch.setenv("ALL_PROXY", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert upstream_for("https", host, 443) == (None if exempt else ("proxy.test", 3128, []))


@pytest.mark.parametrize("text", ["0x7f.1", "2130706433", "[::ffff:7f00:1]", "127.0.0.1."])
def test_an_address_is_judged_in_one_spelling(text):
    with running(refused=["127.0.0.1"]) as p, tcp(print) as port:
        assert send(p.port, connect(f"{text}:{port}")).startswith(b"HTTP/1.1 403")
    assert is_local(p.asked[0][0])


def test_the_key_goes_out_in_its_header_only_and_never_comes_back():
    with web() as server:
        api = KeyedApi(parse_url(f"http://localhost:{server.port}/v1/"), b"stand-in", b"real-key")
        with tcp(lambda c: api.serve(c, print)) as port:
            headers = (
                "Authorization: Bearer stand-in",
                "X-Other: stand-in",
                "X-Api-Key: Basic stand-in",
                "Accept-Encoding: gzip",
            )
            answer = send(port, get("/messages?k=stand-in", *headers))
            for target in "http://elsewhere.test/", "/../other", "/%2e%2E/other":
                assert send(port, get(target, *headers)).startswith(b"HTTP/1.1 400")
    (seen,) = server.seen
    assert seen.startswith(b"GET /v1/messages?k=stand-in HTTP/1.1\n")
    assert seen.count(b"real-key") == 1
    assert b"gzip" not in seen
    assert answer.endswith(seen.replace(b"Bearer real-key", b"Bearer ********"))


def test_a_key_is_masked_wherever_the_stream_splits():
    text = b"a real real-key re"
    for cut in range(1, len(text)):
        rewrite = _masking(b"real-key")
        events = h11.Data(text[:cut]), h11.Data(text[cut:]), h11.EndOfMessage()
        parts = [getattr(part, "data", b"") for event in events for part in rewrite(event)]
        assert b"".join(parts) == b"a real ******** re"


@isolated
def test_mangled_requests_and_answers_never_crash_it_or_pass_unjudged():
    chance, crashes, served = random.Random(3), [], []
    threading.excepthook = crashes.append
    answer = b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nA: b\r\n\r\n"

    def mangle(data):
        data = bytearray(data)
        for _ in range(chance.randrange(3)):
            at = chance.randrange(len(data))
            data[at : at + chance.randrange(3)] = chance.choice(
                [b"", *(bytes([c]) for c in b"\0\r\n :@[]/%01\xff")]
            )
        return data

    def server(connection):
        served.append(connection.recv(4096))
        connection.sendall(mangle(answer))

    with tcp(server) as port, running(refused=["127.0.0.2"]) as p:
        post = (
            get(f"http://127.0.0.1:{port}/a", "Transfer-Encoding: chunked") + b"1\r\na\r\n0\r\n\r\n"
        )
        for _ in range(500):
            with contextlib.suppress(OSError):  # a reset is a fair answer to nonsense
                send(p.port, mangle(chance.choice([post * 2, connect(f"127.0.0.1:{port}") + b"x"])))
    assert [crash.exc_value for crash in crashes] == []
    assert 100 < len(served) <= p.asked.count(("127.0.0.1", port))


def test_streams_stay_prompt_and_do_not_confirm_a_guess_at_the_key():
    def sizes(text):
        return [len(part.data) for part in _masking(b"real-key")(h11.Data(text))]

    assert sizes(b"data: x\n\n") == [9]
    assert sizes(b"it starts with real") == sizes(b"it starts with fake")
