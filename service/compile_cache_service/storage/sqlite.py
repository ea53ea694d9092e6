"""One SQLite connection, shared by the server's threads."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from compile_cache_service.storage.failures import unavailable_on
from compile_cache_service.storage.index import Tally

_TALLIES = """
CREATE TABLE IF NOT EXISTS tallies (
    namespace TEXT, kind TEXT, name TEXT, value REAL, PRIMARY KEY (namespace, kind, name)
) WITHOUT ROWID;
"""


class Database:
    def __init__(self, path: Path, schema: str) -> None:
        self._name = path.name
        self._lock = threading.Lock()
        with unavailable_on(self._name, sqlite3.Error):
            self._connection = sqlite3.connect(path, check_same_thread=False)
            self._connection.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_TALLIES} {schema}"
            )

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, unavailable_on(self._name, sqlite3.Error), self._connection:
            yield self._connection

    def tallies(self) -> dict[Tally, float]:
        with self.transaction() as db:
            rows = db.execute("SELECT namespace, kind, name, value FROM tallies").fetchall()
        return {Tally(*row[:3]): row[3] for row in rows}

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def add_tallies(db: sqlite3.Connection, amounts: Mapping[Tally, float]) -> None:
    db.executemany(
        "INSERT INTO tallies VALUES (?, ?, ?, ?) ON CONFLICT (namespace, kind, name) "
        "DO UPDATE SET value = value + excluded.value",
        [(*tally, amount) for tally, amount in amounts.items()],
    )
