"""Sends entries and events to the server in the background."""

import functools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec

from compile_cache.backends.base import USEFUL_BYTES_PER_SECOND, Backend
from compile_cache.core import launch
from compile_cache.core.local import LocalCopy, LocalTier
from compile_cache.core.stats import StatsRecorder
from compile_cache.core.wait_budget import QUICK_SECONDS, Backoff, WaitBudget
from compile_cache.errors import (
    NotUploaded,
    ServerBusy,
    ServerDenial,
    ServerError,
    ServerRefusal,
    ServerUnreachable,
)
from compile_cache.log import logger, warn_once
from compile_cache.protocol.entries import Blob, Manifest, Offer, Quarantine, Ref, Source, Verdict
from compile_cache.protocol.events import TOOLCHAIN, Event, Report
from compile_cache.protocol.limits import MAX_BATCH, MAX_MESSAGE_BYTES, MAX_USUAL_REPORT_BYTES, MIB
from compile_cache.protocol.usage import Remember
from compile_cache.settings import as_label, script_name
from compile_cache.stores.request_pool import RequestPool

T = TypeVar("T")

REMOVED = "it was removed from this machine before its upload"

_KEPT_EVENTS = 10_000
# Events are batched for this long, so that a graph's hundred kernels make one report.
_REPORT_DELAY = 1.0
# The server can store this many entries in parallel, so each request is answered soon.
_ENTRIES_AT_ONCE = 32
_SMALL_BYTES = 2 * MIB
# A request that makes several calls to a distant object store normally takes this long.
_STORE_SECONDS = 0.9
_MAX_FLUSH_SECONDS = 30.0
_WATCH_SECONDS = 600.0


def _batches(
    messages: Iterable[T], limit: int = MAX_BATCH, max_bytes: int = MAX_MESSAGE_BYTES // 2
) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for message in messages:
        length = len(msgspec.msgpack.encode(message))
        if batch and (len(batch) == limit or size + length > max_bytes):
            yield batch
            batch, size = [], 0
        batch.append(message)
        size += length
    if batch:
        yield batch


