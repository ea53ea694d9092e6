"""Implements the back end for a folder or a bucket, in the service's own store format.

A blob is written before the manifest that names it, and each appears whole or not at all. Two
writers of one variant may replace each other's manifest, and either result is right.
"""

import functools
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from compile_cache.backends.base import Backend, Count, KeyDescription, Progress, earn_time
from compile_cache.backends.direct_reader import Reader
from compile_cache.backends.file_leases import FileLeases
from compile_cache.errors import ServerDenial, ServerError, ServerRefusal
from compile_cache.protocol.entries import Blob, Found, Lookup, Offer, Quarantine, Ref, Verdict
from compile_cache.protocol.events import Report
from compile_cache.protocol.leases import Claim, Renewal, Ruling
from compile_cache.protocol.limits import MAX_MANIFEST_BYTES, MAX_VARIANTS, MIB
from compile_cache.protocol.revocations import Holdings, Revocation, Revocations
from compile_cache.protocol.usage import Recall, Remember, Usage
from compile_cache.settings import Settings
from compile_cache.store_format import inbox, layout
from compile_cache.store_format.inbox import Notice, Posted
from compile_cache.store_format.records import BlobId, Origin, Removal, Variant, Withdrawals
from compile_cache.stores import open_store
from compile_cache.stores.folder import Folder
from compile_cache.stores.request_pool import RequestPool

# A lookup brings blobs along up to these sizes, for each and for all.
_ATTACHED_BLOB_BYTES, _ATTACHED_BYTES = 8 * MIB, 64 * MIB


