"""Says whether jobs are served from the index, or from the store while the index is away."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.backend import Backend

# A Redis that has not answered for this long is taken to be down.
_SILENCE_SECONDS = 1.5

log = logging.getLogger(__name__)


class Outage:
    """It begins at any sign of trouble, and ends once the index has caught up with the store."""

    def __init__(self, backend: Backend) -> None:
        self._fallback = backend.fallback
        self._cause = ""
        self._asked_at: float | None = None

    @property
    def cause(self) -> str:
        """Returns "" unless jobs are being served from the store."""
        if (asked_at := self._asked_at) and time.monotonic() - asked_at > _SILENCE_SECONDS:
            self.begin("Redis does not answer")
        return self._cause

    def begin(self, cause: str) -> None:
        if self._fallback:
            if not self._cause:
                log.warning("jobs are served from the store until the index is back: %s", cause)
            self._cause = cause

    def end(self) -> None:
        if self._fallback and self._cause:
            log.info("jobs are served from the index again")
            self._cause = ""
            self._fallback.forget()

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Surrounds a quick question to the index."""
        self._asked_at = time.monotonic()
        try:
            yield
        except Unavailable as error:
            self.begin(str(error))
            raise
        finally:
            self._asked_at = None
