"""The real REPL on a pty, seen through a terminal emulator."""

import os
import time

import pexpect
import pyte

from tests.helpers import MANTLET


class Terminal:
    def __init__(self, folder, *arguments, rows=50, columns=100):
        self.screen = pyte.Screen(columns, rows)
        self.stream = pyte.Stream(self.screen)
        self.raw = ""
        self.process = pexpect.spawn(
            MANTLET[0],
            [*MANTLET[1:], *arguments],
            cwd=folder,
            env={**os.environ, "TERM": "xterm-256color", "LANG": "C.UTF-8"},
            dimensions=(rows, columns),
            encoding="utf-8",
        )
        self.process.delaybeforesend = None
        self.screen.write_process_input = self.process.send

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.close(force=True)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def until(self, wanted):
        deadline = time.monotonic() + 40
        while not wanted():
            assert time.monotonic() < deadline, self.text
            try:
                data = self.process.read_nonblocking(65536, 0.05)
            except pexpect.TIMEOUT:
                continue
            except pexpect.EOF:
                raise AssertionError(f"The program ended.\n{self.text}") from None
            self.raw += data
            self.stream.feed(data)

    def see(self, text):
        self.until(lambda: text in self.text)

    def at(self, prompt=">"):
        """Wait until the cursor stands after `prompt`."""
        cursor = self.screen.cursor
        self.until(lambda: self.screen.display[cursor.y].rstrip().endswith(prompt))

    def enter(self, keys, then):
        self.at()
        self.process.send(keys + "\r")
        self.see(then)

    def answer(self, keys, then):
        self.at("MESSAGE:")
        self.process.send(keys + "\r")
        self.see(then)
