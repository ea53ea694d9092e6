"""Takes a job's report: adds it to every sum in one write, and logs its events."""

import math
import time

import zstandard
from msgspec import msgpack, structs

from compile_cache.protocol.events import GRAPH_KINDS, Event, Report, counter_of
from compile_cache.store_format.records import EntryId
from compile_cache_service.reports import allowance, rollups, runs
from compile_cache_service.reports.causes import ranking
from compile_cache_service.reports.periods import MAX_EVENT_AGE, MINUTE
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import LoggedEvent


def record(
    backend: Backend, namespace: str, report: Report, kept: float, sent_at: float | None = None
) -> None:
    """Counts and logs a report. Its events, jobs and causes are kept for `kept` seconds."""
    if not report.events:
        return
    now, source, tables = (
        min(sent_at or math.inf, time.time()),
        report.source,
        backend.events.tables,
    )
    parts = {EntryId(e.key, namespace, e.kind): e.parts for e in report.events if e.key and e.parts}
    if parts:
        # The parts are stored first, so that they are there when the miss is explained.
        packed = {entry: zstandard.compress(msgpack.encode(each)) for entry, each in parts.items()}
        backend.events.put_parts(packed)
    events = [_as_kept(event, now) for event in report.events]
    report = structs.replace(report, events=events)
    # It is rounded to minutes, so that most reports leave a table's lifetime as it is.
    until = (now + kept) // MINUTE * MINUTE + 2 * MINUTE
    batch = allowance.charged_batch(namespace, kept)
    if allowance.is_spent(backend, namespace, kept):
        report, batch.account = allowance.without_detail(report), None
    run = runs.join(tables, batch, namespace, report, now, until)
    runs.add_events(batch, run, report.source, report.events, now, until)
    ranking.add_events(batch, run, report.source, report.events, now, kept)
    generation = rollups.current_generation(tables)
    version = rollups.admitted_version(tables, namespace, source.torch_version)
    rollups.add_events(batch, generation, namespace, version, events, now)
    tables.apply(batch)
    served = (e for e in events if counter_of(e) == "hits")
    backend.recency.count_hits([EntryId(e.key, namespace, e.kind) for e in served if e.key])
    logged = [
        LoggedEvent(namespace, source, _as_logged(e), now, run.number)
        for e in events
        if counter_of(e)
    ]
    backend.events.append(logged)


def _as_kept(event: Event, now: float) -> Event:
    """Drops an event's parts, and dates it by our clock if the client's is plainly wrong."""
    is_plausible = now - MAX_EVENT_AGE <= event.time <= now
    if is_plausible and not event.parts:
        return event
    return structs.replace(event, parts={}, time=event.time if is_plausible else now)


def _as_logged(event: Event) -> Event:
    """Most events are kernels that came with their graph. Indexing their keys is not worth it."""
    if event.nested and event.outcome == "hit" and event.kind not in GRAPH_KINDS:
        return structs.replace(event, key=None)
    return event
