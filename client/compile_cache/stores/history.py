"""Reads a store's records of purges and quarantines, which a server would apply for the job."""

import threading
import time
from collections.abc import Iterator
from typing import Any, Protocol

import msgspec

from compile_cache.protocol.entries import Withdrawal
from compile_cache.store_format import layout
from compile_cache.store_format.purge_rules import Rules
from compile_cache.store_format.records import EntryId, Origin, PurgeRule, Removal, Withdrawals
from compile_cache.stores.request_pool import RequestPool

_FAMILIES: dict[str, Any] = {layout.PURGES: PurgeRule, layout.WITHDRAWALS: Withdrawals}
# A record is dated before it is written, by another machine's clock.
MARGIN_SECONDS = 3600.0
_READ_TOGETHER = 64


class Readable(Protocol):
    def get(self, name: str) -> bytes | None: ...

    def names(self, prefix: str, after: str = "") -> Iterator[str]: ...


def recent_records(store: Readable, pool: RequestPool, since: float) -> set[str]:
    def names(family: str) -> list[str]:
        return list(store.names(family, layout.record_position(family, since)))

    return {name for found in pool.map(names, _FAMILIES) for name in found}


class History:
    def __init__(
        self,
        store: Readable,
        pool: RequestPool,
        fresh_seconds: float = 5.0,
        *,
        keeps_evictions: bool = True,
    ) -> None:
        self._fresh_seconds, self._keeps_evictions = fresh_seconds, keeps_evictions
        self._is_expired = False
        self._store, self._pool = store, pool
        self._lock = threading.Lock()
        self._listed_at: float | None = None
        self._read: set[str] = set()
        self._rules: list[PurgeRule] = []
        self._covering = Rules([])
        self._removals: dict[EntryId, list[Removal]] = {}

    def refresh(self) -> set[str]:
        """Reads the records that are new, and returns the names of all."""
        with self._lock:
            now, last = time.time(), self._listed_at
            if last is None or self._is_expired or abs(now - last) > self._fresh_seconds:
                since, self._is_expired = last - MARGIN_SECONDS if last else 0.0, False
                new = list(recent_records(self._store, self._pool, since) - self._read)
                for start in range(0, len(new), _READ_TOGETHER):
                    names = new[start : start + _READ_TOGETHER]
                    for name, content in zip(
                        names, self._pool.map(self._store.get, names), strict=True
                    ):
                        self._add(name, content or b"")
                    self._read = self._read.union(names)
                if new:
                    self._covering = Rules(self._rules)
                self._listed_at = time.time()
            return self._read

    def _add(self, name: str, content: bytes) -> None:
        kind = _FAMILIES[name.rpartition("/")[0] + "/"]
        try:
            found = msgspec.msgpack.decode(content, type=kind | list[kind])  # type: ignore[valid-type]
        except (msgspec.DecodeError, UnicodeDecodeError):
            return  # as a server does
        for record in found if isinstance(found, list) else [found]:
            self.note(record)

    def note(self, record: PurgeRule | Withdrawals) -> None:
        if isinstance(record, PurgeRule):
            self._rules.append(record)
            return
        is_kept = self._keeps_evictions or record.removal.cause != "evicted"
        for entry in record.entries if is_kept else ():
            self._removals.setdefault(entry, []).append(record.removal)

    def expire(self) -> None:
        self._is_expired = True

    def rules(self, since: float) -> list[PurgeRule]:
        return [rule for rule in self._rules if rule.at >= since]

    def removals(self, entry: EntryId) -> list[Removal]:
        return self._removals.get(entry, [])

    def _latest(self, entry: EntryId) -> Removal | None:
        """Returns the latest purge or quarantine, or else the latest eviction."""
        removals = self._removals.get(entry, ())
        return max(removals, key=lambda it: (it.cause != "evicted", it.at), default=None)

    def withdrawal(self, entry: EntryId) -> Withdrawal | None:
        removal = self._latest(entry)
        return Withdrawal(removal.cause, max(0.0, time.time() - removal.at)) if removal else None

    def is_quarantined(self, entry: EntryId) -> bool:
        return (removal := self._latest(entry)) is not None and removal.cause == "quarantined"

    def is_purged(self, entry: EntryId, origin: Origin, made_at: float) -> bool:
        return self._covering.covering(entry, origin, made_at) is not None

    def was_revoked_since(self, entry: EntryId, made_at: float) -> bool:
        removal = self._latest(entry)
        return removal is not None and removal.cause != "evicted" and removal.at > made_at