class Uploader:
    """Runs the thread that drains the outbox and sends events, quarantines and usage records."""

    def __init__(
        self,
        backend: Backend,
        local: LocalTier | None,
        source: Source,
        recorder: StatsRecorder,
        on_failure: Callable[[Exception, Manifest | Ref | None], None],
        usage_news: Callable[[bool], Remember | None],
    ) -> None:
        """Starts the thread. `local` is None for a job that may not write.

        The outbox may hold earlier jobs' work. `usage_news` is told whether the job is ending.
        """
        self._backend = backend
        self._local = local
        self._source = source
        self._recorder = recorder
        self._on_failure = on_failure
        self._usage_news = usage_news
        self._started = time.time()
        self._launch, self._script = launch.identity(os.environ), as_label(script_name())
        self._watch_until = 0.0
        self._reported_at = -math.inf
        self._events: deque[Event] = deque()
        self._quarantines: deque[Quarantine] = deque()
        self._wake = threading.Event()
        self._closing = threading.Event()
        # Each is set once a round that began after it was added has ended.
        self._awaited: deque[threading.Event] = deque()
        self._pool = RequestPool()
        # The uploads' progress justifies the job's waiting for them until this time.
        self._useful_until = 0.0
        # The thread starts now, because Python may refuse new threads during exit.
        threading.Thread(target=self._run, name="compile-cache-uploader", daemon=True).start()

    def notice_outbox(self) -> None:
        if self._local:
            self._pool.grow()
            self._wake.set()

    def watch_outbox(self) -> None:
        """Polls the outbox for a while, since compile workers report only when their task ends."""
        self._watch_until = time.monotonic() + _WATCH_SECONDS

    def report(self, event: Event) -> None:
        if len(self._events) < _KEPT_EVENTS:
            self._events.append(event)

    def quarantine(self, request: Quarantine) -> None:
        self._quarantines.append(request)
        self._wake.set()

    def close(self, budget: WaitBudget) -> bool:
        return self.flush(budget, is_last=True)

    def flush(self, budget: WaitBudget, *, is_last: bool = False) -> bool:
        """Sends what is left, for as long as that makes progress. Returns False if it gave up."""
        start, done = time.monotonic(), threading.Event()
        self._awaited.append(done)
        if is_last:
            self._closing.set()
        self._wake.set()
        return budget.wait(
            done, lambda: min(max(0.0, self._useful_until - start), _MAX_FLUSH_SECONDS)
        )

    def _run(self) -> None:
        backoff = Backoff()
        outbox_changed = True
        while True:
            last_round, awaited = self._closing.is_set(), len(self._awaited)
            pause = None
            try:
                try:
                    self._write(outbox_changed or bool(awaited))
                finally:  # a server that takes no entries may still take reports
                    if (
                        awaited
                        or time.monotonic() >= self._reported_at + self._backend.report_seconds
                    ):
                        self._send_events()
                self._send_usage(last_round)
                backoff.reset()
            except ServerBusy as busy:
                time.sleep(busy.retry_seconds)
                continue
            except Exception as error:
                self._on_failure(error, None)
                pause = backoff.after(error)
            for _ in range(awaited):
                self._awaited.popleft().set()
            if last_round:
                return
            outbox_changed = self._rest(pause)

    def _rest(self, after_failure: float | None) -> bool:
        """Sleeps until the next round, and returns whether the outbox needs another look."""
        deadline = time.monotonic() + (after_failure or 0.0)
        while self._wake.wait(max(0.0, deadline - time.monotonic()) or _REPORT_DELAY):
            self._wake.clear()
            if self._awaited or time.monotonic() >= deadline:
                return True
        return after_failure is not None

    def _write(self, outbox_changed: bool) -> None:
        if self._backend.refuses_writes:
            return
        try:
            self._send_quarantines()
            if outbox_changed or time.monotonic() < self._watch_until:
                self._send_outbox()
        except ServerDenial as denial:
            self._backend.refuses_writes = True
            warn_once(
                "server",
                f"the cache will not store what this job compiles: {denial}. "
                f"{self._backend.remedy_for_denial}, or set COMPILE_CACHE_MODE=read-only.",
            )

    def _send_usage(self, last_round: bool) -> None:
        if self._local is None or self._backend.refuses_writes:
            return
        try:
            if news := self._usage_news(last_round):
                self._timed(lambda: self._backend.remember(news), _STORE_SECONDS)
        except ServerError as error:  # it is only a hint
            logger.debug("the job's usage was not recorded", exc_info=error)

    def _send_quarantines(self) -> None:
        while self._quarantines:
            self._timed(lambda: self._backend.quarantine(self._quarantines[0]))
            self._quarantines.popleft()

    def _send_events(self) -> None:
        for batch in _batches(self._events.copy(), max_bytes=MAX_USUAL_REPORT_BYTES // 2):
            # Events are dropped before they are sent, since a report sent twice would count twice.
            for _ in batch:
                self._events.popleft()
            report, self._reported_at = (
                Report(self._source, batch, self._started, self._launch, self._script),
                time.monotonic(),
            )
            try:
                self._timed(lambda: self._backend.report(report))  # noqa: B023
            except (ServerBusy, ServerUnreachable):
                self._events.extendleft(reversed(batch))
                raise

    def _send_outbox(self) -> None:
        if (local := self._local) is None:
            return
        # The oldest go first, so a graph's kernels are there before any reader finds the graph.
        copies = sorted(local.outbox(self._lost), key=lambda copy: copy.time)
        for batch in _batches(copies, _ENTRIES_AT_ONCE):
            try:
                self._send_batch(local, batch)
            except ServerRefusal:
                self._send_singly(local, batch)
        if copies:
            local.prune_if_overfull()

    def _lost(self, entry: Manifest | Ref) -> None:
        self._on_failure(NotUploaded(REMOVED), entry)

    def _send_singly(self, local: LocalTier, copies: list[LocalCopy]) -> None:
        """Finds the entry that the server will not take, so that it does not block the rest."""
        for copy in copies:
            try:
                self._send_batch(local, [copy])
            except ServerRefusal as refusal:
                local.dequeue(copy.manifest)
                self._on_failure(refusal, copy.manifest)

    def _send_batch(self, local: LocalTier, copies: list[LocalCopy]) -> None:
        # A replacement's blob goes up unasked: the server may hold a damaged one of that name.
        lacking = [copy for copy in copies if copy.replace]
        lacking += self._offer(local, [copy for copy in copies if not copy.replace])
        # Large blobs go one by one, as each is held in memory.
        small = [copy for copy in lacking if copy.manifest.blob.size <= _SMALL_BYTES]
        large = [copy for copy in lacking if copy.manifest.blob.size > _SMALL_BYTES]
        upload = functools.partial(self._upload, local)
        sent = {*self._pool.map(upload, small), *map(upload, large)}
        uploaded = [copy for copy in lacking if copy.manifest.blob in sent]
        if self._offer(local, uploaded):
            raise ServerError("it lost a blob that it had just accepted")

    def _upload(self, local: LocalTier, copy: LocalCopy) -> Blob | None:
        blob = copy.manifest.blob
        if (data := local.read_blob(blob)) is None:
            local.dequeue(copy.manifest)
            self._lost(copy.manifest)
            return None
        self._timed(lambda: self._backend.upload(blob, data), _STORE_SECONDS)
        self._backend.written_at = time.monotonic()
        self._useful_until += len(data) / USEFUL_BYTES_PER_SECOND
        return blob

    def _offer(self, local: LocalTier, copies: list[LocalCopy]) -> list[LocalCopy]:
        """Offers the manifests, and returns the copies whose blobs the server lacks."""
        if not copies:
            return []
        offers = [Offer(copy.manifest, copy.age_seconds, copy.replace) for copy in copies]
        verdicts: list[Verdict] = self._timed(lambda: self._backend.publish(offers), _STORE_SECONDS)
        self._backend.written_at = time.monotonic()
        results = (
            v for v, it in zip(verdicts, offers, strict=True) if it.manifest.kind != TOOLCHAIN
        )
        self._recorder.add("stores", [*results].count("stored"))
        lacking = []
        for copy, verdict in zip(copies, verdicts, strict=True):
            if verdict == "needs_blob":
                lacking.append(copy)
                continue
            local.dequeue(copy.manifest)
            if verdict in ("purged", "quarantined"):
                local.remove(copy.manifest)
        return lacking

    def _timed(self, request: Callable[[], T], ordinary: float = QUICK_SECONDS) -> T:
        start = time.monotonic()
        result = request()
        if (end := time.monotonic()) - start <= ordinary:
            self._useful_until = max(self._useful_until, end)
        return result
