"""Decides on each offered variant, and stores those that are wanted."""

import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from msgspec import msgpack

from compile_cache.protocol.entries import Manifest, Offer, Quarantine, Verdict
from compile_cache.protocol.limits import MAX_DETAILS_BYTES, MAX_MANIFEST_BYTES
from compile_cache_service.cache.blobs import is_damaged
from compile_cache_service.cache.catalog import add_variant, exclusive, withdraw
from compile_cache_service.cache.chain import is_quarantined, records_of
from compile_cache_service.cache.selection import Rules
from compile_cache_service.errors import TooLarge
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.layout import blob_name
from compile_cache_service.storage.records import (
    BlobId,
    EntryId,
    Origin,
    Record,
    Removal,
    Variant,
)


class _Candidate(NamedTuple):
    offer: Offer
    entry: EntryId
    blob: BlobId
    # By the server's clock.
    compiled_at: float
    writer: str
    chain: Sequence[str]


def publish(
    backend: Backend, pool: Executor, chain: Sequence[str], offers: list[Offer], writer: str = ""
) -> list[Verdict]:
    """`chain` is the writer's namespace, and those that it reads through to."""
    for offer in offers:
        _refuse_excess(offer.manifest)
    namespace = chain[0]
    now = time.time()
    known_rules = backend.index.purges()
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
    places = defaultdict(list)
    for place, candidate in enumerate(candidates):
        places[candidate.entry].append(place)

    # Keys go in parallel, and the offers of one key in their order.
    def settle_key(its_places: list[int]) -> list[tuple[int, Verdict]]:
        return [(place, _settle(backend, candidates[place], rules)) for place in its_places]

    settled = sorted(pair for pairs in pool.map(settle_key, places.values()) for pair in pairs)
    verdicts = [verdict for _, verdict in settled]

    # A purge that began meanwhile may have passed these keys before they were stored.
    late_rules = Rules(set(backend.index.purges()) - set(known_rules))
    for place, candidate in enumerate(candidates):
        if verdicts[place] == "stored" and _is_purged(candidate, late_rules):
            _take_back(backend, candidate)
            verdicts[place] = "purged"
    _end_grace(backend, candidates, verdicts)
    return verdicts


def _refuse_excess(manifest: Manifest) -> None:
    """Not a verdict, which older clients could not read. On a 413 they offer each one alone."""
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


def _settle(backend: Backend, candidate: _Candidate, rules: Rules) -> Verdict:
    # Most offers are refused, by a thousand ranks at once, so that takes no lease.
    if refusal := _refusal(backend, _records(backend, candidate), candidate, rules):
        return refusal
    # The stored copy proved unusable, and the new one may be the same bytes.
    if candidate.offer.replace and is_damaged(backend, candidate.blob):
        return "needs_blob"
    with exclusive(backend, [candidate.entry, candidate.blob]) as lease:
        records = _records(backend, candidate)
        if refusal := _refusal(backend, records, candidate, rules):
            return refusal
        variant = Variant(
            candidate.entry.namespace, candidate.offer.manifest, time.time(), candidate.writer
        )
        add_variant(backend, records[0], variant, lease)
    # What an entry needs must not seem older than the entry, or it would be evicted first.
    backend.recency.touch(Record(candidate.entry, (variant,)).needs)
    return "stored"


def _records(backend: Backend, candidate: _Candidate) -> list[Record]:
    return records_of(backend, candidate.chain, [candidate.offer.manifest.ref])[0]


def _refusal(
    backend: Backend, records: list[Record], candidate: _Candidate, rules: Rules
) -> Verdict | None:
    record, manifest = records[0], candidate.offer.manifest
    if is_quarantined(records):
        return "quarantined"
    if _is_purged(candidate, rules) or (
        record.revocation and record.revocation.at > candidate.compiled_at
    ):
        return "purged"
    rival = next((v for v in record.variants if v.manifest.variant == manifest.variant), None)
    if (
        rival
        and not candidate.offer.replace
        and backend.blobs.size(blob_name(rival.blob_id)) == rival.manifest.blob.size
    ):
        return "exists"
    if backend.blobs.size(blob_name(candidate.blob)) != manifest.blob.size:
        return "needs_blob"
    return None


def _is_purged(candidate: _Candidate, rules: Rules) -> bool:
    origin = Origin.of(candidate.offer.manifest, candidate.writer)
    return rules.covering(candidate.entry, origin, candidate.compiled_at) is not None


def _take_back(backend: Backend, candidate: _Candidate) -> None:
    manifest = candidate.offer.manifest
    with exclusive(backend, [candidate.entry]) as lease:
        [record] = backend.index.get([candidate.entry])
        if gone := [v for v in record.variants if v.manifest.variant == manifest.variant]:
            withdraw(backend, [(record, gone)], Removal("purged", time.time()), lease)


def _end_grace(backend: Backend, candidates: list[_Candidate], verdicts: list[Verdict]) -> None:
    """An upload whose offer is settled waits for no manifest, so it can be collected."""
    pairs = zip(candidates, verdicts, strict=True)
    blobs = [candidate.blob for candidate, verdict in pairs if verdict != "needs_blob"]
    times = zip(blobs, backend.index.due_times(blobs), strict=True)
    backend.index.set_loose([blob for blob, due in times if due], 0.0)


def quarantine(backend: Backend, namespace: str, request: Quarantine, writer: str = "") -> None:
    entry = EntryId(request.ref.key, namespace, request.ref.kind)
    with exclusive(backend, [entry]) as lease:
        [record] = backend.index.get([entry])
        # Every rank of a job may report the same mismatch; the first report stands.
        if record.variants or not record.quarantined:
            removal = Removal("quarantined", time.time(), request.reason, request.source, writer)
            withdraw(backend, [(record, list(record.variants))], removal, lease)
