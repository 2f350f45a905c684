"""Without namespaces, mantlet makes, binds and connects a command's sockets for it."""

import errno
import os
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from mantlet.sandbox.supervise import socket_tables
from tests.sandbox.confined import (
    eventually,
    hostile,
    pretend,
    python,
    succeeds,
    unconfined,
)

PRELUDE = """
import errno, os, select, socket as s, threading
def churn():
    for _ in range(100):
        with s.socket() as other:
            other.bind(("127.0.0.1", 0))
def full_server():
    server = s.create_server(("127.0.0.1", 0), backlog=0)
    first = s.create_connection(server.getsockname())
    select.select([server], [], [])
    return server, first
"""


def script(code):
    return python(PRELUDE + code)


@pytest.fixture(autouse=True)
def kernel(request, monkeypatch):
    return pretend(getattr(request, "param", "no namespaces"), monkeypatch)


old_and_new = pytest.mark.parametrize(
    "kernel", ["no namespaces", "no namespaces, Landlock 2"], indirect=True
)

MOVES = {
    "dup": "made = s.socket(); own = made.dup(); made.close()",
    "child": "own = s.socket()\nif os.fork(): own.close(); os._exit(os.wait()[1] >> 8)",
    "thread": "t = threading.Thread(target=lambda: globals().update(own=s.socket())); t.start(); t.join()",
    "one of many": "own, *others = (s.socket() for _ in range(200))",
}
USES = {
    "connect": "server = s.create_server(('127.0.0.1', 0)); own.connect(server.getsockname())",
    "listen": "own.bind(('127.0.0.1', 0)); own.listen(); s.create_connection(own.getsockname())",
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_a_socket_works_wherever_it_has_gone(ex, move, use):
    succeeds(hostile(ex, script(f"{move}\nchurn()\n{use}")))


WORK = {
    "connect again while waiting": """
server, first = full_server()
own = s.socket(); own.setblocking(False)
print([errno.errorcode[own.connect_ex(server.getsockname())] for _ in range(3)])
""",
    "connect again after a late refusal": """
server, first = full_server()
own, address = s.socket(), server.getsockname(); own.setblocking(False)
own.connect_ex(address); server.close(); select.select([], [own], [])
while (error := own.connect_ex(address)) == errno.EALREADY: pass
print(errno.errorcode[error])
""",
    "connect again when connected": """
server = s.create_server(("127.0.0.1", 0))
own = s.socket(); own.setblocking(False)
own.connect_ex(server.getsockname()); select.select([], [own], [])
print(own.connect_ex(server.getsockname()) in (0, errno.EISCONN))
own.close(); print(server.accept()[0].recv(1))
""",
    "a closed socket frees its address": """
for family, address in (s.AF_INET, ("127.0.0.1", 0)), (s.AF_UNIX, ""):
    with s.socket(family) as own:
        own.bind(address); address = own.getsockname()
    (own := s.socket(family)).bind(address)
    try: s.socket(family).bind(address)
    except OSError as error: print(error.errno)
""",
    "bind in a folder, and listen elsewhere": """
import tempfile
os.chdir(folder := tempfile.mkdtemp(dir=".")); own = s.socket(s.AF_UNIX); own.bind("own")
os.chdir(".."); own.listen(); s.socket(s.AF_UNIX).connect(f"{folder}/own"); print("reached")
""",
    "servers share a port": """
first = s.create_server(("127.0.0.1", 0), reuse_port=True)
second = s.create_server(first.getsockname(), reuse_port=True)
s.create_connection(first.getsockname()); print(bool(s.if_nameindex()))
""",
}


@old_and_new
@pytest.mark.parametrize("code", WORK.values(), ids=WORK)
def test_sockets_behave_as_they_do_outside(ex, workspace, code):
    outside = unconfined(workspace, script(code)).stdout
    assert succeeds(hostile(ex, script(code), timeout=60)) == outside != ""


def require_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")


# The kernel takes up the interface of a link-local address, even if it then refuses the address.
LEAVE_LOOPBACK = """
own = s.socket(s.AF_INET6)
try: own.bind(("fe80::1", 0, 0, 54321))
except OSError: pass
print(own.getsockopt(s.SOL_SOCKET, 62))  # SO_BINDTOIFINDEX
"""


@old_and_new
def test_no_address_moves_a_socket_off_loopback(ex, workspace, kernel):
    require_ipv6()
    assert hostile(ex, script(LEAVE_LOOPBACK)).stdout == ("1\n" if kernel.landlock >= 4 else "")
    assert unconfined(workspace, script(LEAVE_LOOPBACK)).stdout == "54321\n"


def test_nor_does_one_that_the_kernel_is_left_to_bind(ex, workspace, monkeypatch):
    """A second thread can bring that about, by swapping it for a unix socket during the check."""
    require_ipv6()
    monkeypatch.setattr(
        "mantlet.sandbox.supervise.socket_broker.SocketBroker._bind", lambda _, n: n.proceed()
    )
    ex.restart()
    assert hostile(ex, script(LEAVE_LOOPBACK)).stdout in ("1\n", "")
    assert unconfined(workspace, script(LEAVE_LOOPBACK)).stdout == "54321\n"


def test_ipv6_reaches_an_own_server(ex, kernel):
    require_ipv6()
    if kernel.landlock < 4:
        pytest.skip("needs Landlock 4")
    serve = "own = s.create_server(('::', 0), family=s.AF_INET6, dualstack_ipv6=True)\n"
    reach = "for host in '::1', '127.0.0.1': s.create_connection((host, own.getsockname()[1]))"
    succeeds(hostile(ex, script(serve + reach)))


def test_no_server_shares_the_port_of_a_hosts(ex, workspace):
    """It would get the connections that were meant for the host's."""
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as server:
        join = script(f"s.create_server({server.getsockname()}, reuse_port=True); print('joined')")
        assert hostile(ex, join).stdout == ""
        assert unconfined(workspace, join).stdout == "joined\n"


def test_roots_commands_get_no_low_port_through_mantlet(ex, workspace):
    with open("/proc/sys/net/ipv4/ip_unprivileged_port_start") as lowest:
        bind = script(f"s.socket().bind(('127.0.0.77', {int(lowest.read()) - 1})); print('bound')")
    if unconfined(workspace, bind).stdout != "bound\n":
        pytest.skip("there is no port that only mantlet may bind")
    assert "Permission denied" in hostile(ex, bind).stderr


# With TCP_FASTOPEN_CONNECT and _NO_COOKIE, the connection is only made by the first write.
CONNECT_LATER = """
import time
own = s.socket()
try:
    for option in 30, 34: own.setsockopt(s.IPPROTO_TCP, option, 1)
except OSError: pass
with s.create_server(("127.0.0.1", 0)) as server:
    own.connect(address := server.getsockname())
with open("new", "w") as file: file.write(str(address[1]))
os.rename("new", "port")
while not os.path.exists("served"): time.sleep(0.01)
own.send(b"x")
"""


def test_no_connection_is_put_off_until_the_host_has_the_port(ex, workspace):
    def reaches_host(run):
        with ThreadPoolExecutor() as pool:
            ran = pool.submit(run, script(CONNECT_LATER))
            try:
                assert eventually((workspace / "port").exists)
                server = socket.create_server(("127.0.0.1", int((workspace / "port").read_text())))
            finally:
                (workspace / "served").touch()
            ran.result()
        for name in ("port", "served"):
            (workspace / name).unlink()
        with server:
            return bool(select.select([server], [], [], 0)[0])

    assert not reaches_host(lambda text: hostile(ex, text))
    if not reaches_host(lambda text: unconfined(workspace, text)):
        pytest.skip("this kernel has TCP Fast Open switched off")


def is_waiting(ex):
    """Whether a connection to one of the sandbox's servers is under way."""
    with open("/proc/net/tcp") as table:
        ports = [int(row[2][-4:], 16) for row in map(str.split, table) if row[3] == "02"]
    return any(map(ex._shared.session().doors.is_own, ports))


def descriptors():
    return len(os.listdir("/proc/self/fd"))


# Each child is killed while its connection waits in mantlet, so no limit on processes applies.
ABANDON = """
import time
server = s.socket(s.AF_UNIX); server.bind("own"); server.listen(0)
s.socket(s.AF_UNIX).connect("own")
for count in range(100):
    try: own = s.socket(s.AF_UNIX)
    except OSError as error: print(error.errno); break
    if not (child := os.fork()):
        own.connect("own")
    while open(f"/proc/{child}/stat").read().split()[2] == "R": time.sleep(0.001)
    s.socketpair(); os.chmod(".", 0o755)  # Calls are answered in turn, so the child's has begun.
    os.kill(child, 9); os.wait(); own.close()
"""


def test_waiting_connections_cannot_use_up_mantlets_descriptors(start, monkeypatch):
    monkeypatch.setattr("mantlet.sandbox.supervise.socket_broker._MOST_KEPT", 40)
    assert succeeds(hostile(start(), script(ABANDON))) == f"{errno.ENOBUFS}\n"


def test_a_connection_that_fails_after_the_sandbox_is_let_go(start):
    start().close()
    before, ex = descriptors(), start()
    wait = "server, first = full_server(); s.create_connection(server.getsockname())"
    succeeds(hostile(ex, f"{script(wait)} &"))
    assert eventually(lambda: is_waiting(ex))
    session = ex._shared.session()  # so that no garbage collection does the work
    ex.close()
    assert eventually(lambda: descriptors() <= before, 70), session


@pytest.mark.parametrize("diag", [socket_tables._NETLINK_SOCK_DIAG, 31], ids=["netlink", "/proc"])
def test_a_ports_listeners_are_found_and_no_other_socket(monkeypatch, diag):
    monkeypatch.setattr(socket_tables, "_NETLINK_SOCK_DIAG", diag)
    require_ipv6()
    with ExitStack() as stack:
        first = stack.enter_context(socket.create_server(("127.0.0.1", 0), reuse_port=True))
        _, port = address = first.getsockname()
        # More than one reply holds.
        servers = [socket.create_server(address, reuse_port=True) for _ in range(400)]
        servers.append(socket.create_server(("::1", port), family=socket.AF_INET6))
        for other in *servers, socket.create_server(("127.0.0.1", 0)):
            stack.enter_context(other)
        stack.enter_context(socket.create_connection(address))
        wanted = {os.fstat(server.fileno()).st_ino for server in (first, *servers)}
        assert socket_tables.tcp_listeners(port) == wanted
    assert socket_tables.tcp_listeners(port).isdisjoint(wanted)


def test_a_refused_kind_of_socket_is_explained(ex, workspace):
    udp = script("s.socket(type=s.SOCK_DGRAM)")
    assert "stream sockets" in " ".join(hostile(ex, udp).notes)
    assert unconfined(workspace, udp).returncode == 0
