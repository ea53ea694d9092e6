"""The client inside a compile worker, which acts for the job and may be killed at any time.

A worker asks the server itself. What it compiles goes into the job's outbox, and what it learns
travels back with its result, so the job uploads, counts and warns as for its own lookups.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any

from compile_cache import session
from compile_cache.local import Copy
from compile_cache.log import logger
from compile_cache.protocol.events import Event
from compile_cache.session import Session
from compile_cache.settings import Settings

_TRAFFIC = ("round_trips", "bytes_downloaded", "bytes_uploaded")


@dataclass(frozen=True)
class Briefing:
    """From the job, with each task."""

    settings: Settings
    out_of_patience: bool
    loading_graph: bool
    # What the job can still spare for waiting on other processes' compiles.
    max_wait: float


@dataclass(frozen=True)
class Debriefing:
    """To the job. It delivers itself when it is unpickled, as not every result is ever read."""

    events: list[Event]
    errors: list[Exception]
    traffic: dict[str, int]
    out_of_patience: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return _deliver, (self.events, self.errors, self.traffic, self.out_of_patience)


def _deliver(
    events: list[Event], errors: list[Exception], traffic: dict[str, int], out_of_patience: bool
) -> None:
    if (job := session.started()) is None:
        return
    for event in events:
        job.record(event)
        if event.outcome != "hit" and event.compile_seconds is None:
            job.leases.lost_seconds += event.waited_seconds
    for error in errors:
        job.warn(error)
    for name, amount in traffic.items():
        job.ledger.add(name, amount)
    if out_of_patience:
        job.patience.exhaust()
    job.uploader.notice_outbox()


class WorkerSession(Session):
    is_worker = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.loading_graph = False
        self._events: list[Event] = []
        self._errors: deque[Exception] = deque(maxlen=1)
        self._reported = dict.fromkeys(_TRAFFIC, 0)

    def send(self, copy: Copy) -> None:
        if self.may_write:
            self.local.enqueue(copy.manifest)

    def store(self, copy: Copy, data: bytes) -> None:
        self.local.store(copy, data)

    def record(self, event: Event) -> None:
        self._events.append(event)

    def warn(self, error: Exception) -> None:
        # Any other exception might not survive the journey.
        ours = type(error).__module__ == "compile_cache.errors"
        self._errors.append(error if ours else RuntimeError(repr(error)))

    def close(self) -> None:
        """Nothing is left to send."""

    def debrief(self) -> Debriefing:
        stats = self.stats()
        totals = {name: getattr(stats, name) for name in _TRAFFIC}
        traffic = {name: totals[name] - self._reported[name] for name in _TRAFFIC}
        debriefing = Debriefing(self._events, list(self._errors), traffic, self.patience.left <= 0)
        self._events, self._reported = [], totals
        self._errors.clear()
        return debriefing


def begin_task(briefing: Briefing | None) -> WorkerSession | None:
    """Makes this process a worker for the job. With no briefing, the cache is off in it."""
    worker = None
    if briefing is not None:
        previous = session.started()
        if isinstance(previous, WorkerSession) and previous.settings == briefing.settings:
            worker = previous
        else:
            try:
                worker = WorkerSession(briefing.settings)
            except Exception as error:
                logger.debug("the cache is off in a compile worker", exc_info=error)
    if worker and briefing:
        worker.loading_graph = briefing.loading_graph
        worker.leases.lost_seconds = briefing.settings.max_wait - briefing.max_wait
        if briefing.out_of_patience:
            worker.patience.exhaust()
        elif worker.patience.left <= 0:
            worker.patience.restore()
    session.replace(worker)
    return worker
