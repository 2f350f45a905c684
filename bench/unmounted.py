"""Warm calls on a machine without user namespaces, where mantlet answers more system calls."""

import pickle
import shlex
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import mantlet
from bench.harness import Row, repository
from bench.warm import back_to_back, bare, beside_bare

CONNECTIONS = """
import socket
server = socket.create_server(("127.0.0.1", 0))
for _ in range(1000):
    with socket.create_connection(server.getsockname()), server.accept()[0]:
        pass
"""


def inside() -> Iterator[Row]:
    workspace = repository(100)
    with mantlet.Executor(workspace, mode="sandboxed") as ex:
        script = "echo x > scratch.txt"
        yield from back_to_back(ex, script, {"bare": partial(bare, workspace, script)})
        script = shlex.join(["/usr/bin/python3", "-c", CONNECTIONS])
        yield beside_bare("1,000 connections on loopback", ex, script, 7)


def rows() -> Iterator[Row]:
    # Here, so that pytest stays out of the process that is timed.
    from tests.sandbox.confined import NO_USER_NAMESPACES

    done = subprocess.check_output([*NO_USER_NAMESPACES, sys.executable, "-m", __name__])
    for row in pickle.loads(done):
        yield row._replace(work=f"Without namespaces: {row.work}")


if __name__ == "__main__":
    pickle.dump(list(inside()), sys.stdout.buffer)
