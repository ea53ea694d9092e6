"""Claims the lease to compile an entry, or waits for the process that holds it."""

import random
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from compile_cache.backends.base import Backend
from compile_cache.core.lease_renewer import HeldLease, LeaseRenewer
from compile_cache.core.wait_budget import WaitBudget
from compile_cache.errors import ServerBusy, ServerError, ServerTimeout
from compile_cache.protocol.entries import Ref
from compile_cache.protocol.leases import MAX_PROPOSAL_BYTES, Claim, Lease, Proposal, Ruling, State
from compile_cache.settings import Settings

# A waiter asks again after this share of the time that it has waited, within these bounds.
_PAUSE_SHARE, _MIN_PAUSE, _MAX_PAUSE = 0.1, 0.05, 1.0


@dataclass(frozen=True)
class LeaseOptions:
    """Says how long a lookup may wait for another's compile, and others for its own."""

    # The job's collectives can spare this long, which may be less than COMPILE_CACHE_MAX_WAIT.
    max_wait: float
    # The renewer polls this, for a compile whose failure no hook can see.
    is_compiling: Callable[[], bool] = lambda: True


@dataclass(frozen=True)
class ClaimResult:
    # The state is "held" if the wait ran out.
    state: State
    waited_seconds: float = 0.0
    hold: HeldLease | None = None


class LeaseClient:
    """Claims leases from the back end, and bounds the time that the process waits for them."""

    def __init__(
        self, settings: Settings, backend: Backend, budget: WaitBudget, renewer: LeaseRenewer
    ) -> None:
        self._settings = settings
        self._backend = backend
        self._budget = budget
        self._renewer = renewer
        # This counts the waiting that saved no compile time. One allowance covers it all, as many
        # short waits between two collectives are as harmful as a long one.
        self.lost_seconds = 0.0

    def allowance(self, max_wait: float) -> float:
        return min(self._settings.max_wait, max_wait) - self.lost_seconds

    def claim(
        self,
        ref: Ref,
        variant: str | None,
        known: list[str],
        options: LeaseOptions,
        *,
        take: bool,
        wait: bool,
    ) -> ClaimResult:
        """Claims the lease or waits for it. If the server fails, the job compiles by itself."""
        lease = Lease(ref, uuid.uuid4().hex, variant)
        claim = Claim(lease, known, take)
        waited = 0.0
        try:
            state = self._budget.call(lambda _: self._backend.claim(claim)).state
        except ServerError:
            return ClaimResult("open")
        if state == "held" and wait and (allowance := self.allowance(options.max_wait)) > 0:
            start, lost = time.monotonic(), self.lost_seconds
            state = self._wait(claim, start, start + allowance)
            waited = time.monotonic() - start
            # Threads that wait side by side lose the time once.
            self.lost_seconds = max(self.lost_seconds, lost + waited)
        hold = self._renewer.keep(lease, options.is_compiling) if state == "granted" else None
        return ClaimResult(state, waited, hold)

    def propose(self, ours: Proposal, known: list[str], *, take: bool) -> Ruling:
        """Proposes a finished result. The server picks the first without calling its store."""
        encoded = msgspec.msgpack.encode(ours)
        lease = Lease(ours.manifest.ref, uuid.uuid4().hex, ours.manifest.variant)
        claim = Claim(lease, known, take, encoded)
        with suppress(ServerError):
            if len(encoded) <= MAX_PROPOSAL_BYTES:
                return self._budget.call(lambda _: self._backend.claim(claim))
        return Ruling("open")

    def refund(self, seconds: float) -> None:
        self.lost_seconds = max(0.0, self.lost_seconds - seconds)

    def _wait(self, claim: Claim, start: float, deadline: float) -> State:
        jitter = random.Random()  # the global generator is the job's, and may be seeded
        while (now := time.monotonic()) < deadline:
            pause = min(max((now - start) * _PAUSE_SHARE, _MIN_PAUSE), _MAX_PAUSE)
            time.sleep(min(pause * jitter.uniform(0.5, 1.0), deadline - now))
            try:
                # A slow answer delays nothing here, so it is not charged to the job's allowance.
                ruling = WaitBudget(self._settings.timeout).call(
                    lambda _: self._backend.claim(claim)
                )
            except ServerBusy as busy:
                time.sleep(max(0.0, min(busy.retry_seconds, deadline - time.monotonic())))
                continue
            except ServerError as fault:
                if isinstance(fault, ServerTimeout):
                    self._budget.exhaust()
                return "open"
            if ruling.state != "held":
                return ruling.state
        return "held"
