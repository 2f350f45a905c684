"""Writes the audit log: one JSON line for each decision, approval and result."""

from __future__ import annotations

import fcntl
import itertools
import os
import time
from _json import encode_basestring_ascii, make_encoder
from _thread import allocate_lock  # `threading` is too slow to import for a cold start

from mantlet.policy.places import state_home
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.redact import host_secrets, redact

if TYPE_CHECKING:
    from mantlet.policy.decision import Decision
    from mantlet.policy.policy import Policy

VERSION = 1
LONGEST_TEXT = 16_384
LONGEST_LIST = 64
# Bytes for each verdict on the programs and hosts of one command. Without a bound, a command
# could call made-up hosts until all that came before had left the log.
SHARE = 1 << 20
UNLOGGED = 0

# The core of `json`, whose import compiles regular expressions that only a reader needs.
_encoder = make_encoder(None, str, encode_basestring_ascii, None, ":", ",", False, False, True)


def _encode(record: dict[str, object]) -> str:
    return "".join(_encoder(record, 0))


def log_paths() -> tuple[str, str]:
    """The older and the current half of the log."""
    return f"{state_home()}/audit.1.jsonl", f"{state_home()}/audit.jsonl"


def _key_variables(policy: Policy) -> list[str]:
    """The variables that hold the backends' keys, whatever their names look like."""
    return [backend.get("api_key_env") or "" for backend in policy.settings["backends"].values()]


class AuditLog:
    """One session's writer. Any number of threads and processes may share the file."""

    def __init__(self, policy: Policy, origin: str = "executor") -> None:
        settings = policy.settings["audit"]
        self._enabled = settings["enabled"]
        self._half = settings["max_bytes"] // 2
        self._share = min(SHARE, self._half // 4)
        self._older, self._path = log_paths()
        self._secrets = host_secrets(_key_variables(policy))
        self._session = os.urandom(6).hex()
        self._context = {"workspace": policy.workspace, "mode": policy.mode, "origin": origin}
        self._calls = itertools.count(1)
        self._spent: dict[tuple[object, str], int] = {}
        self._lock = allocate_lock()
        self._file = -1
        self._inode = -1
        self._closed = False

    def decision(self, decision: Decision, *, cwd: str | None = None, **fields: object) -> int:
        """Record a verdict before anything acts on it, and return the call's number.

        `fields` add to the record, or replace its `mode` or `origin`. What comes back as UNLOGGED
        must not go on.
        """
        share = fields.get("parent"), decision.verdict
        if (spent := self._spent.get(share, 0)) > self._share:
            return UNLOGGED
        call = next(self._calls)
        if fields.get("origin") == "exec":
            import shlex

            # Only with quotes can a reader, or `redact`, tell where each argument ends.
            decision = decision._replace(subject=shlex.join(decision.commands[0].argv))
        subject = redact(decision.subject, self._secrets)
        record: dict[str, object] = {
            "tool": self._clean(decision.tool),
            "subject": subject[:LONGEST_TEXT],
            "verdict": decision.verdict,
            "rule": self._clean(decision.rule),
            "source": decision.source,
            **self._context,
            **fields,
        }
        if len(subject) > LONGEST_TEXT:
            record["cut"] = True
        if cwd is not None:
            record["cwd"] = redact(cwd, self._secrets)[:LONGEST_TEXT]
        if record["subject"] == decision.subject:
            # A reason quotes part of the subject, and part of a secret would not be recognised.
            if decision.verdict != "allow":
                record["reason"] = self._clean(decision.reason)
        elif decision.commands:
            # Padding a script, or dressing a command up as a secret, must not hide what it ran.
            programs = dict.fromkeys(command.program for command in decision.commands)
            record["programs"] = self._clean(list(programs))
        if "parent" in fields and self._enabled:
            self._spent[share] = spent = spent + len(_encode(record))
            if spent > self._share:
                record["last"] = True
        self._write("decision", call, record)
        return call

    def approval(self, call: int, approved: bool) -> None:
        self._write("approval", call, {"approved": approved})

    def result(self, call: int, **fields: object) -> None:
        """Record how a call ended. Never pass output or the content of a file."""
        self._write("result", call, {name: self._clean(value) for name, value in fields.items()})

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._release()

    def _clean(self, value: object) -> object:
        if isinstance(value, str):
            return redact(value, self._secrets)[: LONGEST_TEXT // 16]
        if isinstance(value, list):
            return [self._clean(item) for item in value[:LONGEST_LIST]]
        return value

    def _write(self, event: str, call: int, fields: dict[str, object]) -> None:
        if not self._enabled or call == UNLOGGED:
            return
        seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
        now = time.strftime(f"%Y-%m-%dT%H:%M:%S.{milliseconds:03}Z", time.gmtime(seconds))
        head = {"v": VERSION, "time": now, "event": event, "session": self._session, "call": call}
        line = (_encode(head | fields) + "\n").encode()
        with self._lock:
            try:
                self._make_room(len(line))
                # One write in append mode: the kernel keeps the lines of several writers apart.
                if os.write(self._file, line) < len(line):
                    raise OSError(0, "the disk is full")
            except OSError as error:
                self._release()
                raise SandboxError(
                    f"Cannot write the audit log {self._path}: {error.strerror}. Point "
                    "XDG_STATE_HOME at a writable folder, or set enabled = false under [audit]."
                ) from error
            if self._closed:  # a thread that outlived the session still gets its record
                self._release()

    def _make_room(self, length: int) -> None:
        """Leave the current file open, with space for `length` more bytes."""
        while True:
            status = self._current()
            if status is None:
                self._open()
            elif not status.st_size or status.st_size + length <= self._half or not self._rotate():
                return

    def _rotate(self) -> bool:
        """Of the writers that find the file full, only the first may rename it."""
        try:
            # Nobody waits for it, as it may have been stopped with Ctrl-Z.
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        try:
            if self._current():
                os.replace(self._path, self._older)
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)
        return True

    def _current(self) -> os.stat_result | None:
        """The open file's status, unless someone has renamed or removed it."""
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return None
        return status if status.st_ino == self._inode else None

    def _open(self) -> None:
        self._release()
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        self._file = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        status = os.fstat(self._file)
        self._inode, size = status.st_ino, status.st_size
        if size and os.pread(self._file, 1, size - 1) != b"\n":
            # An append that is under way shows as half a line too. It holds the kernel's lock on
            # the file, for which setting the times waits, and no signal stops it half-way.
            os.utime(self._file)
            if os.fstat(self._file).st_size == size:
                os.write(self._file, b"\n")  # a writer was killed in the middle of a line

    def _release(self) -> None:
        if self._file >= 0:
            os.close(self._file)
        self._file = self._inode = -1
