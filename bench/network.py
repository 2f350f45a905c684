"""What a command in the sandbox gets through the proxy, beside a direct connection outside it."""

import shlex
import socket
import statistics
import subprocess
import threading
from collections.abc import Iterator

from bench.harness import Row, repository
from mantlet import Executor

# It prints its own seconds, so that starting Python does not count.
CLIENT = """
import os, socket, sys, time
kind, port, size, times = sys.argv[1], *map(int, sys.argv[2:])
proxy = os.environ.get("MANTLET_SANDBOX") and int(os.environ["http_proxy"].rpartition(":")[2])
buffer, start = bytearray(1 << 20), time.perf_counter()
for _ in range(times):
    with socket.create_connection(("127.0.0.1", proxy or port)) as sock:
        if proxy and kind == "CONNECT":
            sock.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\\r\\n\\r\\n" % port)
            sock.recv(100)
        sock.sendall(b"GET http://127.0.0.1:%d/%d HTTP/1.0\\r\\n\\r\\n" % (port, size))
        assert sum(iter(lambda: sock.recv_into(buffer), 0)) > size
print(time.perf_counter() - start)
"""
MEGABYTES = 1000


def _serve(listener: socket.socket) -> None:
    block = bytes(1_000_000)
    while True:
        with listener.accept()[0] as client:
            size = int(client.recv(4096).split()[1].rpartition(b"/")[2])
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
            for _ in range(size // len(block)):
                client.sendall(block)


def rows() -> Iterator[Row]:
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    threading.Thread(target=_serve, args=(listener,), daemon=True).start()
    with Executor(repository(0), mode="sandboxed", allow=f"Network(127.0.0.1:{port})") as executor:

        def seconds(kind: str, size: int, times: int) -> tuple[float, float]:
            words = ["python3", "-c", CLIENT, kind, *map(str, (port, size, times))]
            pairs = [
                (executor.run(shlex.join(words)).stdout, subprocess.check_output(words))
                for _ in range(5)
            ]
            ours, direct = (
                statistics.median(map(float, side)) for side in zip(*pairs, strict=True)
            )
            return ours, direct

        for kind in ("CONNECT", "HTTP"):
            ours, direct = seconds(kind, MEGABYTES * 1_000_000, 1)
            yield Row(
                f"Proxy, {kind}: download", MEGABYTES / ours, "MB/s", "direct", MEGABYTES / direct
            )
            ours, direct = seconds(kind, 0, 200)
            yield Row(
                f"Proxy, {kind}: new connection, judged and logged",
                ours * 5,
                "ms",
                "direct",
                direct * 5,
            )
