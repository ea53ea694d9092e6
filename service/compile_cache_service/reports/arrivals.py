"""Counts the reports that jobs left in the store."""

from compile_cache.protocol.events import counter_of
from compile_cache.store_format import layout
from compile_cache.store_format.records import EntryId
from compile_cache_service.reports import ingest
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Lease


def admit(backend: Backend, kept: float, lease: Lease) -> None:
    for batch in backend.inbox.reports(kept):
        backend.index.renew(lease)
        # They go before they are counted, since a report that was read twice would count twice.
        backend.inbox.done(list(batch))
        for name, posted in batch.items():
            if posted:
                at = layout.time_of_record(name)
                ingest.record(backend, posted.namespace, posted.report, kept, at)
                hits = (e for e in posted.report.events if counter_of(e) in ("hits", "local_hits"))
                used = {EntryId(e.key, posted.namespace, e.kind) for e in hits if e.key}
                backend.index.note_uses(used, at, {})
