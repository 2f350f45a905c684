"""Reads an audit log back."""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from mantlet.cli.progress import progress
from mantlet.policy.text import shorten
from mantlet.rules.errors import MantletError
from mantlet.sandbox.audit import VERSION, log_paths

Record = dict[str, Any]

_FIELDS = {"time": str, "event": str, "session": str, "call": int}
_DECISION_FIELDS = _FIELDS | dict.fromkeys(
    ("tool", "subject", "verdict", "source", "workspace", "mode", "origin"), str
)
_EVENTS = {"decision": _DECISION_FIELDS, "approval": _FIELDS, "result": _FIELDS}


def records(log: str | None) -> Iterator[Record]:
    """Each record of the file `log`, or of this user's whole log, oldest first."""
    for path in filter(os.path.exists, log_paths()) if log is None else [log]:
        try:
            yield from _read(path)
        except OSError as error:
            raise MantletError(f"Cannot read the log {path}: {error.strerror}.") from error


def _read(path: str) -> Iterator[Record]:
    found = damaged = first_damaged = 0
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = progress(file, f"Reading {shorten(path, 200)}", os.path.getsize(path), len)
        for number, line in enumerate(lines, 1):
            if (record := _parse(line, path, number)) is not None:
                found += 1
                yield record
            elif line.strip():
                damaged += 1
                first_damaged = first_damaged or number
    if damaged and not found:
        raise MantletError(f"{path} is not an audit log: it holds no record as a UTF-8 JSON line.")
    if damaged:
        print(
            f"mantlet: skipped {damaged} damaged line(s) of {shorten(path, 200)}, "
            f"the first at line {first_damaged}.",
            file=sys.stderr,
        )


def _parse(line: str, path: str, number: int) -> Record | None:
    try:
        # A writer that was killed leaves part of a line, and a running one appends to it. Quotes
        # inside strings are escaped, so these characters only ever open a record.
        record = json.loads(line[max(line.rfind('{"v":'), 0) :])
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("v"), int):
        return None
    if record["v"] > VERSION:
        raise MantletError(
            f"{path}:{number}: this record has version {record['v']}, and this mantlet reads up "
            f"to version {VERSION}. Upgrade mantlet."
        )
    fields = _EVENTS.get(str(record.get("event")))
    if not fields or not all(map(isinstance, map(record.get, fields), fields.values())):
        return None
    try:
        named = os.fsencode(f"{record.get('workspace')}{record.get('cwd')}")
    except UnicodeError:
        return None
    return record if record["time"].endswith("Z") and b"\0" not in named else None
