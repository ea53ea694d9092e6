"""Measures the compile that follows a lookup, so that each second is charged to one lookup.

Graph layers nest: Dynamo calls AOTAutograd, which calls Inductor. Each is charged its own span
less the spans within it. Kernels are built in parallel inside a graph's span, and stay its cost.
"""

import operator
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec import structs

from compile_cache.core import pace
from compile_cache.core.timers import stock_clock
from compile_cache.protocol.events import Event


class _Reading(NamedTuple):
    stock: float = 0.0
    work: float = 0.0
    thread: float = 0.0

    def since(self, earlier: "_Reading") -> "_Reading":
        return _Reading(*map(operator.sub, self, earlier))


def _read_clocks() -> _Reading:
    return _Reading(stock_clock(), pace.work_seconds(), time.thread_time())


class _Spans(threading.local):
    def __init__(self) -> None:
        # For each open span, this holds the seconds taken by the spans within it.
        self.inner_seconds: list[float] = []
        self.built_seconds = 0.0
        self.ended = _Reading()  # the time of all spans that have ended, each second once


_spans = _Spans()


@contextmanager
def building() -> Iterator[None]:
    """Surrounds a build, which is no part of the latency of a lookup that needed it."""
    start, before = time.perf_counter(), _spans.built_seconds
    try:
        yield
    finally:
        _spans.built_seconds = before + time.perf_counter() - start


def built_seconds() -> float:
    return _spans.built_seconds


def _outside_spans() -> _Reading:
    return _read_clocks().since(_spans.ended)


class Stopwatch:
    """Times one layer's compile, less the client's work, the layers within it, and any stall."""

    def __init__(self) -> None:
        self._start = _outside_spans()
        self._seconds: float | None = None
        self.thread_seconds = 0.0  # the part in which this thread ran, and waited for no build

    def stop(self) -> float:
        """Returns the time until the first call, which must come from the thread that compiled."""
        if self._seconds is None:
            spent = _outside_spans().since(self._start)
            self._seconds = pace.without_stalls(spent.stock, spent.work)
            self.thread_seconds = min(self._seconds, spent.thread)
        return self._seconds


class Cost:
    """Reports how long the compile took that one lookup's miss or bypass led to."""

    def __init__(
        self,
        report: Callable[[Event], None],
        on_end: Callable[[], None] = lambda: None,
        *,
        within_graph: bool = False,
    ) -> None:
        """`within_graph` is for a kernel that another process's graph is waiting for.

        `on_end` is called when a compile ends that is part of no other.
        """
        self._on_end = on_end
        self._report = report
        self.within_graph = within_graph or bool(_spans.inner_seconds)
        self._has_span = False
        # This holds the lookup's event until its cost has been reported.
        self._unpaid: Event | None = None

    def looked_up(self, event: Event) -> None:
        self._unpaid = None if event.outcome == "hit" else event

    @contextmanager
    def span(self) -> Iterator[None]:
        """Surrounds a graph's lookup together with its compile."""
        self._has_span = True
        start, outside = time.perf_counter(), _outside_spans()
        _spans.inner_seconds.append(0.0)
        try:
            yield
        finally:
            _spans.ended = _read_clocks().since(outside)
            seconds = time.perf_counter() - start
            own = seconds - _spans.inner_seconds.pop()
            if _spans.inner_seconds:
                _spans.inner_seconds[-1] += seconds
            if self._unpaid:
                self._pay(self._unpaid, own - self._unpaid.seconds, nested=False)
            self.end_unless_nested()

    def end_unless_nested(self) -> None:
        if not _spans.inner_seconds:
            self._on_end()

    def stored(self, compile_seconds: float) -> None:
        """Reports the cost for a layer that has no span, and so learns it only when it stores."""
        if self._unpaid and not self._has_span and compile_seconds > 0:
            self._pay(self._unpaid, compile_seconds, nested=self.within_graph)

    def _pay(self, event: Event, seconds: float, *, nested: bool) -> None:
        self._unpaid = None
        seconds = max(0.0, seconds)
        self._report(structs.replace(event, compile_seconds=seconds, nested=nested, parts={}))
