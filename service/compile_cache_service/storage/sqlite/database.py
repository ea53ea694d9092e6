"""One SQLite connection, shared by the server's threads."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from compile_cache_service.storage.failures import unavailable_on
from compile_cache_service.storage.fsync import fsync


class Database:
    """A SQLite file in WAL mode. Threads take turns at it, one transaction at a time."""

    def __init__(self, path: Path | None, schema: str, *, is_durable: bool = True) -> None:
        """Without a path, it is kept in memory."""
        self._name = path.name if path else "SQLite"
        self._log = Path(f"{path}-wal") if path and is_durable else None
        self._lock = threading.Lock()
        with unavailable_on(self._name, sqlite3.Error):
            self._connection = sqlite3.connect(path or ":memory:", check_same_thread=False)
            self._connection.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {schema}"
            )

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, unavailable_on(self._name, sqlite3.Error), self._connection:
            yield self._connection

    def sync(self) -> None:
        """Makes the commits so far durable. `synchronous = FULL` would make readers wait."""
        with unavailable_on(self._name, OSError):
            if self._log:
                fsync(self._log)

    def close(self) -> None:
        with self._lock:
            self._connection.close()
