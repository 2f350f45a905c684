"""The listening sockets that cross the sandbox's edge: the proxy, and ports lent and published."""

from __future__ import annotations

import _socket
import os
from contextlib import suppress
from functools import partial

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.rule import Verdict
from mantlet.sandbox.supervise.loop import Loop, Task

if TYPE_CHECKING:
    import socket
    from collections.abc import Callable

    from mantlet.sandbox.calls.workers import Workers
    from mantlet.sandbox.start.helper import Helper

MOST_CONNECTIONS = 512


class Doors:
    def __init__(self, helper: Helper, loop: Loop, workers: Workers) -> None:
        self.ports: set[int] = set()  # those that commands may connect to
        # Whether a server on this port of the sandbox's loopback can only be the sandbox's own.
        self.is_own: Callable[[int], bool] = lambda port: False
        self._helper, self._loop, self._workers = helper, loop, workers
        self._open: dict[Task, socket.socket] = {}

    def listen(self, serve: Callable[[socket.socket], object], port: int = 0) -> int:
        """Serve a port of the sandbox's loopback, one thread a connection. Returns the port."""
        _, (fd,) = self._helper.ask("socket", (_socket.AF_INET, port))
        self.ports.add(port := self._accept_on(_socket.socket(fileno=fd), serve))
        return port

    def open_proxy(self, allowed: list[str], given: dict[str, str]) -> dict[str, str]:
        """Returns the variables that lead programs to it. `given` are the sandbox's others."""
        address = f"http://127.0.0.1:{(port := self.listen(self._proxy))}"
        local = "localhost,.localhost,127.0.0.1,127.0.0.0/8,::1,0.0.0.0"
        if any(map(_is_loopback, allowed)):
            local = ""  # The host's loopback lies behind the proxy, which knows both.
        variables = {"http_proxy": address, "https_proxy": address, "no_proxy": local}
        variables |= {name.upper(): value for name, value in variables.items()}
        # Java reads none of those. JAVA_TOOL_OPTIONS would have each JVM print a line.
        java = [f"-D{s}.proxyHost=127.0.0.1 -D{s}.proxyPort={port}" for s in ("http", "https")]
        java += ["-Daether.connector.http.useSystemProperties=true"]  # for Maven 3.9
        for name in ("MAVEN_OPTS", "GRADLE_OPTS"):
            variables[name] = " ".join([given.get(name, ""), *java]).lstrip()
        return variables | {"NODE_USE_ENV_PROXY": "1"}

    def open_ports(self, lent: list[int], published: list[int], own_loopback: bool) -> None:
        self.ports.update(lent)
        if own_loopback:
            self.is_own = lambda port: True
            for port in lent:
                self.listen(partial(self._reach_host, port=port), port)
            for port in published:
                self._publish(port)

    def _reach_host(self, client: socket.socket, port: int) -> None:
        from mantlet.sandbox.network.relay import forward

        forward(client, port, self._workers.note_all)

    def _publish(self, port: int) -> None:
        listener = _socket.socket()
        try:
            listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
            listener.bind(("127.0.0.1", port))
            listener.listen(128)
        except OSError as error:
            listener.close()
            self._workers.note_all(f"Port {port} is not published: {error.strerror}.")
        else:
            self._accept_on(listener, lambda client: self._reach_inside(client, port))

    def close(self) -> None:
        """Call this once the loop has stopped."""
        for client in self._open.values():
            with suppress(OSError):
                client.shutdown(_socket.SHUT_RDWR)
        for task in self._open:
            task.join(0.2)  # One that is still resolving a name ends by itself.

    def _accept_on(self, listener: _socket.socket, serve: Callable[[socket.socket], object]) -> int:
        def accept(_: int) -> bool:
            import socket

            with socket.socket(fileno=os.dup(fd)) as door:
                door.setblocking(False)
                client, _address = door.accept()
            client.settimeout(None)
            self._open = {task: sock for task, sock in self._open.items() if not task.done}
            if len(self._open) < MOST_CONNECTIONS:
                self._open[Task(lambda: serve(client))] = client
            else:
                client.close()
                self._workers.note_all(f"More than {MOST_CONNECTIONS} connections out at once.")
            return True

        port: int = listener.getsockname()[1]
        self._loop.add(fd := listener.detach(), accept)
        return port

    def _proxy(self, client: socket.socket) -> None:
        from mantlet.sandbox.network import proxy

        call = None
        with suppress(OSError):
            call = self._workers.call_on_port(client.getpeername()[1])
        if call is None:
            client.close()
            return
        listed = call.gate.policy.settings["network"]["allow"]
        denied = call.gate.policy.hosts(Verdict.DENY, "Network", "WebFetch")
        proxy.serve(client, call.refusal_to_reach, call.note, listed, denied, self._own_server)

    def _reach_inside(self, client: socket.socket, port: int) -> None:
        from mantlet.sandbox.network.relay import relay

        with client:
            if server := self._own_server(port):
                relay(client, server)

    def _own_server(self, port: int) -> socket.socket | None:
        import socket

        if not (port in self.ports or self.is_own(port)):
            return None
        for family, address in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
            with suppress(OSError):
                _, (fd,) = self._helper.ask("socket", (int(family), None))
                with socket.socket(fileno=fd) as server:
                    server.connect((address, port))
                    return server.dup()
        return None


def _is_loopback(pattern: str) -> bool:
    from mantlet.rules.hosts import HostPattern

    host = HostPattern.parse(pattern).host
    return host in ("localhost", "::1") or host.startswith("127.")
