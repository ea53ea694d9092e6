"""Finds the variants of a key: the server's, merged with this machine's own copies."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from compile_cache.errors import DamagedEntry, ServerError
from compile_cache.local import Copy, LocalTier
from compile_cache.protocol.entries import Blob, Entry, Lookup, Manifest, Offer, Ref
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.names import digest_of
from compile_cache.remote.patience import Patience
from compile_cache.remote.server import Progress, Server

# After a longer pause, what was fetched ahead may have been purged.
_KEEP_ANSWERS_SECONDS = 300


@dataclass
class Answer:
    manifests: list[Manifest]
    # Why the server's variants are not among them.
    fault: ServerError | None = None
    # The variants that the server holds.
    published: set[str] = field(default_factory=set)


class Catalog:
    def __init__(
        self, server: Server, patience: Patience, local: LocalTier, resend: Callable[[Copy], None]
    ) -> None:
        self._server = server
        self._patience = patience
        self._local = local
        self._resend = resend
        # What the server said of keys that have yet to be looked up.
        self._ahead: dict[Ref, Entry | ServerError] = {}
        self._asked_at = 0.0
        self._downloaded: set[Blob] = set()
        self._damaged: set[Blob] = set()

    def prefetch(self, refs: Iterable[Ref]) -> None:
        """Asks for many keys in one round trip.

        The server is asked even when this machine holds a copy, which is how a purge reaches it.
        """
        if time.monotonic() - self._asked_at > _KEEP_ANSWERS_SECONDS:
            self._ahead.clear()
        wanted = [ref for ref in dict.fromkeys(refs) if ref not in self._ahead]
        for start in range(0, len(wanted), MAX_BATCH):
            self._asked_at = time.monotonic()
            batch = wanted[start : start + MAX_BATCH]
            request = Lookup(batch, self._held_digests(batch))
            try:
                found = self._patience.call(
                    lambda progress: self._server.lookup(request, progress, self._keep)  # noqa: B023
                )
                self._ahead.update((entry.ref, entry) for entry in found.entries)
            except ServerError as fault:
                self._ahead.update(dict.fromkeys(batch, fault))

    def find(self, ref: Ref) -> Answer:
        self.prefetch([ref])
        entry = self._ahead.pop(ref, None) or Entry(ref)
        if isinstance(entry, ServerError):
            return Answer([copy.manifest for copy in self._local.copies(ref)], fault=entry)
        remote = [manifest for manifest in entry.variants if manifest.ref == ref]
        published = {manifest.variant for manifest in remote}
        remote_blobs = {manifest.blob for manifest in remote}
        own_only = []
        for copy in self._local.copies(ref):
            if copy.manifest.blob in remote_blobs:
                continue
            if self._is_withdrawn(copy, entry):
                self._local.remove(copy.manifest)
                continue
            own_only.append(copy.manifest)
            if copy.own and copy.manifest.variant not in published:
                self._resend(copy)
        return Answer(remote + own_only, published=published)

    def read(self, manifest: Manifest) -> tuple[bytes, bool] | None:
        """The variant's blob and whether the server supplied it; None if it is gone."""
        blob = manifest.blob
        data = self._local.read_blob(blob)
        if data is None and blob not in self._damaged:
            data = self._patience.call(lambda progress: self._server.download(blob, progress))
            if data is None:
                return None
            self._keep(blob, data)
        if data is None or blob in self._damaged:
            raise DamagedEntry("the server's copy does not match its digest")
        downloaded = blob in self._downloaded
        self._downloaded.discard(blob)
        return data, downloaded

    def publish_now(self, copy: Copy) -> None:
        """Goes ahead of the uploader, which retries if this fails."""
        manifest = copy.manifest
        if not copy.own or (data := self._local.read_blob(manifest.blob)) is None:
            return

        def publish(progress: Progress) -> None:
            self._server.upload(manifest.blob, data)
            self._server.publish([Offer(manifest, replace=copy.replace)])

        with suppress(ServerError):
            self._patience.call(publish)

    def remember(self, manifest: Manifest) -> None:
        """Keeps a variant that was just used, for when the server is away."""
        if any(copy.manifest.blob == manifest.blob for copy in self._local.copies(manifest.ref)):
            self._local.touch(manifest)
        else:
            self._local.add(Copy(manifest, time.time()))

    def _keep(self, blob: Blob, data: bytes) -> None:
        if digest_of(data) == blob.digest:
            self._local.write_blob(blob, data)
            self._downloaded.add(blob)
        else:
            self._damaged.add(blob)

    def _held_digests(self, refs: list[Ref]) -> list[str]:
        digests = []
        seen = set(refs)
        pending = list(refs)
        while pending:
            for copy in self._local.copies(pending.pop()):
                if self._local.has_blob(copy.manifest.blob):
                    digests.append(copy.manifest.blob.digest)
                pending += (unseen := set(copy.manifest.needs) - seen)
                seen |= unseen
        return digests

    @staticmethod
    def _is_withdrawn(copy: Copy, entry: Entry) -> bool:
        withdrawal = entry.withdrawal
        if withdrawal is None or withdrawal.cause == "evicted":
            return False
        return withdrawal.cause == "quarantined" or copy.age_seconds >= withdrawal.age_seconds
