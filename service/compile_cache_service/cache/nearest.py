"""Finds the stored entry that a missed key most resembles."""

from functools import lru_cache
from typing import NamedTuple

import msgspec

from compile_cache.protocol.parts import Parts, differing
from compile_cache_service.cache.statistics import reported_parts
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.layout import manifest_name
from compile_cache_service.storage.records import EntryId, Record, Variant

# Of one function, the most recently stored entries that a miss is compared with.
MAX_CANDIDATES = 256


class Neighbour(NamedTuple):
    key: str
    parts: Parts


class Neighbours:
    """Lives for one request, in which many misses are compared with the same entries."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._known: dict[EntryId, Parts | None] = {}
        self.record = lru_cache(4 * MAX_CANDIDATES)(self._record)

    def parts_of(self, entry: EntryId) -> Parts | None:
        """As reported with a miss, or else as published."""
        return reported_parts(self._backend, entry) or self._stored_parts([entry])[0]

    def candidates(self, entry: EntryId, function: str, before: float) -> list[EntryId]:
        found = self._backend.index.of_function(entry, function, before, MAX_CANDIDATES + 1)
        return [other for other in found if other != entry][:MAX_CANDIDATES]

    def nearest(self, parts: Parts, candidates: list[EntryId]) -> Neighbour | None:
        """Of equally near ones, the first."""
        neighbours = [
            Neighbour(entry.key, theirs)
            for entry, theirs in zip(candidates, self._stored_parts(candidates), strict=True)
            if theirs is not None
        ]
        return min(neighbours, key=lambda n: len(differing(parts, n.parts)), default=None)

    def _record(self, entry: EntryId) -> Record:
        return self._backend.index.get([entry])[0]

    def _stored_parts(self, entries: list[EntryId]) -> list[Parts | None]:
        if len(self._known) > 2 * MAX_CANDIDATES:
            self._known.clear()
        unknown = [entry for entry in entries if entry not in self._known]
        stored = [record for record in self._backend.index.get(unknown) if record.variants]
        contents = self._backend.store.read_many([manifest_name(r.variants[0]) for r in stored])
        self._known.update(dict.fromkeys(unknown))
        for record, content in zip(stored, contents, strict=True):
            self._known[record.id] = _parts_in(content)
        return [self._known[entry] for entry in entries]


def _parts_in(stored_variant: bytes | None) -> Parts | None:
    try:
        return msgspec.msgpack.decode(stored_variant or b"", type=Variant).manifest.parts
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None  # Purged a moment ago, or damaged: the other candidates will do.
