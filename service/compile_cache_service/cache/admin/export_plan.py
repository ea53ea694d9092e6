"""Chooses what an export holds: a job's entries or whole namespaces, with all that they need."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from compile_cache.protocol.archive import FORMAT, Header, Omitted
from compile_cache.protocol.entries import Ref
from compile_cache.protocol.limits import MAX_LABEL_LENGTH
from compile_cache.store_format.records import EntryId, Variant, fold_label
from compile_cache_service.batching import batched
from compile_cache_service.cache.catalog import BATCH, scan
from compile_cache_service.cache.namespace_chain import (
    along_chain,
    is_quarantined,
    most_severe_removal,
    served,
)
from compile_cache_service.cache.scope import Scope
from compile_cache_service.errors import Invalid, NotFound
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import ChainOf, Record


class Chosen(NamedTuple):
    """A variant that goes into the archive."""

    # Where a job finds it, which with read-through is not where it is stored.
    namespace: str
    variant: Variant


class Plan(NamedTuple):
    """An archive's header, and what it will hold or leave out."""

    header: Header
    contents: Iterable[Chosen | Omitted]


def plan_job(
    backend: Backend,
    job: str,
    namespace: str | None,
    scope: Scope,
    chain: ChainOf,
    counted: float = 0.0,
) -> Plan:
    """`counted` is how many events the job is known to have had, which the log may have dropped."""
    job = job.strip()
    if not 0 < len(job) <= MAX_LABEL_LENGTH:
        raise Invalid(f"the job to export must have 1 to {MAX_LABEL_LENGTH} characters")
    # Each key that the job looked up, and whether it ever hit.
    looked_up: dict[EntryId, bool] = {}
    for logged in backend.events.of_job(job):
        counted -= logged.namespace in scope
        if logged.event.key and logged.namespace in scope:
            entry = EntryId(logged.event.key, logged.namespace, logged.event.kind)
            looked_up[entry] = looked_up.get(entry, False) or logged.event.outcome == "hit"
    label = fold_label(job)
    written = [
        record.id
        for page in _pages(backend, scope, chain)
        for record in page
        if any(fold_label(variant.manifest.writer.job) == label for variant in record.variants)
    ]
    never_hit = {entry for entry, hit in looked_up.items() if not hit}
    contents = list(_with_needs(backend, chain, [*looked_up, *written], set(), never_hit))
    sizes = [each.variant.manifest.blob.size for each in contents if isinstance(each, Chosen)]
    if not sizes:
        raise NotFound(
            f"no stored entry was used or written by the job {job!r}{scope.message_suffix}"
        )
    header = Header(
        FORMAT,
        created_at=time.time(),
        job=job,
        namespace=namespace,
        covers_reads=bool(looked_up) and counted <= 0,
        expected_bytes=sum(sizes),
    )
    return Plan(header, contents)


def plan_namespaces(backend: Backend, namespace: str | None, scope: Scope, chain: ChainOf) -> Plan:
    usage = [(t.name, n) for t, n in backend.index.usage().items() if t.namespace in scope]
    if not any(count for name, count in usage if name == "variants"):
        raise NotFound(f"there is no entry to export{scope.message_suffix}")
    header = Header(
        FORMAT,
        created_at=time.time(),
        namespace=namespace,
        expected_bytes=int(sum(count for name, count in usage if name == "stored_bytes")),
    )
    return Plan(header, _of_namespaces(backend, scope, chain))


def _of_namespaces(backend: Backend, scope: Scope, chain: ChainOf) -> Iterator[Chosen | Omitted]:
    """Yields the variants page by page, and remembers only what is borrowed or missing."""
    borrowed: set[EntryId] = set()
    for page in _pages(backend, scope, chain):
        own = [Chosen(r.id.namespace, v) for r in page for v in reversed(r.variants)]
        yield from own
        wanted = list(dict.fromkeys(_needs(own)))
        stored = (
            bool(r.variants) for batch in batched(wanted, BATCH) for r in backend.index.get(batch)
        )
        needs = [
            entry
            for entry, is_stored in zip(wanted, stored, strict=True)
            if len(chain(entry.namespace)) > 1 or not is_stored
        ]
        for each in _with_needs(backend, chain, needs, borrowed, set()):
            if isinstance(each, Omitted) or each.variant.namespace != each.namespace:
                yield each


def _pages(backend: Backend, scope: Scope, chain: ChainOf) -> Iterator[list[Record]]:
    for records in scan(backend):
        page = [r for r in records if r.id.namespace in scope]
        trusted = along_chain(backend, lambda name: chain(name)[1:], [r.id for r in page])
        yield [r for r, rest in zip(page, trusted, strict=True) if not is_quarantined([r, *rest])]


def _with_needs(
    backend: Backend,
    chain: ChainOf,
    level: list[EntryId],
    seen: set[EntryId],
    optional: set[EntryId],
) -> Iterator[Chosen | Omitted]:
    while level := [entry for entry in dict.fromkeys(level) if entry not in seen]:
        seen.update(level)
        needs: list[EntryId] = []
        for batch in batched(level, BATCH):
            for entry, records in zip(batch, along_chain(backend, chain, batch), strict=True):
                if chosen := _served(entry, records):
                    yield from chosen
                    needs += _needs(chosen)
                elif entry not in optional:
                    ref = Ref(entry.kind, entry.key)
                    yield Omitted(namespace=entry.namespace, ref=ref, reason=_why_gone(records))
        level = needs


def _served(entry: EntryId, records: list[Record]) -> list[Chosen]:
    """Returns each variant from its nearest namespace, oldest first so that imports keep order."""
    variants: dict[str, Variant] = {}
    for variant in served(records):
        variants.setdefault(variant.manifest.variant, variant)
    return [Chosen(entry.namespace, variant) for variant in reversed(variants.values())]


def _needs(chosen: list[Chosen]) -> list[EntryId]:
    return [
        EntryId(ref.key, namespace, ref.kind)
        for namespace, variant in chosen
        for ref in variant.manifest.needs
    ]


def _why_gone(records: list[Record]) -> str:
    removal = most_severe_removal(records)
    return removal.cause if removal else "not stored"
