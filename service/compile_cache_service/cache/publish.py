"""Decides on each offered variant, and stores those that are wanted."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Executor, wait
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec import msgpack

from compile_cache.protocol.entries import Manifest, Offer, Quarantine, Verdict
from compile_cache.protocol.limits import MAX_DETAILS_BYTES, MAX_MANIFEST_BYTES
from compile_cache.store_format.inbox import Notice
from compile_cache.store_format.layout import blob_name, manifest_name
from compile_cache.store_format.purge_rules import Rules
from compile_cache.store_format.records import BlobId, EntryId, Origin, Removal, Variant
from compile_cache_service.batching import batched
from compile_cache_service.cache.blobs import is_damaged
from compile_cache_service.cache.catalog import add_variant, withdraw, write_lock
from compile_cache_service.cache.namespace_chain import is_quarantined, records_of
from compile_cache_service.errors import TooLarge
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import Record

T = TypeVar("T")

# Offers that are stored side by side.
_GROUP = 64


class _Candidate(NamedTuple):
    """An offer, with what the server knows of it."""

    offer: Offer
    entry: EntryId
    blob: BlobId
    # This time is by the server's clock.
    compiled_at: float
    writer: str
    chain: Sequence[str]


def publish(
    backend: Backend, pool: Executor, chain: Sequence[str], offers: list[Offer], writer: str = ""
) -> list[Verdict]:
    """Stores the offered variants that are wanted, and returns a verdict for each offer.

    `chain` is the writer's namespace, followed by those that it reads through to.
    """
    for offer in offers:
        _refuse_excess(offer.manifest)
    namespace = chain[0]
    now = time.time()
    # Only a purge that came after a variant was made can cover it.
    since = now - max((offer.age_seconds for offer in offers), default=0.0)
    known_rules = backend.index.purges(since)
    rules = Rules(known_rules)
    candidates = [
        _Candidate(
            offer,
            EntryId(offer.manifest.key, namespace, offer.manifest.kind),
            BlobId(namespace, offer.manifest.blob.digest),
            now - offer.age_seconds,
            writer,
            chain,
        )
        for offer in offers
    ]
    settled: dict[int, Verdict] = {}
    for places in _groups(candidates):
        group = [candidates[place] for place in places]
        settled.update(zip(places, _settle(backend, pool, group, rules), strict=True))
    verdicts = [verdict for _, verdict in sorted(settled.items())]

    # A purge that began meanwhile may have passed these keys before they were stored.
    late_rules = Rules(set(backend.index.purges(since)) - set(known_rules))
    for place, candidate in enumerate(candidates):
        if verdicts[place] == "stored" and _is_purged(candidate, late_rules):
            _take_back(backend, candidate)
            verdicts[place] = "purged"
    _end_grace(backend, candidates, verdicts)
    return verdicts


def _refuse_excess(manifest: Manifest) -> None:
    """Raises for a manifest that is too large.

    Older clients could not read a new verdict. After a 413 they offer each manifest alone.
    """
    for what, content, limit in [
        ("the manifest", manifest, MAX_MANIFEST_BYTES),
        (
            "the details and dependencies",
            (manifest.details, manifest.dependencies),
            MAX_DETAILS_BYTES,
        ),
    ]:
        if len(msgpack.encode(content)) > limit:
            raise TooLarge(
                f"{what} of {manifest.kind} {manifest.key} may have at most {limit} bytes"
            )


def _groups(candidates: list[_Candidate]) -> Iterator[list[int]]:
    """Yields groups of positions in which no key repeats. One key's offers keep their order."""
    rounds = defaultdict(list)
    seen: Counter[EntryId] = Counter()
    for place, candidate in enumerate(candidates):
        rounds[seen[candidate.entry]].append(place)
        seen[candidate.entry] += 1
    for places in rounds.values():
        yield from batched(places, _GROUP)


def _settle(
    backend: Backend, pool: Executor, group: list[_Candidate], rules: Rules
) -> list[Verdict]:
    """Decides on a group under one lease, so that offers which share a blob need not take turns."""
    # Most offers are refused, by a thousand ranks at once, so that takes no lease.
    seen = _records(backend, group)
    blobs = [candidate.blob for candidate in group]
    traces = zip(backend.index.due_times(blobs), backend.index.referrers(blobs), strict=True)
    are_known = [due is not None or bool(entries) for due, entries in traces]
    refusals = _each(pool, partial(_refusal, backend, rules), group, seen, are_known)
    wanted = [place for place, refusal in enumerate(refusals) if refusal is None]
    verdicts = _store(backend, pool, [group[n] for n in wanted], [seen[n] for n in wanted], rules)
    stored = iter(verdicts)
    return [refusal or next(stored) for refusal in refusals]


