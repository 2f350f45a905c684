"""A conversation's file: JSON Lines outside the workspace, written as things happen."""

import fcntl
import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

from mantlet.agent.events import Event, as_json
from mantlet.agent.loop.history import History
from mantlet.agent.models.types import Json, Message, Usage
from mantlet.policy.places import workspace_state
from mantlet.rules.errors import MantletError

VERSION = 1
SUFFIX = ".jsonl"
# Passes on the lines of a file of this many bytes, and may show how far it has come.
Progress = Callable[[Iterable[bytes], int], Iterable[bytes]]


class ConversationError(MantletError):
    """A conversation cannot be found, read or written."""


class Stored(NamedTuple):
    id: str
    path: str
    updated: float

    def title(self) -> str:
        with open(self.path, "rb") as file:
            return str(next(_records(file, self.path), {}).get("title", ""))


def _folder(workspace: str) -> str:
    return os.path.join(workspace_state(workspace), "conversations")


def stored(workspace: str) -> list[Stored]:
    """This workspace's conversations, the latest first."""
    if not os.path.isdir(folder := _folder(workspace)):
        return []
    found = [
        Stored(entry.name.removesuffix(SUFFIX), entry.path, entry.stat().st_mtime)
        for entry in os.scandir(folder)
        if entry.name.endswith(SUFFIX)
    ]
    return sorted(found, key=lambda one: one.updated, reverse=True)


def _mended(file: BinaryIO) -> Iterator[bytes]:
    """Each line. A last one without its end gets one, or is dropped if a crash cut it short."""
    for line in file:
        if not line.endswith(b"\n"):
            try:
                json.loads(line)
            except ValueError:
                file.truncate(file.tell() - len(line))
                return
            file.write(b"\n")
        yield line


def _records(lines: Iterable[bytes], path: str) -> Iterator[Json]:
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            record = json.loads(line)
            newer = record["type"] == "conversation" and record["version"] > VERSION
        except (ValueError, KeyError, TypeError) as error:
            raise ConversationError(
                f"{path}:{number}: not a conversation's record. Mend or delete that line."
            ) from error
        if newer:
            raise ConversationError(
                f"{path} has format {record['version']}, and this mantlet reads {VERSION}. "
                "Upgrade mantlet."
            )
        yield record


class Conversation(History):
    """The main agent's history, and the log of everything else. Its file starts with a prompt."""

    def __init__(self, workspace: str, name: str = "") -> None:
        super().__init__(self.log)
        self.id = name or os.urandom(4).hex()
        self.path = os.path.join(_folder(workspace), self.id + SUFFIX)
        self.usage = Usage()
        self.state: dict[str, Any] = {}  # what a resumed session takes up: todos, skills...
        self._file: BinaryIO | None = None
        self._early: list[Json] | None = []  # records that wait for the first prompt
        self._lock = threading.Lock()

    @classmethod
    def resume(
        cls, workspace: str, prefix: str = "", progress: Progress | None = None
    ) -> "Conversation":
        """Open the conversation whose id starts with `prefix`, or else the latest."""
        found = [one.id for one in stored(workspace) if one.id.startswith(prefix.lower())]
        if not found or (prefix and len(found) > 1):
            amount = "more than one conversation" if found else "no conversation"
            named = f" whose id starts with {prefix!r}" if prefix else " to resume"
            raise ConversationError(f"This workspace has {amount}{named}. See `mantlet sessions`.")
        self = cls(workspace, found[0])
        file = self._file = self._open()
        try:
            size = os.path.getsize(self.path)
            file.seek(0)
            lines = progress(_mended(file), size) if progress else _mended(file)
            for record in _records(lines, self.path):
                self._early = None
                self._replay(record)
        except BaseException:
            file.close()
            raise
        self.settle()
        return self

    def _replay(self, record: Json) -> None:
        kind, agent = record["type"], record.get("agent")
        try:
            if kind == "reply":
                self.usage = self.usage.plus(Usage(**record["usage"]))
            elif kind == "state":
                self.state |= record["state"]
            elif kind == "message" and not agent:
                self.restore(Message.from_json(record))
            elif kind == "summary" and not agent:
                self.fold(record["summary"], record["kept"])
        except (KeyError, TypeError, ValueError) as error:
            raise ConversationError(f"{self.path}: a {kind} record is damaged: {error}") from error

    def log(self, event: Event | Message, agent: str = "") -> None:
        self._write(as_json(event, agent))

    def remember(self, **state: object) -> None:
        self.state |= state
        self._write({"type": "state", "state": state})

    def count(self, usage: Usage) -> None:
        with self._lock:
            self.usage = self.usage.plus(usage)

    def transcript(self) -> Iterator[tuple[str, Message]]:
        """Every message with its subagent's name, also those that a summary has replaced."""
        if self._file:
            with open(self.path, "rb") as file:
                for record in _records(file, self.path):
                    if record["type"] == "message":
                        yield record.get("agent", ""), Message.from_json(record)

    def close(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()

    def _write(self, record: Json) -> None:
        with self._lock:
            records = [record]
            if self._early is not None:
                if record["type"] != "message":
                    self._early.append(record)
                    return
                title = " ".join(record.get("text", "")[:200].split())
                header = {"type": "conversation", "version": VERSION, "id": self.id, "title": title}
                records, self._early = [header, *self._early, record], None
            if self._file is None:
                self._file = self._open()
            elif self._file.closed:  # A call that was left behind has woken up.
                return
            now = {"time": round(time.time(), 3)}
            try:
                self._file.write("".join(json.dumps(now | one) + "\n" for one in records).encode())
                self._file.flush()
            except OSError as error:
                raise ConversationError(f"Cannot write {self.path}: {error.strerror}.") from error

    def _open(self) -> BinaryIO:
        os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise ConversationError(f"Conversation {self.id} is open in another mantlet.") from None
        return open(descriptor, "a+b")
