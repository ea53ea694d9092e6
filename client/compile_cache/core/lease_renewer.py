"""Renews this process's leases in the background, and gives each back in the end."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from compile_cache.backends.base import USEFUL_BYTES_PER_SECOND, Backend
from compile_cache.core.local import LocalTier
from compile_cache.core.wait_budget import WaitBudget
from compile_cache.log import logger
from compile_cache.protocol.entries import Manifest, Ref
from compile_cache.protocol.leases import LEASE_SECONDS, Lease, Renewal
from compile_cache.protocol.limits import MAX_BATCH

_RENEW_SECONDS = LEASE_SECONDS / 4
# Others are not kept waiting for uploads that have made no progress for this long.
_STALLED_SECONDS = 5.0


@dataclass(eq=False)
class HeldLease:
    lease: Lease
    is_compiling: Callable[[], bool]
    # Once the result is in the outbox, this holds its manifest and the time that it got there.
    stored: tuple[Manifest, float] | None = None
    is_abandoned: bool = False


class LeaseRenewer:
    """Runs a thread that renews each lease for as long as its compile or upload progresses."""

    def __init__(self, backend: Backend, local: LocalTier) -> None:
        self._backend = backend
        self._local = local
        self._holds: list[HeldLease] = []
        self._published_at = 0.0
        self._lock = threading.Lock()
        self._wake = threading.Event()
        # This is clear while the thread runs, which is while there are leases.
        self._idle = threading.Event()
        self._idle.set()
        self._closing = False

    def keep(self, lease: Lease, is_compiling: Callable[[], bool]) -> HeldLease:
        hold = HeldLease(lease, is_compiling)
        with self._lock:
            if self._idle.is_set():
                threading.Thread(target=self._run, name="compile-cache-leases", daemon=True).start()
                self._idle.clear()
            self._holds.append(hold)
        return hold

    def holds(self, ref: Ref, variant: str | None) -> bool:
        return any((it.lease.ref, it.lease.variant) == (ref, variant) for it in self._holds.copy())

    def stored(self, hold: HeldLease, manifest: Manifest) -> None:
        hold.stored = manifest, time.monotonic()

    def abandon(self, hold: HeldLease) -> None:
        hold.is_abandoned = True
        self._wake.set()

    def close(self, budget: WaitBudget) -> None:
        self._closing = True
        self._wake.set()
        budget.wait(self._idle, lambda: 0.0)

    def _run(self) -> None:
        while True:
            self._wake.wait(_RENEW_SECONDS)
            self._wake.clear()
            try:
                self._backend.renew(self._review())
            except Exception as error:  # the leases lapse by themselves
                logger.debug("leases could not be renewed", exc_info=error)
            with self._lock:
                if not self._holds:
                    self._idle.set()
                    return
            if self._closing:
                self._wake.set()

    def _review(self) -> Renewal:
        renewal = Renewal()
        for hold in self._holds[:MAX_BATCH]:
            if self._is_published(hold):
                renewal.published.append(hold.lease)
            elif self._closing or not self._is_promising(hold):
                renewal.abandoned.append(hold.lease)
            else:
                renewal.working.append(hold.lease)
                continue
            self._holds.remove(hold)
        return renewal

    def _is_published(self, hold: HeldLease) -> bool:
        """Checks the outbox, since it is the job that uploads what a compile worker stores."""
        if hold.is_abandoned or not hold.stored or self._local.is_queued(hold.stored[0]):
            return False
        self._published_at = time.monotonic()
        return True

    def _is_promising(self, hold: HeldLease) -> bool:
        if hold.is_abandoned or self._backend.refuses_writes:
            return False
        # The order of these reads matters, because a compile stores first and then ends.
        is_compiling, stored = hold.is_compiling(), hold.stored
        if stored is None:
            return is_compiling
        manifest, stored_at = stored
        stalled = time.monotonic() - max(stored_at, self._published_at, self._backend.written_at)
        return stalled < _STALLED_SECONDS + manifest.blob.size / USEFUL_BYTES_PER_SECOND
