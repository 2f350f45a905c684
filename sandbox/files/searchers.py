"""The processes that help with one sandbox's large searches, and wait a while for the next.

Each is a fresh interpreter: a fork of a program with threads could inherit a held lock. Starting
one takes as long as searching thousands of files.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Lock

from mantlet.sandbox.inside.wire import Wire
from mantlet.sandbox.start.helper import fresh_python
from mantlet.sandbox.start.own_code import safe_path


class _Searcher:
    def __init__(self, libraries: list[str]) -> None:
        self.libraries = libraries
        command, variables = fresh_python("mantlet.sandbox.files.spread", *libraries)
        self.wire, theirs = Wire.pair()
        quiet = subprocess.DEVNULL
        try:
            self._process = subprocess.Popen(
                command, stdin=theirs, stdout=quiet, stderr=quiet, cwd="/", env=variables
            )
        except BaseException:
            self.wire.close()
            raise
        finally:
            os.close(theirs)

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self.wire.close()


class Searchers:
    def __init__(self) -> None:
        self._idle: list[_Searcher] = []
        self._closed = False
        self._lock = Lock()

    @contextmanager
    def lent(self, count: int) -> Iterator[list[Wire]]:
        """The wires to `count` of them, or to fewer where no more can start."""
        taken: list[_Searcher] = []
        with ExitStack() as unless_kept:  # After an error they may still be at work.
            with suppress(OSError):
                while len(taken) < count:
                    taken.append(searcher := self._take())
                    unless_kept.callback(searcher.end)
            yield [searcher.wire for searcher in taken]
            with self._lock:
                if not (self._closed or self._idle):
                    self._idle = taken
                    unless_kept.pop_all()

    def _take(self) -> _Searcher:
        libraries = safe_path()
        with self._lock:
            while self._idle:
                searcher = self._idle.pop()
                # A later sandbox may be able to write to a folder from which it imports.
                if searcher.libraries == libraries and not searcher.wire.has_news():
                    return searcher
                searcher.end()
        return _Searcher(libraries)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().end()
