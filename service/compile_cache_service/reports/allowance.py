"""Bounds the memory that one namespace's runs and causes take in Redis.

Past its allowance a namespace's events are still counted, but under one nameless job.
"""

import time

from msgspec import structs

from compile_cache.protocol.entries import Source
from compile_cache.protocol.events import Report
from compile_cache.protocol.limits import MIB
from compile_cache_service.reports.periods import DAY
from compile_cache_service.reports.rollups import OTHER, kind_group
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.tables import Batch, Table

MAX_BYTES = 512 * MIB
SHARE_OF_REDIS = 1 / 10
REASON = "this namespace has reported more detail than the server keeps; raise Redis's maxmemory"


def is_spent(backend: Backend, namespace: str, kept: float) -> bool:
    [days] = backend.events.tables.read([_table(namespace).name])
    first = (time.time() - kept) // DAY
    spent = sum(row[0] for (day,), row in days if day >= first)
    return bool(spent > min(MAX_BYTES, backend.memory_limit() * SHARE_OF_REDIS or MAX_BYTES))


def charged_batch(namespace: str, kept: float) -> Batch:
    batch, now = Batch(), time.time()
    table, today = _table(namespace)._replace(until=now + kept + DAY), int(now // DAY)
    batch.add(table, (today,), [0])
    batch.account = table.name, (today,)
    batch.removed.append((table.name, (int((now - kept) // DAY) - 1,)))
    return batch


def without_detail(report: Report) -> Report:
    events = [
        structs.replace(
            event,
            kind=kind_group(event.kind),
            key=None,
            function="",
            reason="" if event.outcome == "hit" else REASON,
            remedy="",
            where="",
        )
        for event in report.events
    ]
    return Report(Source(job=OTHER), events)


def _table(namespace: str) -> Table:
    return Table(f"allowance/{namespace}", "+")
