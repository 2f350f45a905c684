"""Tells which names changed in which folders."""

import os
import struct
from collections.abc import Iterator

from mantlet.sandbox.inside.linux import call

_ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x4, 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _IGNORED = 0x4000, 0x8000
_ONLY_FOLDERS, _NO_FOLLOW, _IS_FOLDER = 0x1000000, 0x2000000, 0x40000000
_WATCHED = _ATTRIB | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE | _ONLY_FOLDERS | _NO_FOLLOW
_EVENT = struct.Struct("iIII")


class Inotify:
    def __init__(self) -> None:
        self.fd = call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        self._folders: dict[int, str] = {}

    def watch(self, folder: str) -> None:
        self._folders[call("inotify_add_watch", self.fd, folder, _WATCHED)] = folder

    def changes(self) -> Iterator[tuple[str, str, bool]]:
        """Each (folder, name, whether that names a folder). OverflowError if some were lost."""
        while True:
            try:
                data = os.read(self.fd, 1 << 16)
            except BlockingIOError:
                return
            at = 0
            while at < len(data):
                watch, mask, _, size = _EVENT.unpack_from(data, at)
                at += _EVENT.size + size
                if mask & _OVERFLOW:
                    raise OverflowError
                is_folder = bool(mask & _IS_FOLDER)
                if mask & _IGNORED:
                    self._folders.pop(watch, None)
                elif watch in self._folders and (is_folder or not mask & _ATTRIB):
                    name = os.fsdecode(data[at - size : at].rstrip(b"\0"))
                    yield self._folders[watch], name, is_folder

    def close(self) -> None:
        os.close(self.fd)
