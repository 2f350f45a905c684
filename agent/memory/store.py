"""The SQLite file: texts, their word index, and their vectors for each embedding model."""

import fcntl
import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from mantlet.rules.errors import MantletError

VERSION = 1
LONGEST_TEXT = 20_000
MOST_WORDS = 64  # of a query
Kind = Literal["note", "summary", "scratchpad"]

# Rows never change and ids are never used twice, so a model's vectors lack only the newest rows.
SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS memories (
    id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT, conversation TEXT, created REAL, text TEXT
);
CREATE INDEX IF NOT EXISTS by_conversation ON memories (conversation, kind);
CREATE INDEX IF NOT EXISTS by_text ON memories (text, kind);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (text, tokenize = 'porter unicode61');
CREATE TABLE IF NOT EXISTS vectors (
    id INTEGER REFERENCES memories ON DELETE CASCADE, model TEXT, vector BLOB, UNIQUE (id, model)
);
CREATE INDEX IF NOT EXISTS by_model ON vectors (model, id);
PRAGMA user_version = {VERSION};
COMMIT;
"""
# Rank fusion sees only ranks, so a match on one of these would count like a real one.
FILLER = """a about an and are as at be by can did do does for from had has have how i if in is it
its me my of on or our s should so t that the their there they this to us was we were what when
where which who why will with would you your"""
UNSPACED = "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]"  # scripts with no blanks between words


class MemoryFault(MantletError):
    """The memory cannot be read or written."""


class Entry(NamedTuple):
    id: int
    kind: Kind
    conversation: str
    created: float
    text: str

    def __str__(self) -> str:
        day = time.strftime("%Y-%m-%d", time.localtime(self.created))
        return f"[{self.id}] {self.kind}, {day}: {self.text}"


class Store:
    def __init__(self, path: str) -> None:
        self.path = path
        self._lock = threading.RLock()
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            # SQLite waits for other locks, but not for one that keeps it from switching to WAL.
            fcntl.flock(folder, fcntl.LOCK_EX)
            self._open(path)
        finally:
            os.close(folder)

    def _open(self, path: str) -> None:
        if not os.path.exists(path):  # Closing it otherwise would drop this process's locks on it.
            os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        self._db = sqlite3.connect(path, timeout=30, check_same_thread=False)
        with self._using() as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise MemoryFault(
                    f"{path} has format {version}, and this mantlet reads {VERSION}. "
                    "Upgrade mantlet."
                )
            if version < VERSION:
                db.executescript(SCHEMA)
            db.executescript("PRAGMA foreign_keys = ON; PRAGMA mmap_size = 1000000000")

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._db:
                yield self._db
        except sqlite3.Error as error:
            raise MemoryFault(f"Cannot use the memory in {self.path}: {error}.") from error

    def _rows(self, sql: str, *values: object) -> list[Any]:
        with self._using() as db:
            return db.execute(sql, values).fetchall()

    def _entries(self, clause: str, *values: object) -> list[Entry]:
        return [Entry(*row) for row in self._rows(f"SELECT * FROM memories {clause}", *values)]

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def add(self, texts: Iterable[str], kind: Kind = "note", conversation: str = "") -> list[int]:
        """Store all of `texts` or none. A summary replaces its conversation's earlier one."""
        with self._using() as db:
            db.execute("BEGIN IMMEDIATE")
            if kind == "summary":
                _delete(db, "conversation = ? AND kind = 'summary'", conversation)
            return [_insert(db, text, kind, conversation) for text in texts]

    def forget(self, ids: Sequence[int]) -> None:
        with self._using() as db:
            for one in ids:
                if not _delete(db, "id = ?", one):
                    raise MemoryFault(f"There is no memory {one}. Nothing was forgotten.")

    def get(self, ids: Sequence[int]) -> list[Entry]:
        """In the order of `ids`, without those that are gone."""
        found = {e.id: e for e in self._entries(f"WHERE id IN ({','.join('?' * len(ids))})", *ids)}
        return [found[one] for one in ids if one in found]

    def latest(self, limit: int = -1) -> list[Entry]:
        return self._entries("ORDER BY id DESC LIMIT ?", limit)

    def scratchpad(self, conversation: str) -> list[Entry]:
        clause = "WHERE conversation = ? AND kind = 'scratchpad' ORDER BY id"
        return self._entries(clause, conversation)

    def by_words(self, query: str, limit: int) -> list[int]:
        """Ids by BM25, the best first. No character of `query` is syntax."""
        words = [*dict.fromkeys(re.findall(r"[^\s!-/:-@\[-`{-~\0]+", _spaced(query).lower()))]
        filler = FILLER.split()
        words = [word for word in words if word not in filler] or words
        if not words:
            return []
        match = " OR ".join(f'"{word}"' for word in words[:MOST_WORDS])
        sql = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words), rowid DESC LIMIT ?"
        return [one for (one,) in self._rows(sql, match, limit)]

    def vectors(self, model: str, after: int, limit: int) -> list[tuple[int, bytes]]:
        sql = "SELECT id, vector FROM vectors WHERE model = ? AND id > ? ORDER BY id LIMIT ?"
        return self._rows(sql, model, after, limit)

    def lacking(self, model: str, limit: int) -> list[Entry]:
        """The oldest entries that have no vector from `model`."""
        done = "SELECT ifnull(max(id), 0) FROM vectors WHERE model = ?"
        clause = f"WHERE id > ({done}) AND kind != 'scratchpad' ORDER BY id LIMIT ?"
        return self._entries(clause, model, limit)

    def add_vectors(self, model: str, vectors: Iterable[tuple[int, bytes]]) -> None:
        with self._using() as db:
            db.executemany(
                "INSERT OR IGNORE INTO vectors SELECT id, ?, ? FROM memories WHERE id = ?",
                ((model, vector, one) for one, vector in vectors),
            )


def _insert(db: sqlite3.Connection, text: str, kind: Kind, conversation: str) -> int:
    text = _storable(text).strip()
    if not 0 < len(text) <= LONGEST_TEXT:
        raise MemoryFault(f"A memory holds 1 to {LONGEST_TEXT} characters, not {len(text)}.")
    row = db.execute("SELECT id FROM memories WHERE text = ? AND kind = 'note'", [text]).fetchone()
    if row and kind == "note":
        return int(row[0])
    values = kind, conversation, time.time(), text
    one = db.execute("INSERT INTO memories VALUES (NULL, ?, ?, ?, ?)", values).lastrowid
    assert one is not None
    if kind != "scratchpad":
        db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (one, _spaced(text)))
    return one


def _delete(db: sqlite3.Connection, where: str, value: object) -> int:
    db.execute(f"DELETE FROM words WHERE rowid IN (SELECT id FROM memories WHERE {where})", [value])
    return db.execute(f"DELETE FROM memories WHERE {where}", [value]).rowcount


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _spaced(text: str) -> str:
    return re.sub(UNSPACED, r" \g<0> ", _storable(text))
