"""Records clients' events, and adds them up."""

import time
from collections import defaultdict

import msgspec
import zstandard
from msgspec import msgpack, structs

from compile_cache.protocol.admin import Counts, Stats
from compile_cache.protocol.events import Event, Report
from compile_cache.protocol.parts import Parts
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Tally
from compile_cache_service.storage.records import EntryId, LoggedEvent

_COUNTERS = {
    "hit": "hits",
    "miss": "misses",
    "bypass": "bypasses",
    "error": "errors",
    "timeout": "timeouts",
    "store_failure": "store_failures",
    "mismatch": "mismatches",
}


def counter_of(event: Event) -> str:
    return "local_hits" if event.outcome == "hit" and event.local else _COUNTERS[event.outcome]


def record(backend: Backend, namespace: str, report: Report) -> None:
    now = time.time()
    totals: dict[Tally, float] = defaultdict(float)
    parts = {}
    for event in (e for e in report.events if e.compile_seconds is None):
        counter = counter_of(event)
        totals[Tally(namespace, event.kind, counter)] += 1
        if counter == "hits":
            totals[Tally(namespace, event.kind, "served_bytes")] += event.bytes
        if not event.nested:
            totals[Tally(namespace, event.kind, "saved_seconds")] += event.saved_seconds
        if event.key and event.parts:
            parts[EntryId(event.key, namespace, event.kind)] = event.parts
    backend.events.put_parts({e: zstandard.compress(msgpack.encode(p)) for e, p in parts.items()})
    logged = [
        LoggedEvent(namespace, report.source, structs.replace(event, parts={}), now)
        for event in report.events
        if event.compile_seconds is None
    ]
    backend.events.append(logged, totals)


def reported_parts(backend: Backend, entry: EntryId) -> Parts | None:
    packed = backend.events.parts(entry)
    return msgpack.decode(zstandard.decompress(packed), type=Parts) if packed else None


def stats(backend: Backend, namespace: str | None) -> Stats:
    total = Stats()
    for tally, amount in sorted({**backend.index.usage(), **backend.events.totals()}.items()):
        # A newer replica may keep counters that this one does not know.
        if amount and namespace in (None, tally.namespace) and hasattr(Counts, tally.name):
            of_kind = total.kinds.setdefault(tally.kind, Counts())
            of_namespace = total.namespaces.setdefault(tally.namespace, Counts())
            for counts in (total, of_kind, of_namespace):
                _add(counts, tally.name, amount)
    return total


def _add(counts: msgspec.Struct, name: str, amount: float) -> None:
    so_far = getattr(counts, name)
    setattr(counts, name, so_far + type(so_far)(amount))
