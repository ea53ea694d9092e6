"""Finds the variants of a key: the server's, merged with this machine's own copies."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from compile_cache.core import pace
from compile_cache.core.directory import KeyDirectory
from compile_cache.core.fetcher import CachedResponse
from compile_cache.core.local import LocalCopy
from compile_cache.core.prefetch import Prefetch
from compile_cache.core.revocations import is_revoked
from compile_cache.core.usage import UsageLog
from compile_cache.core.wait_budget import WaitBudget
from compile_cache.errors import DamagedEntry, ServerError
from compile_cache.protocol.entries import Blob, Entry, Manifest, Ref
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.signing import Keyring

# After this long, a variant that the server listed may have been purged.
_KEEP_SECONDS = 300.0
# After this long, a key that the server lacked may have been published.
_RECENT_SECONDS = 5.0
# Entries of these kinds are read, merged and written back, so their answers are never reused.
_REWRITTEN_KINDS = ("profile",)


@dataclass
class Variants:
    """Holds the variants of one key, from the back end and from this machine."""

    # This job may load these variants.
    manifests: list[Manifest]
    # If the server's variants are missing, this says why.
    fault: ServerError | None = None
    # The server holds these variants.
    published: list[Manifest] = field(default_factory=list)
    # If a variant was refused for its signature, this says why.
    distrust: str = ""
    is_recent: bool = True


class Catalog:
    """Lists a key's variants and reads their blobs, in as few round trips as it can."""

    def __init__(
        self,
        prefetch: Prefetch,
        budget: WaitBudget,
        keyring: Keyring,
        resend: Callable[[LocalCopy], None],
    ) -> None:
        self.usage = UsageLog(prefetch.identity)
        self._prefetch = prefetch
        self._fetcher = prefetch.fetcher
        self._backend = prefetch.fetcher.backend
        self._local = prefetch.fetcher.local
        self._responses = prefetch.fetcher.responses
        self._budget = budget
        self._keyring = keyring
        self._resend = resend
        self._directory = KeyDirectory(self._backend)
        self._received: set[Blob] = set()

    def prefetch(self, refs: Iterable[Ref]) -> None:
        """Asks for many keys in one round trip.

        The server is asked even when this machine holds a copy, which is how a purge reaches it.
        """
        refs = list(dict.fromkeys(refs))
        with suppress(ServerError):  # with no time left, asking fails at once
            self._prefetch.wait_for_answers(self._budget)
        wanted = [ref for ref in refs if self._is_outdated(ref) and not self._note_if_absent(ref)]
        if not wanted:
            return
        also = self._prefetch.companions(wanted, self.usage.used)
        also = [ref for ref in also if ref not in self._responses]
        if any(ref in self._responses for ref in wanted):
            # Answers that were prefetched together expire together, so refresh them all now.
            waiting = self._responses.copy().items()
            also += [r for r, response in waiting if not response.used and not _is_recent(response)]
        asked = list(dict.fromkeys(wanted + also))[: max(len(wanted), MAX_BATCH)]
        for start in range(0, len(asked), MAX_BATCH):
            batch, asked_at = asked[start : start + MAX_BATCH], time.monotonic()
            try:
                self._budget.call(lambda progress: self._fetcher.ask(batch, progress))  # noqa: B023
            except ServerError as fault:
                for ref in wanted[start : start + MAX_BATCH]:
                    # An answer that came before the stream broke may tell of a purge.
                    if (
                        response := self._responses.get(ref)
                    ) is None or response.asked_at < asked_at:
                        self._responses[ref] = CachedResponse(fault, time.monotonic())
            else:
                entry = getattr(self._responses.get(batch[0]), "entry", None)
                if isinstance(entry, Entry) and not entry.variants:
                    self._directory.note_miss(time.monotonic() - asked_at)

    def _note_if_absent(self, ref: Ref) -> bool:
        """Notes a miss without asking. A key with a local copy is asked for, to learn of purges."""
        if (
            ref.kind in _REWRITTEN_KINDS
            or not self._directory.lacks(ref)
            or self._local.copies(ref)
        ):
            return False
        self._responses[ref] = CachedResponse(Entry(ref), time.monotonic())
        return True

    def find(self, ref: Ref) -> Variants:
        self.usage.looked_up(ref)
        self.prefetch([ref])
        # Another thread may have called `forget` in the meantime.
        response = self._responses.get(ref) or CachedResponse(Entry(ref), time.monotonic())
        response.used = True
        if isinstance(response.entry, ServerError) or ref.kind in _REWRITTEN_KINDS:
            self._responses.pop(ref, None)
        if isinstance(response.entry, ServerError):
            return self.find_locally(ref, response.entry)
        published = [manifest for manifest in response.entry.variants if manifest.ref == ref]
        is_recent = _is_recent(response) and ref not in self._backend.incomplete
        answer = Variants([], published=published, is_recent=is_recent)
        self._admit(answer, published)
        offered = {manifest.blob for manifest in answer.manifests}
        listed = {manifest.blob for manifest in published}
        variants = {manifest.variant for manifest in published}
        for copy in self._local.copies(ref):
            if copy.manifest.blob in offered:
                continue
            is_unlisted = copy.manifest.blob not in listed
            if is_unlisted and ref in self._backend.incomplete:  # a whole answer will tell
                continue
            if is_unlisted and _is_withdrawn(copy, response.entry, response):
                self._local.remove(copy.manifest)
                continue
            self._admit(answer, [copy.manifest])
            if copy.own and copy.manifest.variant not in variants:
                with suppress(OSError):
                    self._resend(copy)
        return answer

    def find_locally(self, ref: Ref, fault: ServerError | None = None) -> Variants:
        answer = Variants([], fault)
        # A job whose token is refused hears of no purge, so its local copies are not safe to use.
        if not self._backend.refuses_token:
            self._admit(answer, [copy.manifest for copy in self._local.copies(ref)])
        return answer

    def expire(self, ref: Ref) -> None:
        """Makes the next `find` ask again, for this key and for all others that have expired."""
        if response := self._responses.get(ref):
            response.asked_at -= _KEEP_SECONDS

    def forget(self, ref: Ref) -> None:
        """Drops the answer for a key that has just been stored, here or elsewhere."""
        self._directory.note_stored(ref)
        self._responses.pop(ref, None)

    def read(self, manifest: Manifest) -> tuple[bytes, bool] | None:
        """Returns the variant's blob and whether it was downloaded, or None if it is gone."""
        blob, fetcher = manifest.blob, self._fetcher
        if arrived := fetcher.arriving.get(blob):
            self._prefetch.wait(arrived, self._budget)
        data = fetcher.read(blob)
        if data is None and blob not in fetcher.damaged:
            data = self._budget.call(lambda progress: self._backend.download(blob, progress))
            if data is None:
                return None
            fetcher.keep(blob, data)
            data = fetcher.read(blob) if blob in fetcher.damaged else data
        if data is None:
            raise DamagedEntry("the server's copy does not match its digest")
        if blob in fetcher.downloaded:
            fetcher.downloaded.discard(blob)
            self._received.add(blob)
            return data, True
        # Variants can share a blob, as ISA probes do.
        return data, blob in self._received and not self._has_copy(manifest)

    def remember(self, manifest: Manifest) -> None:
        """Keeps a variant that was just used, for when the server is away."""
        self.usage.holds(manifest)
        if self._has_copy(manifest):
            self._local.touch(manifest)
        else:
            since = self._held_since(manifest)
            self._local.add(LocalCopy(manifest, time.time(), downloaded=True, held_since=since))

    def had_before_launch(self, manifest: Manifest) -> bool:
        """Tells a warm machine from one where another rank has only just fetched the entry."""
        since = self._held_since(manifest)
        return since is not None and since < pace.started_at()

    def _held_since(self, manifest: Manifest) -> float | None:
        """Goes by the variant, as ranks may each have built it, and the cache kept another's."""
        copies = self._local.copies(manifest.ref)
        times = (
            it.held_since or it.time for it in copies if it.manifest.variant == manifest.variant
        )
        return min(times, default=None)

    def _has_copy(self, manifest: Manifest) -> bool:
        wanted = manifest.variant, manifest.blob, manifest.signature
        held = (copy.manifest for copy in self._local.copies(manifest.ref))
        return any((it.variant, it.blob, it.signature) == wanted for it in held)

    def _is_outdated(self, ref: Ref) -> bool:
        if (response := self._responses.get(ref)) is None:
            return True
        if isinstance(response.entry, Entry) and response.entry.variants:
            return response.age_seconds > _KEEP_SECONDS
        return not _is_recent(response)

    def _admit(self, answer: Variants, manifests: list[Manifest]) -> None:
        """Admits the variants whose signatures are accepted, whether remote or local."""
        for manifest in manifests:
            if objection := self._keyring.objection_to(manifest):
                answer.distrust = answer.distrust or objection
            else:
                answer.manifests.append(manifest)


def _is_recent(response: CachedResponse) -> bool:
    return response.age_seconds <= _RECENT_SECONDS


def _is_withdrawn(copy: LocalCopy, entry: Entry, response: CachedResponse) -> bool:
    """Tells whether a copy that the back end does not list must be removed."""
    # An unlisted download is always removed, since an evicted entry records no later purge.
    if copy.downloaded and copy.age_seconds >= response.age_seconds:
        return True
    return is_revoked(copy, entry.withdrawal, response.age_seconds)
