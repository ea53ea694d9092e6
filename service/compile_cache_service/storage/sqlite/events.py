"""The event log of an embedded server."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from msgspec import msgpack

from compile_cache.store_format.records import EntryId, fold_label
from compile_cache_service.storage.event_log import MAX_PARTS_BYTES, PAGE
from compile_cache_service.storage.records import LoggedEvent
from compile_cache_service.storage.sqlite.database import Database
from compile_cache_service.storage.sqlite.tables import SCHEMA, SqliteTables

_SCHEMA = """
CREATE TABLE IF NOT EXISTS events (
    number INTEGER PRIMARY KEY, job TEXT, key TEXT, received_at REAL, event BLOB
);
CREATE INDEX IF NOT EXISTS by_job ON events (job);
CREATE INDEX IF NOT EXISTS by_key ON events (key);
CREATE TABLE IF NOT EXISTS owners (number INTEGER PRIMARY KEY, namespace TEXT, weight INTEGER);
CREATE INDEX IF NOT EXISTS by_owner ON owners (namespace, number);
CREATE TABLE IF NOT EXISTS weights (namespace TEXT PRIMARY KEY, weight INTEGER) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS event_owned AFTER INSERT ON owners BEGIN
    INSERT INTO weights VALUES (new.namespace, new.weight)
        ON CONFLICT (namespace) DO UPDATE SET weight = weight + excluded.weight;
END;
CREATE TRIGGER IF NOT EXISTS event_removed AFTER DELETE ON events BEGIN
    UPDATE weights SET weight = weight - (SELECT weight FROM owners WHERE number = old.number)
        WHERE namespace = (SELECT namespace FROM owners WHERE number = old.number);
    DELETE FROM owners WHERE number = old.number;
END;
CREATE TABLE IF NOT EXISTS parts (number INTEGER PRIMARY KEY, id TEXT UNIQUE, parts BLOB);
CREATE TABLE IF NOT EXISTS parts_size (single INTEGER PRIMARY KEY, bytes INTEGER);
INSERT OR IGNORE INTO parts_size VALUES (1, 0);
CREATE TRIGGER IF NOT EXISTS parts_added AFTER INSERT ON parts
    BEGIN UPDATE parts_size SET bytes = bytes + length(new.parts); END;
CREATE TRIGGER IF NOT EXISTS parts_removed AFTER DELETE ON parts
    BEGIN UPDATE parts_size SET bytes = bytes - length(old.parts); END;
"""

_decode_event = msgpack.Decoder(LoggedEvent).decode


class SqliteEventLog:
    """Implements `EventLog` in a SQLite file of its own."""

    def __init__(self, path: Path, max_events: int, max_parts_bytes: int = MAX_PARTS_BYTES) -> None:
        self._database = Database(path, _SCHEMA + SCHEMA)
        self.tables = SqliteTables(self._database)
        self._max_events = max_events
        self._max_parts_bytes = max_parts_bytes
        with self._database.transaction() as db:  # an older release's events have no owners
            query = (
                "SELECT number, event FROM events WHERE number NOT IN (SELECT number FROM owners)"
            )
            for number, packed in db.execute(query).fetchall():
                _own(db, number, _decode_event(packed))

    def close(self) -> None:
        self._database.close()

    def append(self, events: Sequence[LoggedEvent]) -> None:
        with self._database.transaction() as db:
            for each in events:
                row = (
                    fold_label(each.source.job),
                    each.event.key,
                    each.received_at,
                    msgpack.encode(each),
                )
                added = db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", row)
                _own(db, added.lastrowid, each)
            weights = Counter(dict(db.execute("SELECT * FROM weights WHERE weight > 0")))
            for _ in range(excess := weights.total() - self._max_events):
                namespace = max(weights, key=weights.__getitem__)
                query = (
                    "SELECT number, weight FROM owners WHERE namespace = ? ORDER BY number LIMIT 1"
                )
                number, weight = db.execute(query, [namespace]).fetchone()
                db.execute("DELETE FROM events WHERE number = ?", [number])
                weights[namespace] -= weight
                if (excess := excess - weight) <= 0:
                    break

    def forget(self, received_before: float) -> int:
        with self._database.transaction() as db:
            return db.execute(
                "DELETE FROM events WHERE received_at < ? "
                "AND number IN (SELECT number FROM events ORDER BY number LIMIT ?)",
                [received_before, PAGE],
            ).rowcount

    def of_job(self, job: str) -> Iterator[LoggedEvent]:
        return self._where("job", fold_label(job))

    def of_key(self, key: str) -> Iterator[LoggedEvent]:
        return self._where("key", key)

    def keys(self, prefix: str, limit: int) -> list[str]:
        with self._database.transaction() as db:
            rows = db.execute(
                "SELECT DISTINCT key FROM events WHERE key >= ? AND key < ? ORDER BY key LIMIT ?",
                [prefix, prefix + "~", limit],
            )
            return [key for (key,) in rows]

    def put_parts(self, parts: Mapping[EntryId, bytes]) -> None:
        with self._database.transaction() as db:
            for entry, content in parts.items():
                # Not REPLACE, which skips the trigger on deletion.
                db.execute("DELETE FROM parts WHERE id = ?", [str(entry)])
                db.execute("INSERT INTO parts (id, parts) VALUES (?, ?)", [str(entry), content])
            while db.execute("SELECT bytes FROM parts_size").fetchone()[0] > self._max_parts_bytes:
                db.execute("DELETE FROM parts WHERE number = (SELECT min(number) FROM parts)")

    def parts(self, entry: EntryId) -> bytes | None:
        with self._database.transaction() as db:
            row = db.execute("SELECT parts FROM parts WHERE id = ?", [str(entry)]).fetchone()
        return row[0] if row else None

    def _where(self, column: Literal["job", "key"], value: str) -> Iterator[LoggedEvent]:
        query = (
            f"SELECT number, event FROM events WHERE {column} = ? AND number > ? "
            "ORDER BY number LIMIT ?"
        )
        last = 0
        while True:
            with self._database.transaction() as db:
                rows = db.execute(query, [value, last, PAGE]).fetchall()
            if not rows:
                return
            yield from (_decode_event(event) for _, event in rows)
            last = rows[-1][0]


def _own(db: sqlite3.Connection, number: int | None, logged: LoggedEvent) -> None:
    db.execute("INSERT INTO owners VALUES (?, ?, ?)", [number, logged.namespace, logged.weight])
