"""Finds the host's socket files in shown folders. Before version 9, Landlock lets them be used."""

from __future__ import annotations

import _socket
import errno
import os
import stat
import time

from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.protect import nofollow

if TYPE_CHECKING:
    from mantlet.sandbox.start.layout import Layout

_INTERVAL_S = 0.5
_INODE_COLUMN = 6


class HostSockets:
    def __init__(self, layout: Layout, surveyed: list[str]) -> None:
        """`surveyed` adds those that were bound by a relative path, which the kernel lists so."""
        self._layout = layout
        self._pending = list(filter(_is_listening, surveyed))
        self._seen: set[bytes] = set()
        self._next_look = 0.0

    def new(self) -> list[str]:
        """Those that have appeared since the last look."""
        found, self._pending = self._pending, []
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _INTERVAL_S
            with open("/proc/net/unix", "rb") as table:
                # Each is its inode and its path, so that a new socket at an old path counts.
                rows = {line.split(None, _INODE_COLUMN)[-1] for line in table if b" /" in line}
            paths = set()
            for row in rows - self._seen:
                _, _, name = row.rstrip(b"\n").partition(b" ")
                if name.startswith(b"/"):
                    paths.add(os.path.realpath(os.fsdecode(name)))
            self._seen = rows
            found += [path for path in paths if self._layout.shows(path) and _is_listening(path)]
        return found


def _is_listening(path: str) -> bool:
    """Whether a server holds this socket file. It is asked in a way that it never notices."""
    probe = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    try:
        with nofollow.Parent(path) as (folder, name):
            is_socket = stat.S_ISSOCK(os.lstat(name, dir_fd=folder).st_mode)
            link = f"/proc/self/fd/{folder}/{name}"
            return is_socket and probe.connect_ex(link) != errno.ECONNREFUSED
    except OSError as error:
        return error.errno is None  # The name is too long to try.
    finally:
        probe.close()
