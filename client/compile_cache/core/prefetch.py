"""Fetches what a job's last run used, while this run is still importing and building its model."""

import encodings.idna  # noqa: F401  (else the thread imports it, and a fork could catch its lock)
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

from compile_cache.backends.base import USEFUL_BYTES_PER_SECOND
from compile_cache.core.fetcher import Fetcher
from compile_cache.core.usage import Identity
from compile_cache.core.wait_budget import WaitBudget
from compile_cache.errors import ServerTimeout
from compile_cache.log import logger
from compile_cache.protocol.entries import Ref
from compile_cache.protocol.usage import Recall, Usage
from compile_cache.settings import Settings

# A process prefetches at most this many of the usage records that share its names.
_MAX_FOLLOWED = 3
# Usages come from the object store, which may be slow while lookups are not.
_SHARE_FOR_RECALL = 0.25


class Prefetch:
    """Recalls the keys that earlier runs used, and downloads them on a background thread."""

    def __init__(self, settings: Settings, fetcher: Fetcher) -> None:
        self.identity = Identity.of(settings)
        self.fetcher = fetcher
        self.usages: list[Usage] = []
        self._followed: list[Usage] = []
        self._recalled = threading.Event()
        self._answered = threading.Event()
        self._is_awaited = False
        self._earned = 0.0
        self._started_at = time.monotonic()

    def start(self) -> None:
        with suppress(RuntimeError):  # Python refuses new threads during exit
            threading.Thread(target=self._run, name="compile-cache-prefetch", daemon=True).start()
            self._is_awaited = True

    def wait_for_answers(self, budget: WaitBudget) -> None:
        if self._is_awaited:
            if not self._recalled.is_set():
                budget.count_silence(time.monotonic() - self._started_at)
            self._is_awaited = budget.wait_briefly(self._recalled, _SHARE_FOR_RECALL)
        if self._is_awaited:
            self.wait(self._answered, budget)

    def wait(self, done: threading.Event, budget: WaitBudget) -> None:
        """Waits for a download for as long as the job would wait for a request of its own."""
        before = self._earned
        if not done.is_set() and not budget.wait(done, lambda: self._earned - before):
            raise ServerTimeout("it is too slow")

    def companions(self, unforeseen: Iterable[Ref], used: Collection[Ref]) -> list[Ref]:
        """Returns the keys of an earlier run that used these, in case the first guess was wrong."""
        wanted = set(unforeseen)
        fitting = [
            usage
            for usage in self.usages
            if usage not in self._followed and not wanted.isdisjoint(usage.refs)
        ]
        if not fitting or len(self._followed) >= _MAX_FOLLOWED:
            return []
        best = max(fitting, key=lambda usage: sum(ref in used for ref in usage.refs))
        self._followed.append(best)
        return best.refs

    def was_unstorable(self, ref: Ref) -> bool:
        return any(ref in usage.unstorable for usage in self._followed)

    def _run(self) -> None:
        try:
            self.usages = self.fetcher.backend.recall(Recall(self.identity.names))
            self._recalled.set()
            if guess := self.identity.guess(self.usages):
                self._followed.append(guess)
                self.fetcher.ask(guess.refs, self._progress, self._answered.set)
        except Exception as error:  # the job's own lookups will meet the fault, and report it
            logger.debug("the prefetch failed", exc_info=error)
        finally:
            self._recalled.set()
            self._answered.set()

    def _progress(self, size: int) -> None:
        self._earned += size / USEFUL_BYTES_PER_SECOND
