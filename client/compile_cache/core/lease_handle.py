"""Lets one lookup wait for another process's compile, or hold the lease and compile for all."""

from compile_cache.core.lease_renewer import HeldLease
from compile_cache.core.leases import LeaseOptions
from compile_cache.core.session import Session
from compile_cache.protocol.entries import Manifest, Ref


class LeaseHandle:
    """Holds one lookup's lease, and counts the time that it waited for another's."""

    def __init__(self, session: Session) -> None:
        # This is None for a lookup that takes no lease.
        self.options: LeaseOptions | None = None
        self.waited_seconds = 0.0
        self._session = session
        self._hold: HeldLease | None = None

    def await_news(self, ref: Ref, variant: str | None, known_editions: set[str]) -> bool:
        """Waits while another process compiles. Returns False if this one has to."""
        session = self._session
        if (
            self.options is None
            or session.settings.mode == "verify"
            or session.settings.max_wait == 0
            or session.renewer.holds(ref, variant)
            or session.prefetch.was_unstorable(ref)
        ):
            return False
        with session.recorder.untimed():
            turn = session.leases.claim(
                ref,
                variant,
                sorted(known_editions),
                self.options,
                take=session.may_write and not session.backend.refuses_writes,
                # Ranks with different shapes would otherwise compile one after another.
                wait=not self.waited_seconds,
            )
        self.waited_seconds += turn.waited_seconds
        self._hold = turn.hold
        return turn.state == "stored"

    def stored(self, manifest: Manifest) -> None:
        """Hands the lease to the renewer, which keeps it until the upload is done."""
        if self._hold:
            self._session.renewer.stored(self._hold, manifest)
            self._hold = None

    def release(self) -> None:
        hold, self._hold, self.options = self._hold, None, None
        if hold:
            self._session.renewer.abandon(hold)