class DirectBackend(Backend):
    # Each report is an object, so they are gathered for longer.
    report_seconds = 10.0
    remedy_for_denial = "Correct COMPILE_CACHE_URL or the job's rights"

    def __init__(
        self, location: str, settings: Settings, count: Count, *, may_create: bool
    ) -> None:
        super().__init__()
        self._location, self._settings, self._count = location, settings, count
        self._may_create = may_create and settings.mode != "read-only"
        self._pool = RequestPool()
        self._lock = threading.Lock()
        self._opened: Reader | None = None
        # These blobs have been announced, and those have been written since.
        self._announced: set[Blob] = set()
        self._uploaded: set[Blob] = set()

    @property
    def _reader(self) -> Reader:
        """Opens the store at its first use, which is never on the job's own thread."""
        with self._lock:
            if self._opened is None:
                store = open_store(self._location, may_create=self._may_create)
                self._opened = Reader(store, self._settings.namespace, self._pool)
            return self._opened

    @functools.cached_property
    def _leases(self) -> FileLeases:
        """A folder's leases hold for all hosts. For a bucket, each host has its own."""
        folder = self._reader.store
        if not isinstance(folder, Folder):
            folder = Folder(self._settings.host_folder(self._location), may_create=False)
        return FileLeases(folder, self._settings.namespace)

    def has_news_of_usage(self) -> bool:
        return bool(self._opened and self._opened.is_snapshot_outdated)

    def lookup(
        self,
        request: Lookup,
        progress: Progress,
        on_found: Callable[[Found], None],
        on_blob: Callable[[Blob, bytes], None],
    ) -> None:
        on_round = earn_time(progress)
        reader = self._reader
        self._count("round_trips", 1)
        if not request.refs:  # a probe
            reader.store.get(layout.FORMAT_MARKER)
        entries = reader.entries(request.refs, on_round)
        for ref in entries:
            (self.incomplete.add if reader.foreseen.pop(ref, None) else self.incomplete.discard)(
                ref
            )
        on_found(Found(list(entries.values())))

        def fetch(blob: Blob) -> None:
            if (data := self.download(blob, progress)) is not None:
                on_blob(blob, data)

        # The newest variants come first. An older one is fetched only if there is room.
        ranked = [pair for entry in entries.values() for pair in enumerate(entry.variants)]
        blobs = dict.fromkeys(it.blob for _, it in sorted(ranked, key=lambda pair: pair[0]))
        have, room, wanted = set(request.have), _ATTACHED_BYTES, []
        for blob in blobs:
            if blob.digest not in have and blob.size <= min(room, _ATTACHED_BLOB_BYTES):
                wanted.append(blob)
                room -= blob.size
        self._pool.map(fetch, wanted)
        on_round()

    def download(self, blob: Blob, progress: Progress) -> bytes | None:
        progress(blob.size)  # it is read whole, so its time is granted beforehand
        data = self._reader.store.get(self._name_of(blob))
        self._count("bytes_downloaded", len(data or b""))
        return data

    def upload(self, blob: Blob, data: bytes) -> None:
        if blob not in self._announced:
            self._announce({blob: []})
        self._reader.store.put(self._name_of(blob), data)
        self._count("bytes_uploaded", len(data))
        self._uploaded.add(blob)

    def publish(self, offers: list[Offer]) -> list[Verdict]:
        self._reader.refresh_history()
        verdicts = self._pool.map(self._settle, offers)
        coming: dict[Blob, list[str]] = {}
        for offer, verdict in zip(offers, verdicts, strict=True):
            if verdict == "needs_blob" or (verdict == "stored" and offer.replace):
                name = layout.manifest_name(Variant(self._settings.namespace, offer.manifest, 0.0))
                coming.setdefault(offer.manifest.blob, []).append(name)
        if coming:
            self._announce(coming)
        # A blob that is offered again may have been collected in the meantime.
        stored = {it.manifest.blob for it, v in zip(offers, verdicts, strict=True) if v == "stored"}
        self._announced -= stored
        self._uploaded -= stored
        return verdicts

    def _settle(self, offer: Offer) -> Verdict:
        reader, manifest = self._reader, offer.manifest
        entry, made_at = reader.id_of(manifest.ref), time.time() - offer.age_seconds
        if reader.history.is_quarantined(entry):
            return "quarantined"
        is_purged = reader.history.is_purged(entry, Origin.of(manifest, ""), made_at)
        if is_purged or reader.history.was_revoked_since(entry, made_at):
            return "purged"
        variant = Variant(entry.namespace, manifest, time.time())
        if len(content := msgspec.msgpack.encode(variant)) > MAX_MANIFEST_BYTES:
            raise ServerRefusal(f"a manifest may have at most {MAX_MANIFEST_BYTES} bytes")
        if manifest.blob in self._uploaded:
            reader.store.put(layout.manifest_name(variant), content)
            reader.note_stored(manifest)
            return "stored"
        stored = reader.variants(manifest.ref)
        reader.note(manifest.ref, [it.manifest for it in stored])
        if not offer.replace and any(it.manifest.variant == manifest.variant for it in stored):
            return "exists"
        for oldest in stored[MAX_VARIANTS - 1 :]:
            reader.store.delete(layout.manifest_name(oldest))
        return "needs_blob"

    def quarantine(self, request: Quarantine) -> None:
        reader, now = self._reader, time.time()
        entry = reader.id_of(request.ref)
        note = Withdrawals(Removal("quarantined", now, request.reason, request.source), [entry])
        record = layout.new_record_name(layout.WITHDRAWALS, now)
        self._write(record, msgspec.msgpack.encode(note))
        reader.history.note(note)
        manifests = list(reader.store.names(layout.manifest_prefix(entry)))
        self._pool.map(reader.store.delete, manifests)
        self._write(*inbox.as_object(Notice(changed=[record, *manifests])))

    def describe_key(self, ref: Ref) -> KeyDescription | None:
        manifests = (variant.manifest for variant in self._reader.variants(ref))
        return next((KeyDescription(it.function, it.parts) for it in manifests), None)

    def revocations(self, holdings: Holdings) -> Revocations:
        reader, found = self._reader, []
        # A snapshot's keys were not withdrawn, or it would not be in use.
        if refs := [ref for ref in holdings.refs if ref not in self.incomplete]:
            reader.refresh_history()
        for ref in refs:
            withdrawal = reader.history.withdrawal(reader.id_of(ref))
            if withdrawal and withdrawal.cause != "evicted":
                remaining = [it.manifest.blob.digest for it in reader.variants(ref)]
                found.append(Revocation(ref, withdrawal, remaining))
        return Revocations(found)

    def claim(self, claim: Claim) -> Ruling:
        with suppress(ServerError, OSError):
            return self._leases.claim(claim)
        return Ruling("open")

    def renew(self, renewal: Renewal) -> None:
        self._leases.renew(renewal)

    def report(self, report: Report) -> None:
        with suppress(ServerDenial):  # a job that may only read has nowhere to report
            self._write(*inbox.as_object(Posted(self._settings.namespace, report)))

    def recall(self, request: Recall) -> list[Usage]:
        return self._reader.recall(request.names)

    def remember(self, request: Remember) -> None:
        self._reader.remember(request)

    def _name_of(self, blob: Blob) -> str:
        return layout.blob_name(BlobId(self._settings.namespace, blob.digest))

    def _announce(self, coming: dict[Blob, list[str]]) -> None:
        uploads = {blob.digest: names for blob, names in coming.items()}
        self._write(*inbox.as_object(Notice(self._settings.namespace, uploads)))
        self._announced.update(coming)

    def _write(self, name: str, content: bytes) -> None:
        reader = self._reader
        if not reader.is_marked:
            reader.store.put(layout.FORMAT_MARKER, msgspec.json.encode({"format": layout.FORMAT}))
            reader.is_marked = True
        reader.store.put(name, content)
