"""The interface of the event log: a bounded window of recent events, and their sums."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from compile_cache.protocol.limits import MIB
from compile_cache.store_format.records import EntryId
from compile_cache_service.storage.records import LoggedEvent
from compile_cache_service.storage.tables import Tables

MAX_PARTS_BYTES = 64 * MIB
PAGE = 1000


class EventLog(Protocol):
    """Keeps the recent events that jobs reported. Every failure raises `Unavailable`."""

    @property
    def tables(self) -> Tables: ...

    def append(self, events: Sequence[LoggedEvent]) -> None:
        """Adds events. Past the limit, it forgets the oldest of the namespace that has most."""

    def forget(self, received_before: float) -> int:
        """Forgets up to `PAGE` of the oldest events, and says how many."""

    def of_job(self, job: str) -> Iterator[LoggedEvent]:
        """Yields a job's events in order of arrival. Names are compared by `fold_label`."""

    def of_key(self, key: str) -> Iterator[LoggedEvent]: ...

    def keys(self, prefix: str, limit: int) -> list[str]:
        """Returns the distinct keys that have events and start with `prefix`, in order."""

    def put_parts(self, parts: Mapping[EntryId, bytes]) -> None:
        """Keeps the parts of keys that missed, and forgets the oldest past a limit in bytes."""

    def parts(self, entry: EntryId) -> bytes | None: ...
