"""The tables of an embedded server."""

import sqlite3
import time
from collections.abc import Sequence

from msgspec import msgpack

from compile_cache_service.storage.sqlite.database import Database
from compile_cache_service.storage.tables import (
    Batch,
    Cell,
    Row,
    Rows,
    decode_rows,
    field_text,
    merged,
)

SCHEMA = """
CREATE TABLE IF NOT EXISTS cells (
    name TEXT, field TEXT, value BLOB, PRIMARY KEY (name, field)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS lifetimes (name TEXT PRIMARY KEY, until REAL) WITHOUT ROWID;
"""
_MERGE = (
    "INSERT INTO cells VALUES (?, ?, ?) ON CONFLICT (name, field) "
    "DO UPDATE SET value = merged(?, value, excluded.value)"
)
_EXTEND = (
    "INSERT INTO lifetimes VALUES (?, ?) ON CONFLICT (name) "
    "DO UPDATE SET until = excluded.until WHERE until != excluded.until"
)


class SqliteTables:
    """Implements `Tables` in the event log's SQLite file."""

    def __init__(self, database: Database) -> None:
        self._database = database
        with database.transaction() as db:
            db.create_function("merged", 3, _merged, deterministic=True)

    def apply(self, batch: Batch) -> bool:
        cells = [
            (table.name, field_text(field), msgpack.encode(row), table.rules)
            for table, rows in batch.rows.items()
            for field, row in rows.items()
        ]
        with self._database.transaction() as db:
            if any(_get(db, cell) != row for cell, row in batch.expected.items()):
                return False
            db.executemany(_MERGE, cells)
            db.executemany(_EXTEND, [(t.name, t.until) for t in batch.rows if t.until])
            db.executemany(
                "DELETE FROM cells WHERE name = ? AND field = ?",
                [(name, field_text(field)) for name, field in batch.removed],
            )
        return True

    def read(self, names: Sequence[str]) -> list[Rows]:
        return self._read(names, limit=-1)

    def get(self, cells: Sequence[Cell]) -> list[Row | None]:
        with self._database.transaction() as db:
            return [_get(db, cell) for cell in cells]

    def some(self, name: str, limit: int) -> Rows:
        return self._read([name], limit)[0]

    def sizes(self, names: Sequence[str]) -> list[int]:
        query = "SELECT count(*) FROM cells WHERE name = ?"
        with self._database.transaction() as db:
            return [db.execute(query, [name]).fetchone()[0] for name in names]

    def drop(self, names: Sequence[str]) -> None:
        with self._database.transaction() as db:
            for table in ("cells", "lifetimes"):
                db.executemany(f"DELETE FROM {table} WHERE name = ?", [[name] for name in names])

    def drop_expired(self) -> None:
        expired, now = "FROM lifetimes WHERE until <= ?", [time.time()]
        with self._database.transaction() as db:
            db.execute(f"DELETE FROM cells WHERE name IN (SELECT name {expired})", now)
            db.execute(f"DELETE {expired}", now)

    def _read(self, names: Sequence[str], limit: int) -> list[Rows]:
        query = "SELECT CAST(field AS BLOB), value FROM cells WHERE name = ? LIMIT ?"
        with self._database.transaction() as db:
            tables = [dict(db.execute(query, [name, limit])) for name in names]
        return [decode_rows(each, each.values()) for each in tables]


def _get(db: sqlite3.Connection, cell: Cell) -> Row | None:
    query = "SELECT value FROM cells WHERE name = ? AND field = ?"
    found = db.execute(query, [cell[0], field_text(cell[1])]).fetchone()
    return msgpack.decode(found[0], type=Row) if found else None


def _merged(rules: str, old: bytes, new: bytes) -> bytes:
    return msgpack.encode(merged(rules, msgpack.decode(old), msgpack.decode(new)))