def _store(
    backend: Backend,
    pool: Executor,
    group: list[_Candidate],
    seen: list[list[Record]],
    rules: Rules,
) -> list[Verdict]:
    if not group:
        return []
    backend.require_room(group[0].entry.namespace)
    blobs = list({candidate.blob for candidate in group})
    with write_lock(backend, [*(candidate.entry for candidate in group), *blobs]) as lease:
        names = [blob_name(blob) for blob in blobs]
        sizes = dict(zip(blobs, _each(pool, backend.blobs.size, names), strict=True))
        backend.index.renew(lease)

        def store(candidate: _Candidate, before: list[Record], records: list[Record]) -> Verdict:
            if revoked := _revocation(records, candidate, rules):
                return revoked
            existing = _existing_variant(records, candidate)
            if not candidate.offer.replace and existing not in (
                None,
                _existing_variant(before, candidate),
            ):
                return "exists"
            manifest = candidate.offer.manifest
            if sizes[candidate.blob] != manifest.blob.size:
                return "needs_blob"
            variant = Variant(candidate.entry.namespace, manifest, time.time(), candidate.writer)
            add_variant(backend, records[0], variant, lease)
            # What an entry needs must not seem older than the entry, or it would be evicted first.
            backend.recency.touch(Record(candidate.entry, (variant,)).needs)
            return "stored"

        return _each(pool, store, group, seen, _records(backend, group))


def _each(pool: Executor, work: Callable[..., T], *arguments: Sequence[object]) -> list[T]:
    """Maps in parallel. Unlike `Executor.map`, it leaves nothing running to outlive the lease."""
    futures = [pool.submit(work, *each) for each in zip(*arguments, strict=True)]
    wait(futures, return_when=FIRST_EXCEPTION)
    wait([future for future in futures if not future.cancel()])
    return [future.result() for future in futures if not future.cancelled()]


def _records(backend: Backend, group: list[_Candidate]) -> list[list[Record]]:
    return records_of(backend, group[0].chain, [each.offer.manifest.ref for each in group])


def _refusal(
    backend: Backend,
    rules: Rules,
    candidate: _Candidate,
    records: list[Record],
    is_blob_known: bool,
) -> Verdict | None:
    if revoked := _revocation(records, candidate, rules):
        return revoked
    if (
        (existing := _existing_variant(records, candidate))
        and not candidate.offer.replace
        and backend.blobs.size(blob_name(existing.blob_id)) == existing.manifest.blob.size
        # A delete that timed out may have landed after the variant was stored again.
        and backend.store.size(manifest_name(existing)) is not None
    ):
        if backend.is_fallback:  # Its first offer may have been cut off before the index had it.
            backend.inbox.post(Notice(changed=[manifest_name(existing)]))
        return "exists"
    # The stored copy proved unusable, and the new one may be the same bytes.
    if not is_blob_known or (candidate.offer.replace and is_damaged(backend, candidate.blob)):
        return "needs_blob"
    return None


def _revocation(records: list[Record], candidate: _Candidate, rules: Rules) -> Verdict | None:
    if is_quarantined(records):
        return "quarantined"
    revocation = records[0].revocation
    if _is_purged(candidate, rules) or (revocation and revocation.at > candidate.compiled_at):
        return "purged"
    return None


def _existing_variant(records: list[Record], candidate: _Candidate) -> Variant | None:
    wanted = candidate.offer.manifest.variant
    return next((v for v in records[0].variants if v.manifest.variant == wanted), None)


def _is_purged(candidate: _Candidate, rules: Rules) -> bool:
    origin = Origin.of(candidate.offer.manifest, candidate.writer)
    return rules.covering(candidate.entry, origin, candidate.compiled_at) is not None


def _take_back(backend: Backend, candidate: _Candidate) -> None:
    manifest = candidate.offer.manifest
    with write_lock(backend, [candidate.entry]) as lease:
        [record] = backend.index.get([candidate.entry])
        if gone := [v for v in record.variants if v.manifest.variant == manifest.variant]:
            withdraw(backend, [(record, gone)], Removal("purged", time.time()), lease)


def _end_grace(backend: Backend, candidates: list[_Candidate], verdicts: list[Verdict]) -> None:
    """Lets the blobs of settled offers be collected, since no manifest is still to come."""
    pairs = zip(candidates, verdicts, strict=True)
    blobs = [candidate.blob for candidate, verdict in pairs if verdict != "needs_blob"]
    times = zip(blobs, backend.index.due_times(blobs), strict=True)
    backend.index.set_loose([blob for blob, due in times if due], 0.0)


def quarantine(backend: Backend, namespace: str, request: Quarantine, writer: str = "") -> None:
    """Removes a key's variants, and refuses new ones until the key is purged."""
    entry = EntryId(request.ref.key, namespace, request.ref.kind)
    backend.require_room(namespace)
    with write_lock(backend, [entry]) as lease:
        [record] = backend.index.get([entry])
        # Every rank of a job may report the same mismatch; the first report stands.
        if record.variants or not record.quarantined:
            removal = Removal("quarantined", time.time(), request.reason, request.source, writer)
            withdraw(backend, [(record, list(record.variants))], removal, lease)
