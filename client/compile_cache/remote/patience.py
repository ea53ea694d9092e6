"""How long the job may wait for the server.

A process has one allowance for all its waiting. Once that is spent it compiles without asking, so
a server that is slow or silent costs it the allowance and no more. Waiting that pays is not
charged: a quick answer, bytes moving at a useful rate, and a lookup that ends in a hit.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from compile_cache.errors import ServerBusy, ServerError, ServerTimeout
from compile_cache.protocol.limits import MIB
from compile_cache.remote.server import Progress

T = TypeVar("T")

QUICK_SECONDS = 0.1
USEFUL_BYTES_PER_SECOND = MIB
# The rest of the timeout is left for the client's own work.
_SHARE_FOR_WAITING = 0.55


class Backoff:
    """The pause after each failure in a row."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._seconds = 0.5

    def after(self, failure: Exception) -> float:
        if isinstance(failure, ServerBusy):
            return failure.retry_seconds
        self._seconds = min(2 * self._seconds, 60.0)
        return self._seconds


class Patience:
    def __init__(self, timeout: float) -> None:
        self._allowance = self.left = timeout * _SHARE_FOR_WAITING
        self._lock = threading.Lock()
        self._charged_until = 0.0
        self._backoff = Backoff()
        self._failure = ServerError()
        self._retry_at = 0.0

    def call(self, request: Callable[[Progress], T]) -> T:
        """Makes the request on a thread of its own, as no socket timeout bounds a slow trickle."""
        if self.left <= 0:
            raise ServerTimeout("it is too slow")
        if time.monotonic() < self._retry_at:
            raise type(self._failure)(*self._failure.args)
        result: Future[T] = Future()
        done = threading.Event()
        earned = 0.0

        def progress(size: int) -> None:
            nonlocal earned
            earned += size / USEFUL_BYTES_PER_SECOND

        def persist() -> T:
            deadline = time.monotonic() + self.left
            while True:
                try:
                    return request(progress)
                except ServerBusy as busy:
                    if time.monotonic() + busy.retry_seconds >= deadline:
                        raise
                    time.sleep(busy.retry_seconds)

        def run() -> None:
            try:
                result.set_result(persist())
            except Exception as error:
                result.set_exception(error)
            done.set()

        threading.Thread(target=run, name="compile-cache-request", daemon=True).start()
        if not self.wait(done, lambda: earned):
            raise ServerTimeout("it is too slow")
        if isinstance(failure := result.exception(), ServerError):
            self._failure = failure
            self._retry_at = time.monotonic() + self._backoff.after(failure)
        else:
            self._backoff.reset()
        return result.result()

    def wait(self, done: threading.Event, earned: Callable[[], float]) -> bool:
        """Waits out the allowance, plus the seconds that progress has `earned` so far."""
        start = time.monotonic()
        while not done.wait(max(0.0, start + self.left + earned() - time.monotonic())):
            if time.monotonic() >= start + self.left + earned():
                self.left = 0.0
                return False
        self._charge(start, earned())
        return True

    def wait_briefly(self, done: threading.Event, share: float) -> bool:
        """For something that the job can do without."""
        start = time.monotonic()
        is_done = done.wait(max(0.0, self.left * share))
        self._charge(start, 0.0)
        return is_done

    def _charge(self, start: float, earned: float) -> None:
        if (end := time.monotonic()) - start > QUICK_SECONDS:
            with self._lock:  # threads that wait side by side lose the time once
                self.left -= max(0.0, end - max(start, self._charged_until) - earned)
                self._charged_until = end

    def refund(self, saved_seconds: float) -> None:
        self.left = min(self._allowance, self.left + saved_seconds)
