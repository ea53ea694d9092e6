"""Asks the back end for entries, and keeps its answers and their blobs until they are wanted."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from compile_cache.backends.base import Backend, Progress
from compile_cache.core.local import LocalTier
from compile_cache.errors import ServerError
from compile_cache.protocol.entries import Blob, Entry, Found, Lookup, Ref
from compile_cache.protocol.names import digest_of


@dataclass
class CachedResponse:
    """Holds the back end's answer for one key, or its failure to give one."""

    entry: Entry | ServerError
    asked_at: float
    used: bool = False

    @property
    def age_seconds(self) -> float:
        return time.monotonic() - self.asked_at


class Fetcher:
    """Caches the back end's answers for the job and the prefetch, which may precede the session."""

    def __init__(self, backend: Backend, local: LocalTier) -> None:
        self.backend = backend
        self.local = local
        self.responses: dict[Ref, CachedResponse] = {}
        self.downloaded: set[Blob] = set()  # received, and not yet read
        self.damaged: set[Blob] = set()
        # A response that is still streaming may bring these blobs.
        self.arriving: dict[Blob, threading.Event] = {}
        self._unsaved: dict[Blob, bytes] = {}

    def ask(
        self, refs: list[Ref], progress: Progress, on_answer: Callable[[], None] = lambda: None
    ) -> None:
        """Makes one round trip. `on_answer` is called before the blobs arrive."""
        asked_at = time.monotonic()
        request = Lookup(refs, self._held_digests(refs))
        expected: dict[Blob, threading.Event] = {}

        def on_found(found: Found) -> None:
            have = set(request.have)
            blobs = (variant.blob for entry in found.entries for variant in entry.variants)
            expected.update((blob, threading.Event()) for blob in blobs if blob.digest not in have)
            self.arriving.update(expected)
            self.responses.update(
                (it.ref, CachedResponse(self.backend.unanswered.pop(it.ref, it), asked_at))
                for it in found.entries
            )
            on_answer()

        def on_blob(blob: Blob, data: bytes) -> None:
            self.keep(blob, data)
            if arrived := expected.get(blob):
                arrived.set()

        try:
            self.backend.lookup(request, progress, on_found, on_blob)
        finally:
            for blob, arrived in expected.items():
                self.arriving.pop(blob, None)
                arrived.set()

    def probe(self) -> None:
        """Sends an empty lookup, which fails whenever a real one would."""
        self.backend.lookup(Lookup([]), lambda size: None, lambda found: None, lambda *blob: None)

    def keep(self, blob: Blob, data: bytes) -> None:
        if digest_of(data) != blob.digest:
            self.damaged.add(blob)
            return
        try:
            self.local.write_blob(blob, data)
        except OSError:  # a full disk need not cost the job a hit
            self._unsaved[blob] = data
        self.damaged.discard(blob)
        self.downloaded.add(blob)

    def read(self, blob: Blob) -> bytes | None:
        return self._unsaved.pop(blob, None) or self.local.read_blob(blob)

    def _held_digests(self, refs: Iterable[Ref]) -> list[str]:
        digests = {blob.digest for blob in self.downloaded.copy()}
        seen = set(refs)
        pending = list(seen)
        while pending:
            with suppress(OSError):
                for copy in self.local.copies(pending.pop()):
                    if self.local.has_blob(copy.manifest.blob):
                        digests.add(copy.manifest.blob.digest)
                    pending += (unseen := set(copy.manifest.needs) - seen)
                    seen |= unseen
        return list(digests)
