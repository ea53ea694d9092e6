"""Counts the outcomes of this process's lookups, and the time that they took."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from compile_cache.core.headline import Headline
from compile_cache.core.timers import timers
from compile_cache.protocol.events import Event, counter_of

_KEPT_EVENTS = 100_000


def _counted(count: int, noun: str) -> str:
    plural = "" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s"
    return f"{count} {noun}{plural}"


@dataclass(frozen=True)
class Stats:
    """Holds a process's totals. Every lookup counts in exactly one of the first six fields."""

    hits: int = 0
    local_hits: int = 0
    misses: int = 0
    bypasses: int = 0
    errors: int = 0
    timeouts: int = 0
    stores: int = 0
    store_failures: int = 0
    mismatches: int = 0
    bytes_downloaded: int = 0
    bytes_uploaded: int = 0
    round_trips: int = 0
    saved_seconds: float = 0.0
    # The process waited this long for others to compile what it wanted.
    waited_seconds: float = 0.0
    # The job's threads spent `client_seconds` in the client, and `key_seconds` of that on keys.
    client_seconds: float = 0.0
    key_seconds: float = 0.0
    job: str = ""
    rank: int = 0
    events: tuple[Event, ...] = field(default=(), repr=False)
    # These count compiled functions, and those of them that were served whole.
    functions: int = 0
    functions_served: int = 0
    not_served: str = ""  # why the main function was compiled, if it was

    def summary(self) -> str:
        lookups = {
            "hit": self.hits,
            "local hit": self.local_hits,
            "miss": self.misses,
            "bypass": self.bypasses,
            "error": self.errors,
            "timeout": self.timeouts,
        }
        rare = {"store failure": self.store_failures, "mismatch": self.mismatches}
        return (
            ", ".join(_counted(count, noun) for noun, count in lookups.items())
            + f"; {self.stores} stored"
            + "".join(f", {_counted(count, noun)}" for noun, count in rare.items() if count)
            + f"; saved {self.saved_seconds:.1f} s"
            + (f"; waited {self.waited_seconds:.1f} s" if self.waited_seconds else "")
            + f"; {self.functions_served} of {_counted(self.functions, 'function')} served"
            * bool(self.functions)
            + f"; {self.not_served}" * bool(self.not_served)
        )


class StatsRecorder:
    """Adds up counters, events and timers from any thread, and returns them as `Stats`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals: Counter[str] = Counter()
        self._events: deque[Event] = deque(maxlen=_KEPT_EVENTS)
        self._headline = Headline()

    def add(self, name: str, amount: Any = 1) -> None:
        with self._lock:
            self._totals[name] += amount

    def record(self, event: Event) -> None:
        with self._lock:
            self._headline.note(event)
        if (counter := counter_of(event)) is None:
            return
        self.add(counter)
        self.add("waited_seconds", event.waited_seconds)
        if not event.nested:
            self.add("saved_seconds", event.saved_seconds)
        with self._lock:
            self._events.append(msgspec.structs.replace(event, parts={}))

    @contextmanager
    def timing(self, name: Literal["client_seconds", "key_seconds"]) -> Iterator[None]:
        if name in timers.started:  # an outer block is timing this already
            yield
            return
        timers.start(name)
        try:
            yield
        finally:
            self.add(name, timers.stop(name))

    @contextmanager
    def untimed(self, *names: str) -> Iterator[None]:
        """Pauses the named timers, or all, for work that only happens to fall inside them."""
        paused = [name for name in timers.started if name in names or not names]
        for name in paused:
            self.add(name, timers.stop(name))
        try:
            yield
        finally:
            for name in paused:
                timers.start(name)

    def explain_main_miss(self, explain: Callable[[Event], str]) -> None:
        with self._lock:
            event = self._headline.main_not_served()
        if event and event.outcome == "miss" and not event.reason:
            self._headline.key_change = explain(event)

    def stats(self, job: str, rank: int) -> Stats:
        with self._lock:
            totals: dict[str, Any] = dict(self._totals)
            return Stats(
                **totals,
                job=job,
                rank=rank,
                events=tuple(self._events),
                functions=self._headline.functions,
                functions_served=self._headline.functions_served,
                not_served=self._headline.why_not_served(),
            )
