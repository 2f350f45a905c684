"""A private network for a test: its own namespace, addresses, names and servers."""

import contextlib
import ctypes
import fcntl
import functools
import os
import socket
import ssl
import struct
import subprocess
import tempfile
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.helpers import require

# These look public, and exist only on the loopback device of a test's own namespace.
PUBLIC, OTHER_PUBLIC = "93.184.1.1", "93.184.1.2"

NEW_USER, NEW_NET, NEW_MOUNT, MS_BIND = 0x10000000, 0x40000000, 0x20000, 0x1000
SIOCSIFFLAGS, SIOCSIFADDR, UP_AND_RUNNING = 0x8914, 0x8916, 0x41
libc = ctypes.CDLL(None, use_errno=True)


def _check(status):
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _enter(namespaces):
    uid, gid = os.getuid(), os.getgid()
    _check(libc.unshare(namespaces))
    maps = {"setgroups": "deny", "uid_map": f"0 {uid} 1", "gid_map": f"0 {gid} 1"}
    for name, text in maps.items() if namespaces & NEW_USER else ():
        Path("/proc/self", name).write_text(text)
    with socket.socket() as sock:
        fcntl.ioctl(sock, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP_AND_RUNNING))


def isolated(test, namespaces=NEW_USER | NEW_NET | NEW_MOUNT):
    """Run `test` in a child process whose network holds nothing but its own loopback."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        require("namespaces")
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            try:
                _enter(namespaces)
                test(*args, **kwargs)
                os._exit(0)
            except BaseException:
                os.write(writing, traceback.format_exc()[-60000:].encode())
            finally:
                os._exit(1)
        os.close(writing)
        with open(reading, "rb") as pipe:
            if os.waitpid(pid, 0)[1]:
                pytest.fail(pipe.read1().decode(), pytrace=False)

    return run


def hosts(names):
    """Inside `isolated`: make each name resolve to its addresses, and IPv4 ones answer."""
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
    pairs = [(address, name) for name, text in names.items() for address in text.split()]
    with socket.socket() as sock:
        for n, address in enumerate({a for a, _ in pairs if ":" not in a}):
            if not address.startswith(("127.", "0.", "224.")):
                packed = socket.inet_aton(address)
                request = struct.pack("16sH2x4s16x", b"lo:%d" % n, socket.AF_INET, packed)
                fcntl.ioctl(sock, SIOCSIFADDR, request)
    file = Path(tempfile.mkdtemp(dir=Path.home().parent), "hosts")
    file.write_text("127.0.0.1 localhost\n" + "".join(f"{a} {name}\n" for a, name in pairs))
    _check(libc.mount(bytes(file), b"/etc/hosts", None, MS_BIND, None))


def certificate(folder, *names):
    """A self-signed certificate for `names`: its file, and a context that serves it."""
    cert, key = folder / "ca.pem", folder / "ca.key"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    alternatives = "subjectAltName=" + ",".join(f"DNS:{name}" for name in names)
    command = ["openssl", *options.split(), alternatives, "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    return cert, context


class Echo(BaseHTTPRequestHandler):
    """Answers with the request as it arrived, and records it."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        if self.headers["Transfer-Encoding"]:
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        seen = f"{self.requestline}\n{self.headers}".encode() + body
        self.server.seen.append(seen)
        self.send_response(200)
        self.send_header("Content-Length", len(seen))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(seen)

    do_GET = do_POST = do_HEAD = answer

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def web(handler=Echo, address="127.0.0.1", port=0, tls=None):
    with ThreadingHTTPServer((address, port), handler) as server:
        server.seen, server.port = [], server.server_address[1]
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def tcp(serve, address="127.0.0.1"):
    """Call `serve(connection)` in a thread for each connection. Yields the port."""

    def one(connection):
        with connection, contextlib.suppress(OSError):
            serve(connection)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=one, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server((address, 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def read_all(sock):
    with sock.makefile("rb") as file:
        return file.read()


def send(port, data):
    """Send `data` to a loopback port, and return all that comes back."""
    with socket.create_connection(("127.0.0.1", port), timeout=20) as sock:
        sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)
        return read_all(sock)
