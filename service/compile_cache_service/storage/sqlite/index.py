"""The index of an embedded server."""

import json
import sqlite3
import time
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from msgspec import msgpack

from compile_cache.store_format.records import BlobId, EntryId, PurgeRule
from compile_cache_service.batching import batched
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.index import LEASE_LOST, Change, Lease, Looked, UsageKey, Use
from compile_cache_service.storage.records import (
    SEARCHABLE,
    Columns,
    Facet,
    Purging,
    Record,
    ids_at,
)
from compile_cache_service.storage.sqlite.database import Database

# Leases are temporary: one process owns the folder, so none outlives it.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS complete (yes INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS entries (id TEXT PRIMARY KEY, record BLOB);
CREATE TABLE IF NOT EXISTS functions (
    id TEXT, namespace TEXT, kind TEXT, function TEXT, stored_at REAL, PRIMARY KEY (id, function)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_function ON functions (namespace, kind, function, stored_at);
CREATE TABLE IF NOT EXISTS referrers (blob TEXT, id TEXT, PRIMARY KEY (blob, id)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS loose (blob TEXT PRIMARY KEY, due REAL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_due ON loose (due);
CREATE TABLE IF NOT EXISTS purges (selector BLOB PRIMARY KEY, at REAL, rule BLOB);
CREATE INDEX IF NOT EXISTS by_time ON purges (at);
CREATE TABLE IF NOT EXISTS purging (name TEXT PRIMARY KEY, purge BLOB);
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, text TEXT);
CREATE TABLE IF NOT EXISTS listings (
    field TEXT, value TEXT, position TEXT, PRIMARY KEY (field, value, position)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS searchable (
    field TEXT, value TEXT, PRIMARY KEY (field, value)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS uses (
    id TEXT PRIMARY KEY, namespace TEXT, at REAL, hits INTEGER
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_use ON uses (namespace, at);
CREATE TABLE IF NOT EXISTS columns (
    id TEXT PRIMARY KEY, stored REAL, name TEXT, variants INTEGER, size INTEGER, compile REAL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS tallies (
    namespace TEXT, kind TEXT, name TEXT, value REAL, PRIMARY KEY (namespace, kind, name)
) WITHOUT ROWID;
PRAGMA temp_store = MEMORY;
CREATE TEMP TABLE leases (name TEXT PRIMARY KEY, token TEXT, expires REAL) WITHOUT ROWID;
"""

# A lookup's records come in one row, as each row costs the server's threads a switch. One that is
# too large for that is null.
_SMALL_RECORDS = """
SELECT json_group_object(id, CASE WHEN length(record) <= 4096 THEN hex(record) END)
FROM entries WHERE id IN (SELECT value FROM json_each(?))
"""
_OF_FACET = "FROM listings WHERE field = ? AND value = ?"
_REBUILT_TABLES = (
    "entries functions referrers loose purges listings searchable uses columns tallies purging "
    "notes"
).split()
_COLUMNS = {"hits": "hits", "used": "at"} | {name: name for name in Columns._fields}
# Rows in one transaction, so that none holds up lookups for long.
_CHUNK = 5000

_decode_record = msgpack.Decoder(Record).decode


class SqliteIndex:
    """Implements `Index` in a SQLite file. Its leases are kept in memory."""

    def __init__(self, path: Path | None, *, is_visit: bool = False) -> None:
        """A visit's index is new each time, so it takes an entry to be last used when stored."""
        self._database = Database(path, _SCHEMA, is_durable=not is_visit)
        self._is_visit = is_visit

    def close(self) -> None:
        self._database.close()

    def is_complete(self) -> bool:
        with self._database.transaction() as db:
            return db.execute("SELECT 1 FROM complete").fetchone() is not None

    def mark_complete(self, lease: Lease) -> None:
        with self._database.transaction() as db:
            _require_held(db, lease)
            db.execute("INSERT OR IGNORE INTO complete VALUES (1)")

    def mark_incomplete(self) -> None:
        with self._database.transaction() as db:
            db.execute("DELETE FROM complete")

    def verify(self) -> None:
        """Only drops expired leases, because SQLite forgets no write while its server runs."""
        with self._database.transaction() as db:
            db.execute("DELETE FROM leases WHERE expires <= ?", [time.monotonic()])

    def clear(self, lease: Lease) -> None:
        with self._database.transaction() as db:
            _require_held(db, lease)
            for table in _REBUILT_TABLES:
                db.execute(f"DELETE FROM {table}")

    def get_if_complete(self, ids: Sequence[EntryId]) -> list[Record] | None:
        return self.get(ids) if self.is_complete() else None

    def look_up(self, ids: Sequence[EntryId], max_bytes: int) -> Looked | None:
        records, size, names = [], 0, list(map(str, ids))
        with self._database.transaction() as db:
            state = db.execute("SELECT purge FROM complete LEFT JOIN purging").fetchall()
            if not state:
                return None
            [text] = db.execute(_SMALL_RECORDS, [json.dumps(names)]).fetchone()
            small = json.loads(text)
            for entry, name in zip(ids, names, strict=True):
                if (digits := small.get(name, "")) is not None:
                    packed = bytes.fromhex(digits)
                else:
                    query = "SELECT record FROM entries WHERE id = ?"
                    [packed] = db.execute(query, [name]).fetchone()
                records.append(_decode_record(packed) if packed else Record(entry))
                if (size := size + len(packed)) > max_bytes:
                    break
        rules = [msgpack.decode(purge, type=Purging).rule for (purge,) in state if purge]
        return Looked(records, size, rules)

    def may_be_revoked(self, ids: Sequence[EntryId]) -> list[bool]:
        return [True] * len(ids)

    def note(self, name: str, text: str, lease: Lease) -> None:
        with self._database.transaction() as db:
            _require_held(db, lease)
            db.execute("REPLACE INTO notes VALUES (?, ?)", [name, text])

    def noted(self, name: str) -> str:
        with self._database.transaction() as db:
            row = db.execute("SELECT text FROM notes WHERE name = ?", [name]).fetchone()
        return row[0] if row else ""

    def get(self, ids: Sequence[EntryId]) -> list[Record]:
        query = "SELECT record FROM entries WHERE id = ?"
        with self._database.transaction() as db:
            rows = [db.execute(query, [str(entry)]).fetchone() for entry in ids]
        return [
            _decode_record(row[0]) if row else Record(entry)
            for entry, row in zip(ids, rows, strict=True)
        ]

    def put(self, changes: Sequence[Change], lease: Lease) -> None:
        with self._database.transaction() as db:
            _require_held(db, lease)
            for change in changes:
                _apply(db, change, None if self._is_visit else time.time())
        self._database.sync()

    def ids(self, key_prefix: str, after: EntryId | None, limit: int) -> list[EntryId]:
        with self._database.transaction() as db:
            rows = db.execute(
                "SELECT id FROM entries WHERE id > ? AND id < ? ORDER BY id LIMIT ?",
                [str(after or key_prefix), key_prefix + "~", limit],
            )
            return [EntryId.parse(text) for (text,) in rows]

    def of_function(self, like: EntryId, function: str, before: float, limit: int) -> list[EntryId]:
        with self._database.transaction() as db:
            rows = db.execute(
                "SELECT id FROM functions WHERE namespace = ? AND kind = ? AND function = ? "
                "AND stored_at <= ? ORDER BY stored_at DESC LIMIT ?",
                [like.namespace, like.kind, function, before, limit],
            )
            return [EntryId.parse(text) for (text,) in rows]

    def positions(self, facets: Sequence[Facet], after: str, limit: int) -> list[list[str]]:
        query = f"SELECT position {_OF_FACET} AND position > ? ORDER BY position LIMIT ?"
        with self._database.transaction() as db:
            return [[text for (text,) in db.execute(query, [*f, after, limit])] for f in facets]

    def count(self, facets: Sequence[Facet], limit: int) -> int:
        query = f"SELECT count(*) FROM (SELECT 1 {_OF_FACET} LIMIT ?)"
        total = 0
        with self._database.transaction() as db:
            for facet in facets:
                total += db.execute(query, [*facet, limit - total]).fetchone()[0]
        return total

    def members(self, facets: Sequence[Facet], limit: int) -> set[str] | None:
        found: set[str] = set()
        for field, alike in groupby(facets, attrgetter("field")):
            for values in batched((facet.value for facet in alike), _CHUNK // 10):
                query = (
                    "SELECT group_concat(position, ' ') FROM (SELECT position FROM listings "
                    f"WHERE field = ? AND value IN ({', '.join('?' * len(values))}) LIMIT ?)"
                )
                with self._database.transaction() as db:
                    [text] = db.execute(query, [field, *values, limit + 1]).fetchone()
                found.update(ids_at(positions := (text or "").split()))
                if max(len(found), len(positions)) > limit:
                    return None
        return found

    def facets_containing(self, field: str, text: str, limit: int) -> list[Facet] | None:
        with self._database.transaction() as db:
            rows = db.execute(
                "SELECT field, value FROM searchable WHERE field = ? AND instr(value, ?) LIMIT ?",
                [field, text, limit + 1],
            ).fetchall()
        return None if len(rows) > limit else [Facet(*row) for row in rows]

    def note_uses(self, used: Collection[EntryId], at: float, hits: Mapping[EntryId, int]) -> None:
        with self._database.transaction() as db:
            db.executemany(
                "UPDATE uses SET at = max(at, ?) WHERE id = ?", [(at, str(e)) for e in used]
            )
            db.executemany(
                "UPDATE uses SET hits = hits + ? WHERE id = ?",
                [(count, str(entry)) for entry, count in hits.items()],
            )

    def uses(self, ids: Sequence[EntryId]) -> list[Use]:
        query = "SELECT at, hits FROM uses WHERE id = ?"
        with self._database.transaction() as db:
            return [Use(*db.execute(query, [str(e)]).fetchone() or (None, 0)) for e in ids]

    def column(self, namespaces: Collection[str], name: str) -> dict[str, Any]:
        # The plus keeps SQLite from the index by namespace, which is not in the order of ids.
        query = (
            f"SELECT id, {_COLUMNS[name]} FROM uses LEFT JOIN columns USING (id) WHERE id > ? "
            "AND +namespace IN (SELECT value FROM json_each(?)) ORDER BY id LIMIT ?"
        )
        wanted = json.dumps(list(namespaces))
        found: dict[str, Any] = {}
        while True:
            with self._database.transaction() as db:
                rows = db.execute(query, [next(reversed(found), ""), wanted, _CHUNK]).fetchall()
            found.update(rows)
            if len(rows) < _CHUNK:
                return found

    def least_recently_used(
        self, namespace: str, used_by: float, limit: int
    ) -> list[tuple[float, EntryId]]:
        with self._database.transaction() as db:
            rows = db.execute(
                "SELECT at, id FROM uses WHERE namespace = ? AND at <= ? ORDER BY at, id LIMIT ?",
                [namespace, used_by, limit],
            )
            return [(at, EntryId.parse(text)) for at, text in rows]

    def referrers(self, blobs: Sequence[BlobId]) -> list[list[EntryId]]:
        query = "SELECT id FROM referrers WHERE blob = ? ORDER BY id"
        with self._database.transaction() as db:
            return [
                [EntryId.parse(text) for (text,) in db.execute(query, [str(blob)])]
                for blob in blobs
            ]

    def usage(self) -> Mapping[UsageKey, float]:
        with self._database.transaction() as db:
            rows = db.execute("SELECT namespace, kind, name, value FROM tallies").fetchall()
        return {UsageKey(*row[:3]): row[3] for row in rows}

    def add_purge(self, rule: PurgeRule) -> None:
        with self._database.transaction() as db:
            db.execute(
                "INSERT INTO purges VALUES (?, ?, ?) ON CONFLICT (selector) DO UPDATE "
                "SET at = excluded.at, rule = excluded.rule WHERE excluded.at > at",
                [msgpack.encode(rule.selector), rule.at, msgpack.encode(rule)],
            )
        self._database.sync()

    def purges(self, since: float = 0.0) -> list[PurgeRule]:
        with self._database.transaction() as db:
            rows = db.execute("SELECT rule FROM purges WHERE at >= ?", [since]).fetchall()
        return [msgpack.decode(rule, type=PurgeRule) for (rule,) in rows]

    def begin_purge(self, purge: Purging) -> None:
        with self._database.transaction() as db:
            db.execute("REPLACE INTO purging VALUES (?, ?)", [purge.name, msgpack.encode(purge)])
        self._database.sync()

    def end_purge(self, purge: Purging) -> None:
        with self._database.transaction() as db:
            db.execute("DELETE FROM purging WHERE name = ?", [purge.name])

    def unfinished_purges(self) -> list[Purging]:
        with self._database.transaction() as db:
            rows = db.execute("SELECT purge FROM purging").fetchall()
        return [msgpack.decode(purge, type=Purging) for (purge,) in rows]

    def drop_purges(self, made_by: float) -> None:
        with self._database.transaction() as db:
            db.execute("DELETE FROM purges WHERE at <= ?", [made_by])

    def set_loose(self, blobs: Sequence[BlobId], due: float) -> None:
        with self._database.transaction() as db:
            db.executemany("REPLACE INTO loose VALUES (?, ?)", [(str(b), due) for b in blobs])

    def loose(self, due_by: float, limit: int) -> list[BlobId]:
        with self._database.transaction() as db:
            rows = db.execute("SELECT blob FROM loose WHERE due <= ? LIMIT ?", [due_by, limit])
            return [BlobId.parse(text) for (text,) in rows]

    def due_times(self, blobs: Sequence[BlobId]) -> list[float | None]:
        query = "SELECT due FROM loose WHERE blob = ?"
        with self._database.transaction() as db:
            rows = [db.execute(query, [str(blob)]).fetchone() for blob in blobs]
        return [row[0] if row else None for row in rows]

    def clear_loose(self, blobs: Sequence[BlobId]) -> None:
        with self._database.transaction() as db:
            db.executemany("DELETE FROM loose WHERE blob = ?", [[str(blob)] for blob in blobs])

    def acquire(self, lease: Lease) -> bool:
        with self._database.transaction() as db:
            if any(_holder(db, name) for name in lease.names):
                return False
            _hold(db, lease)
            return True

    def holders(self, names: Sequence[str]) -> list[str | None]:
        with self._database.transaction() as db:
            return [_holder(db, name) for name in names]

    def renew(self, lease: Lease) -> None:
        with self._database.transaction() as db:
            _require_held(db, lease)
            _hold(db, lease)

    def release(self, lease: Lease) -> None:
        with self._database.transaction() as db:
            db.executemany(
                "DELETE FROM leases WHERE name = ? AND token = ?",
                [(name, lease.token) for name in lease.names],
            )


def _apply(db: sqlite3.Connection, change: Change, used_at: float | None) -> None:
    before, after = change
    entry = str(after.id)
    if after.is_empty:
        db.execute("DELETE FROM entries WHERE id = ?", [entry])
    else:
        db.execute("REPLACE INTO entries VALUES (?, ?)", [entry, msgpack.encode(after)])
    if after.variants:
        db.execute("REPLACE INTO columns VALUES (?, ?, ?, ?, ?, ?)", [entry, *after.columns])
    else:
        db.execute("DELETE FROM columns WHERE id = ?", [entry])
        db.execute("DELETE FROM uses WHERE id = ?", [entry])
    if change.gains_variant:
        db.execute(
            "INSERT INTO uses VALUES (?, ?, ?, 0) ON CONFLICT (id) DO UPDATE SET at = excluded.at",
            [entry, after.id.namespace, used_at or after.variants[0].stored_at],
        )
    _relist(db, change)
    db.execute("DELETE FROM functions WHERE id = ?", [entry])
    for function, stored_at in after.functions.items():
        db.execute(
            "INSERT INTO functions VALUES (?, ?, ?, ?, ?)",
            [entry, after.id.namespace, after.id.kind, function, stored_at],
        )
    for blob in map(str, after.blob_ids - before.blob_ids):
        db.execute("INSERT OR IGNORE INTO referrers VALUES (?, ?)", [blob, entry])
        db.execute("DELETE FROM loose WHERE blob = ?", [blob])
    for blob in map(str, before.blob_ids - after.blob_ids):
        db.execute("DELETE FROM referrers WHERE blob = ? AND id = ?", [blob, entry])
        db.execute("INSERT OR IGNORE INTO loose VALUES (?, 0)", [blob])
    db.executemany(
        "INSERT INTO tallies VALUES (?, ?, ?, ?) ON CONFLICT (namespace, kind, name) "
        "DO UPDATE SET value = value + excluded.value",
        [(*counter, amount) for counter, amount in change.usage().items()],
    )


def _relist(db: sqlite3.Connection, change: Change) -> None:
    left, joined = change.listings()
    for facet, position in joined:
        db.execute("INSERT OR IGNORE INTO listings VALUES (?, ?, ?)", [*facet, position])
        if facet.field in SEARCHABLE:
            db.execute("INSERT OR IGNORE INTO searchable VALUES (?, ?)", facet)
    for facet, position in left:
        db.execute(f"DELETE {_OF_FACET} AND position = ?", [*facet, position])
        if not db.execute(f"SELECT 1 {_OF_FACET} LIMIT 1", facet).fetchone():
            db.execute("DELETE FROM searchable WHERE field = ? AND value = ?", facet)


def _holder(db: sqlite3.Connection, name: str) -> str | None:
    query = "SELECT token FROM leases WHERE name = ? AND expires > ?"
    row = db.execute(query, [name, time.monotonic()]).fetchone()
    return row[0] if row else None


def _hold(db: sqlite3.Connection, lease: Lease) -> None:
    expires = time.monotonic() + lease.seconds
    db.executemany(
        "REPLACE INTO leases VALUES (?, ?, ?)",
        [(name, lease.token, expires) for name in lease.names],
    )


def _require_held(db: sqlite3.Connection, lease: Lease) -> None:
    # A lease's names are taken and expire together, so one speaks for all.
    if _holder(db, lease.names[0]) != lease.token:
        raise Unavailable(LEASE_LOST)
