"""Real clients in the sandbox, against servers in the test's own network."""

import functools
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import time
import urllib.request
import zipfile
from http.server import SimpleHTTPRequestHandler

import pytest

from mantlet import Executor
from mantlet.cli.audit.reader import records
from tests.helpers import git, write
from tests.network.lab import OTHER_PUBLIC, PUBLIC, certificate, hosts, isolated, web
from tests.sandbox.confined import pretend

FETCH = "python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).status)' "


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        self.server.seen.append(self.path)


def configure(home, text):
    write(
        home,
        {".config/mantlet/config.toml": f"[permissions]\nmode = 'sandboxed'\n[network]\n{text}\n"},
    )


def pip(site, workspace):
    (site / "simple/tiny").mkdir(parents=True)
    with zipfile.ZipFile(site / "simple/tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"
        )
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    os.environ["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    options = "--disable-pip-version-check --no-cache-dir --retries 0 --target got"
    return f"python -m pip install {options} --index-url https://HOST/simple tiny", "got/tiny.py"


def npm(site, workspace):
    write(site, {"package/package.json": '{"name": "tiny", "version": "1.0.0"}'})
    with tarfile.open(site / "tiny.tgz", "w:gz") as archive:
        archive.add(site / "package", "package")
    version = {
        "name": "tiny",
        "version": "1.0.0",
        "dist": {"tarball": "https://good.test/tiny.tgz"},
    }
    write(site, {"tiny": json.dumps({"name": "tiny", "versions": {"1.0.0": version}})})
    write(workspace, {"package.json": "{}"})
    options = "--no-audit --no-update-notifier --fetch-retries 0"
    return f"npm install {options} --registry https://HOST/ tiny", "node_modules/tiny/package.json"


def clone(site, workspace):
    git(site, "clone", "-q", "--bare", workspace, "r.git")
    git(site / "r.git", "update-server-info")
    return "git clone -q https://HOST/r.git got", "got/README.md"


@pytest.mark.parametrize(
    "client",
    [
        pip,
        clone,
        pytest.param(npm, marks=pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")),
    ],
)
@isolated
def test_a_client_reaches_an_allowed_host_and_no_other(client, home, workspace, tmp_path):
    hosts({"good.test": PUBLIC, "bad.test": OTHER_PUBLIC})
    cert, tls = certificate(home, "good.test", "bad.test")
    for name in [n for n in os.environ if n.upper().startswith(("PIP_", "NPM_")) or "_CA" in n]:
        del os.environ[name]
    os.environ |= dict.fromkeys(("PIP_CERT", "npm_config_cafile", "GIT_SSL_CAINFO"), str(cert))
    (site := tmp_path / "site").mkdir()
    script, made = client(site, workspace)
    configure(home, "allow = ['good.test']")
    handler = functools.partial(Files, directory=site)
    with web(handler, "0.0.0.0", 443, tls) as server, Executor(workspace) as ex:
        refused = ex.run(script.replace("HOST", "bad.test"))
        assert refused.exit_code
        assert server.seen == []
        assert any("bad.test" in note and "[network]" in note for note in refused.notes), refused
        allowed = ex.run(script.replace("HOST", "good.test"))
        assert allowed.exit_code == 0, allowed
    assert (workspace / made).exists()
    logged = {(r["subject"], r["verdict"]) for r in records(None) if r.get("tool") == "Network"}
    assert logged == {("bad.test:443", "ask"), ("good.test:443", "allow")}


@isolated
def test_there_is_no_way_round_the_proxy(home, workspace):
    hosts({"good.test": PUBLIC, "rebound.test": "10.1.2.3"})
    configure(home, "allow = ['good.test', 'rebound.test']")
    ways = [
        f"env -u http_proxy -u HTTP_PROXY {FETCH} http://{host}/" for host in (PUBLIC, "127.0.0.1")
    ]
    ways += [f"{FETCH} http://rebound.test/", f"no_proxy= NO_PROXY= {FETCH} http://localhost/"]
    with web(address="0.0.0.0", port=80) as server, Executor(workspace) as ex:
        assert all(ex.run(way).exit_code for way in ways)
        assert server.seen == []
        assert all(subprocess.run(way, shell=True).returncode == 0 for way in ways)
        assert ex.run(f"{FETCH} http://good.test/").stdout == "200\n"


@isolated
def test_an_unknown_host_asks(home, workspace):
    hosts({"yes.test": PUBLIC, "no.test": PUBLIC})
    configure(home, "")
    asked = []

    def approve(decision):
        asked.append(decision.subject)
        return decision.subject.startswith("yes")

    with web(address=PUBLIC, port=80) as server, Executor(workspace, approve) as ex:
        assert ex.run(f"{FETCH} http://yes.test/ && {FETCH} http://yes.test/").exit_code == 0
        assert ex.run(f"{FETCH} http://no.test/").exit_code == 1
    assert (asked, len(server.seen)) == (["yes.test:80", "no.test:80"], 2)


@isolated
def test_the_password_of_the_hosts_proxy_stays_outside(home, workspace):
    configure(home, "allow = ['far.test']")
    with web() as corporate:
        os.environ["http_proxy"] = f"http://me:proxy-password@127.0.0.1:{corporate.port}"
        with Executor(workspace) as ex:
            result = ex.run(f"env; {FETCH} http://far.test/")
    assert result.stdout.endswith("200\n")
    assert "proxy-password" not in result.stdout
    assert b"Proxy-Authorization" in corporate.seen[0]


@isolated
def test_ports_are_lent_and_published_only_when_listed(home, workspace):
    configure(home, "lend = [5001, 5003]\npublish = [6001]")
    with web(port=5001), web(port=5002), Executor(workspace) as ex:
        assert ex.run(f"{FETCH} http://localhost:5001/").stdout == "200\n"
        assert ex.run(f"{FETCH} http://localhost:5002/").exit_code == 1
        assert "Port 5003 is lent" in ex.run(f"{FETCH} http://localhost:5003/").stderr
        for port in 6001, 6002:
            ex.run(f"python3 -m http.server -b 127.0.0.1 {port} >/dev/null 2>&1 &")
            while ex.run(f"{FETCH} http://127.0.0.1:{port}/").exit_code:
                time.sleep(0.05)
        assert urllib.request.urlopen("http://127.0.0.1:6001/README.md").read() == b"hello\n"
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", 6002))
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", 6001))


@pytest.mark.parametrize("machine", ["full", "no namespaces"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_listed_loopback_server_is_reached_beside_the_sandboxes_own(
    home, workspace, monkeypatch, machine, host
):
    pretend(machine, monkeypatch)
    own = (
        "import http.server as h, threading, urllib.request as u;"
        "s = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler);"
        "threading.Thread(target=s.handle_request, daemon=True).start();"
        f"print(u.urlopen('http://{host}:%d/README.md' % s.server_port).read())"
    )
    with web() as listed, web() as other, web() as lent:
        configure(home, f"allow = ['{host}:{listed.port}']\nlend = [{lent.port}]")
        with Executor(workspace) as ex:
            assert ex.run(f"{FETCH} http://{host}:{lent.port}/").stdout == "200\n"
            assert ex.run(f"{FETCH} http://{host}:{listed.port}/").stdout == "200\n"
            assert "[network] allow" in ex.run(f"{FETCH} http://{host}:{other.port}/").stderr
            assert ex.run(f"no_proxy='*' {FETCH} http://{host}:{listed.port}/").exit_code == 1
            assert "hello" in ex.run(f'python3 -c "{own}"').stdout
    assert (len(listed.seen), other.seen) == (1, [])
    logged = [(r["subject"], r["verdict"]) for r in records(None) if r.get("tool") == "Network"]
    assert logged == [(f"{host}:{listed.port}", "allow"), (f"{host}:{other.port}", "ask")]


@isolated
def test_a_wildcard_opens_no_local_address_and_a_name_no_denied_one(home, workspace):
    hosts({"good.test": PUBLIC, "alias.test": OTHER_PUBLIC, "lan.test": "10.1.2.3"})
    configure(home, "allow = ['*']")
    ways = [f"no_proxy= {FETCH} http://{host}/" for host in ("localhost", "10.1.2.3", "alias.test")]
    with web(address="0.0.0.0", port=80) as server:
        with Executor(workspace, deny=f"Network({OTHER_PUBLIC})") as ex:
            assert all("403" in ex.run(way).stderr for way in ways)
            assert server.seen == []
            assert ex.run(f"{FETCH} http://good.test/").stdout == "200\n"
        with Executor(workspace, allow=["Network(localhost)", "Network(10.0.0.0/8)"]) as ex:
            assert [ex.run(way).stdout for way in ways] == ["200\n"] * 3
