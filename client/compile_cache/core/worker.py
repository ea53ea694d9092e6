"""Runs the client in an Inductor compile worker, which acts for the job and may be killed.

A worker asks the server itself. What it compiles goes into the job's outbox, and what it learns
travels back with its result, so the job uploads, counts and warns as for its own lookups.
"""

from collections import deque
from typing import NamedTuple

from compile_cache.core import session
from compile_cache.core.connection import Connection
from compile_cache.core.session import Session
from compile_cache.log import logger
from compile_cache.protocol.events import Event
from compile_cache.settings import Settings

_TRAFFIC = ("round_trips", "bytes_downloaded", "bytes_uploaded")


class WorkerContext(NamedTuple):
    """Holds what the job sends to a compile worker with each task."""

    settings: Settings
    is_out_of_time: bool
    loading_graph: bool
    # The job can still spare this long for waiting on other processes' compiles.
    max_wait: float


class WorkerReport(NamedTuple):
    """Holds what a worker sends back to the job with each result."""

    events: list[Event]
    errors: list[Exception]
    traffic: dict[str, int]
    is_out_of_time: bool

    def deliver(self) -> None:
        if (job := session.started()) is None:
            return
        for event in self.events:
            job.record(event)
            if event.outcome != "hit" and event.compile_seconds is None:
                job.leases.lost_seconds += event.waited_seconds
        for error in self.errors:
            job.warn(error)
        for name, amount in self.traffic.items():
            job.recorder.add(name, amount)
        if self.is_out_of_time:
            job.budget.exhaust()
        job.uploader.notice_outbox()


class WorkerSession(Session):
    """Collects a compile worker's events and errors, which go back to the job with each result."""

    is_worker = True

    def __init__(self, settings: Settings) -> None:
        # A worker cannot know which tasks it will get, so it prefetches nothing.
        super().__init__(settings, Connection(settings))
        self.loading_graph = False
        self._events: list[Event] = []
        self._errors: deque[Exception] = deque(maxlen=1)
        self._reported = dict.fromkeys(_TRAFFIC, 0)

    def record(self, event: Event) -> None:
        self._events.append(event)

    def warn(self, error: Exception) -> None:
        # Any other exception might not survive pickling.
        ours = type(error).__module__ == "compile_cache.errors"
        self._errors.append(error if ours else RuntimeError(repr(error)))

    def close(self) -> None:
        """Does nothing, since the job uploads and reports for the worker."""

    def report(self) -> WorkerReport:
        stats = self.stats()
        totals = {name: getattr(stats, name) for name in _TRAFFIC}
        traffic = {name: totals[name] - self._reported[name] for name in _TRAFFIC}
        report = WorkerReport(self._events, list(self._errors), traffic, self.budget.left <= 0)
        self._events, self._reported = [], totals
        self._errors.clear()
        return report


def begin_task(context: WorkerContext | None) -> WorkerSession | None:
    """Makes this process a worker for the job. With no context, the cache is off in it."""
    worker = None
    if context is not None:
        previous = session.started()
        if isinstance(previous, WorkerSession) and previous.settings == context.settings:
            worker = previous
        else:
            try:
                worker = WorkerSession(context.settings)
            except Exception as error:
                logger.debug("the cache is off in a compile worker", exc_info=error)
    if worker and context:
        worker.loading_graph = context.loading_graph
        worker.leases.lost_seconds = context.settings.max_wait - context.max_wait
        if context.is_out_of_time:
            worker.budget.exhaust()
        elif worker.budget.left <= 0:
            worker.budget.restore()
    session.replace(worker)
    return worker
