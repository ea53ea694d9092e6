"""Bounds how long the job waits for the server.

A process has one allowance for all its waiting. Once that is spent it compiles without asking, so
a server that is slow or silent costs it the allowance and no more. Waiting that pays is not
charged: a quick answer, bytes moving at a useful rate, and a lookup that ends in a hit.

The allowance grows back with time. Once it is spent, only a background thread asks the server, and
restores it when the server answers promptly.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from compile_cache.backends.base import USEFUL_BYTES_PER_SECOND, Progress
from compile_cache.errors import ServerBusy, ServerError, ServerTimeout

T = TypeVar("T")

QUICK_SECONDS = 0.15
# The rest of the timeout is left for the client's own work.
_SHARE_FOR_WAITING = 0.5
_SHARE_AFTER_SILENCE = 0.3
# The allowance grows back at this rate, so a slow server costs at most this share of the run.
_REGROWTH = 0.03
# With this cap, a server that is back is used again within a minute.
_LONGEST_PAUSE = 30.0
_FIRST_PROBE_SECONDS = 4.0


class Backoff:
    """Gives a longer pause after each failure in a row."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._seconds = 0.5

    def after(self, failure: Exception) -> float:
        if isinstance(failure, ServerBusy):
            return failure.retry_seconds
        self._seconds = min(2 * self._seconds, _LONGEST_PAUSE)
        return self._seconds


class WaitBudget:
    """Runs requests and waits against one allowance of time, and times out once it is spent."""

    def __init__(self, timeout: float, probe: Callable[[], Any] | None = None) -> None:
        """`probe` makes a request that shows whether the server is well again."""
        self._timeout = timeout
        self._probe = probe
        self._allowance = self._left = timeout * _SHARE_FOR_WAITING
        self._grown_at = time.monotonic()
        self._is_probing = False
        self._probe_backoff = Backoff()
        self._lock = threading.RLock()
        self._charged_until = 0.0
        self._backoff = Backoff()
        self._failure = ServerError()
        self._retry_at = 0.0

    @property
    def left(self) -> float:
        with self._lock:
            now = time.monotonic()
            if self._left > 0:
                self._left = min(self._allowance, self._left + _REGROWTH * (now - self._grown_at))
            self._grown_at = now
            return self._left

    def exhaust(self) -> None:
        with self._lock:
            self._left = 0.0
            if self._probe and not self._is_probing:
                with suppress(RuntimeError):  # Python refuses new threads during exit
                    name, probe = "compile-cache-probe", (self._probe,)
                    threading.Thread(None, self._await_recovery, name, probe, daemon=True).start()
                    self._is_probing = True

    def count_silence(self, seconds: float) -> None:
        """Charges a background request's silence, but leaves enough for a prompt lookup."""
        with self._lock:
            least = min(self.left, self._allowance * _SHARE_AFTER_SILENCE)
            self._left = max(least, self._left - seconds)

    def restore(self) -> None:
        with self._lock:
            self._left, self._retry_at = self._allowance, 0.0

    def _await_recovery(self, probe: Callable[[], Any]) -> None:
        # The pauses go on growing until a hit, since a server may answer nothing but the probe.
        while True:
            time.sleep(_FIRST_PROBE_SECONDS + self._probe_backoff.after(ServerTimeout()))
            with suppress(ServerError, RuntimeError):
                WaitBudget(self._timeout / 2).call(lambda _: probe())
                with self._lock:
                    self._is_probing = False
                    self.restore()
                return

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
        start, left = time.monotonic(), self.left
        while not done.wait(max(0.0, start + left + earned() - time.monotonic())):
            if time.monotonic() >= start + left + earned():
                self.exhaust()
                return False
        self._charge(start, earned())
        return True

    def wait_briefly(self, done: threading.Event, share: float) -> bool:
        """Spends at most a share of what is left, on something that the job can do without."""
        start = time.monotonic()
        is_done = done.wait(max(0.0, self.left * share))
        self._charge(start, 0.0)
        return is_done

    def _charge(self, start: float, earned: float) -> None:
        with self._lock:  # threads that wait side by side lose the time once
            end = time.monotonic()
            lost = end - max(start + QUICK_SECONDS, self._charged_until) - earned
            if lost > 0:
                self._left, self._charged_until = self.left - lost, end
                if self._left <= 0:
                    self.exhaust()

    def refund(self, saved_seconds: float) -> None:
        with self._lock:
            self._left = min(self._allowance, self.left + saved_seconds)
        self._probe_backoff.reset()
