"""A cache on disk, by content, for results whose making needs slow imports."""

from __future__ import annotations

import marshal
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache

from mantlet.policy.places import cache_home, digest, write_atomic
from mantlet.rules.errors import ConfigError
from mantlet.rules.lite import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import TypeVar

    T = TypeVar("T")

_ENTRIES_KEPT = 200


def cached(name: str, key: bytes, build: Callable[[], T]) -> T:
    """What `build` returns, which must follow from `key` alone and hold only marshal's types.

    An entry also lapses when Python or any file of `rules` or `policy` changes.
    """
    folder = os.path.join(cache_home(), name)
    path = os.path.join(folder, digest(_code_stamp() + key))
    try:
        with open(path, "rb") as file:
            check, data = file.readline(), file.read()
        if check == _checksum(data):
            value: T = marshal.loads(data)
            return value
    except OSError:
        pass
    value = build()
    data = marshal.dumps(value)  # type: ignore[arg-type]
    try:
        write_atomic(path, _checksum(data) + data)
        entries = sorted(os.scandir(folder), key=lambda entry: entry.stat().st_mtime)
        for entry in entries[:-_ENTRIES_KEPT]:
            os.unlink(entry.path)
    except (OSError, ConfigError):
        pass  # A cache that cannot be written costs only time.
    return value


def _checksum(data: bytes) -> bytes:
    return digest(data).encode() + b"\n"


@cache
def _code_stamp() -> bytes:
    package = os.path.dirname(os.path.dirname(__file__))
    files = [stamp for layer in ("rules", "policy") for stamp in _stamps(f"{package}/{layer}")]
    return digest(repr((sys.version, sorted(files))).encode()).encode()


def _stamps(folder: str) -> Iterator[tuple[str, int, int]]:
    for entry in os.scandir(folder):
        if entry.name.endswith((".py", ".toml")):
            status = entry.stat()
            yield entry.path, status.st_size, status.st_ctime_ns
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _stamps(entry.path)
