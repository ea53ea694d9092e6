"""The contract of the event log: a bounded window of recent events, and their roll-ups."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from compile_cache.protocol.limits import MIB
from compile_cache_service.storage.records import EntryId, LoggedEvent
from compile_cache_service.storage.tables import Tables

MAX_PARTS_BYTES = 64 * MIB
PAGE = 1000


class EventLog(Protocol):
    """Every failure raises `Unavailable`."""

    @property
    def tables(self) -> Tables: ...

    def append(self, events: Sequence[LoggedEvent]) -> None:
        """Forgets the oldest events past the limit."""

    def forget(self, received_before: float) -> int:
        """Forgets up to `PAGE` of the oldest events, and says how many."""

    def of_job(self, job: str) -> Iterator[LoggedEvent]:
        """In order of arrival. Jobs are compared by `fold_label`."""

    def of_key(self, key: str) -> Iterator[LoggedEvent]: ...

    def keys(self, prefix: str, limit: int) -> list[str]:
        """Distinct keys that have events, in order."""

    def put_parts(self, parts: Mapping[EntryId, bytes]) -> None:
        """Keeps one copy for each key, and forgets the stalest past a limit in bytes."""

    def parts(self, entry: EntryId) -> bytes | None: ...
