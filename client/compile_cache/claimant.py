"""One lookup's part in compiling once: it waits for another's compile, or holds the lease."""

from compile_cache.protocol.entries import Manifest, Ref
from compile_cache.remote.keeper import Hold
from compile_cache.remote.leases import Terms
from compile_cache.session import Session


class Claimant:
    def __init__(self, session: Session) -> None:
        # None for a lookup that takes no part.
        self.terms: Terms | None = None
        self.waited_seconds = 0.0
        self._session = session
        self._hold: Hold | None = None

    def await_news(self, ref: Ref, variant: str | None, known_editions: set[str]) -> bool:
        """False when it is this process that has to compile."""
        session = self._session
        if (
            self.terms is None
            or session.settings.mode == "verify"
            or session.settings.max_wait == 0
            or session.keeper.holds(ref, variant)
            or session.prefetch.was_unstorable(ref)
        ):
            return False
        with session.ledger.untimed():
            turn = session.leases.claim(
                ref,
                variant,
                sorted(known_editions),
                self.terms,
                take=session.may_write and not session.server.refuses_writes,
                # Ranks with different shapes would otherwise compile one after another.
                wait=not self.waited_seconds,
            )
        self.waited_seconds += turn.waited_seconds
        self._hold = turn.hold
        return turn.state == "stored"

    def stored(self, manifest: Manifest) -> None:
        """The lease now lasts until the upload is done."""
        if self._hold:
            self._session.keeper.stored(self._hold, manifest)
            self._hold = None

    def release(self) -> None:
        hold, self._hold, self.terms = self._hold, None, None
        if hold:
            self._session.keeper.abandon(hold)
