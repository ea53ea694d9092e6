"""Holds the client's state in one process, from the first lookup until exit."""

import atexit
import multiprocessing.util
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from compile_cache.core import earlier_run, faults, pace
from compile_cache.core.catalog import Catalog
from compile_cache.core.connection import Connection, connect
from compile_cache.core.lease_renewer import LeaseRenewer
from compile_cache.core.leases import LeaseClient
from compile_cache.core.local import LocalCopy
from compile_cache.core.revocations import RevocationCheck
from compile_cache.core.stats import Stats
from compile_cache.core.uploader import REMOVED, Uploader
from compile_cache.core.wait_budget import WaitBudget
from compile_cache.errors import NotUploaded, ServerError
from compile_cache.keys import libraries
from compile_cache.log import logger, warn_once
from compile_cache.protocol.entries import Manifest, Ref, Source
from compile_cache.protocol.events import TOOLCHAIN, Event
from compile_cache.protocol.limits import MAX_TEXT_LENGTH
from compile_cache.protocol.usage import Remember
from compile_cache.settings import Settings, as_label, read_settings
from compile_cache.signing import Keyring


class Session:
    """Owns a process's back end, local copies, leases, uploads and statistics."""

    is_worker = False
    # A process that may be ended without warning waits for its uploads after each compile.
    uploads_at_once = False

    def __init__(self, settings: Settings, connection: Connection | None = None) -> None:
        self.settings = settings
        self.may_write = settings.mode != "read-only"
        self.source = Source(
            job=settings.job,
            rank=settings.rank or _distributed_rank(),
            host=as_label(socket.gethostname()),
            torch_version=as_label(str(getattr(sys.modules.get("torch"), "__version__", ""))),
        )
        libraries.vouch_for(settings.vouched_for)
        self.keyring = Keyring(settings.signing_key_file, settings.trusted_keys)
        connection = connection or connect(settings)
        self.backend, self.local = connection.backend, connection.local
        self.recorder, self.prefetch = connection.recorder, connection.prefetch
        self.budget = WaitBudget(settings.timeout, connection.fetcher.probe)
        self.catalog = Catalog(self.prefetch, self.budget, self.keyring, self.send)
        self.renewer = LeaseRenewer(self.backend, self.local)
        self.leases = LeaseClient(settings, self.backend, self.budget, self.renewer)
        self.uploader = Uploader(
            self.backend,
            # A worker leaves the outbox to the job's uploader.
            self.local if self.may_write and not self.is_worker else None,
            self.source,
            self.recorder,
            self._upload_failed,
            self._usage_news,
        )
        self._revocations = None if self.is_worker else RevocationCheck(self.backend, self.local)
        # Another hit on one of these variants saves nothing, as PyTorch alone would reuse it too.
        self.paid_for: set[tuple[Ref, str]] = set()
        # Each stores something that is worth storing only if the job ends without it.
        self.at_exit: dict[object, Callable[[], None]] = {}
        self._started = time.time()
        self._has_news = False
        self._left_behind: set[tuple[Ref, str]] = set()
        self._open_in: int | None = os.getpid()

    def _usage_news(self, final: bool) -> Remember | None:
        recalled = [] if self.backend.has_news_of_usage() else self.prefetch.usages
        return self.catalog.usage.news(recalled, final=final)

    def send(self, copy: LocalCopy) -> None:
        if self.may_write:
            self.local.enqueue(copy.manifest)
            self.uploader.notice_outbox()

    def store(self, copy: LocalCopy, data: bytes) -> None:
        self.local.store(copy, data)
        if copy.own:
            self._has_news = True
            self.uploader.notice_outbox()

    def compile_ended(self) -> None:
        is_daemon = multiprocessing.current_process().daemon  # its pool may end it at any time
        has_news, self._has_news = self._has_news, False
        is_urgent = (is_daemon or (self.uploads_at_once and has_news)) and not self.is_worker
        if is_urgent and self.budget.left > 0 and not self.uploader.flush(self.budget):
            self._count_what_is_left()

    def record(self, event: Event) -> None:
        if event.outcome == "hit":  # it is slow only if another process was still building it
            pace.waited_for_anothers_work(event.seconds)
        self.recorder.record(event)
        self.uploader.report(event)

    def stats(self) -> Stats:
        return self.recorder.stats(self.source.job, self.source.rank)

    def warn(self, error: Exception) -> None:
        if isinstance(error, ServerError):
            warn_once(
                "server",
                f"the cache at {self.settings.url} failed: {error}. The job compiles as usual.",
            )
        else:
            warn_once("client", f"{describe(error)}. The job compiles as usual.")

    def count_hook_faults(self) -> None:
        while faults.unreported:
            hook, message, details = faults.unreported.pop(0)
            warn_once("client", f"{message}. The job compiles as usual.")
            logger.debug("%s", details)
            reason = as_label(" ".join(message.split()), MAX_TEXT_LENGTH)
            self.record(
                Event(outcome="error", kind="hook", time=time.time(), function=hook, reason=reason)
            )

    def close(self) -> None:
        # A forked child inherits its parent's exit handlers, and multiprocessing calls them twice.
        if self._open_in != os.getpid():
            return
        self._open_in = None
        with self.recorder.timing("client_seconds"):
            deadline = time.monotonic() + self.settings.timeout
            while self.at_exit and self.budget.left > 0 and time.monotonic() < deadline:
                self.at_exit.popitem()[1]()
            if not self.uploader.close(self.budget):
                self.warn(ServerError("it is too slow"))
            self._count_what_is_left()
            self.renewer.close(self.budget)
            if self._revocations:
                self._revocations.finish(self.budget)
            self.recorder.explain_main_miss(self._explain)
        self.print_summary()

    def _explain(self, miss: Event) -> str:
        try:
            return earlier_run.explain(miss, self.prefetch, self.catalog.usage.used, self.budget)
        except Exception as error:  # `cachectl jobs` can still tell
            logger.debug("the miss was not explained", exc_info=error)
            return ""

    def print_summary(self, moment: str = "") -> None:
        # The job may have closed its stderr.
        with suppress(OSError, ValueError):
            rank = f" (rank {self.source.rank})" if self.source.rank else ""
            sys.stderr.write(f"compile-cache{rank}{moment}: {self.stats().summary()}\n")

    def _count_what_is_left(self) -> None:
        """Counts this process's results that are not uploaded. The next job here will send them."""
        waits = NotUploaded("it was not uploaded, and waits on this machine for the next run")
        with suppress(OSError):
            for copy in self.local.outbox():
                manifest, name = copy.manifest, (copy.manifest.ref, copy.manifest.variant)
                is_ours = manifest.writer == self.source and copy.time >= self._started
                if is_ours and name not in self._left_behind:
                    self._left_behind.add(name)
                    error = waits if self.local.has_blob(manifest.blob) else NotUploaded(REMOVED)
                    self._record_store_failure(error, manifest)

    def _upload_failed(self, error: Exception, entry: Manifest | Ref | None) -> None:
        self.warn(error)
        if entry:
            self._record_store_failure(error, entry)

    def _record_store_failure(self, error: Exception, entry: Manifest | Ref) -> None:
        if entry.kind == TOOLCHAIN:
            return
        self.record(
            Event(
                outcome="store_failure",
                kind=entry.kind,
                time=time.time(),
                key=entry.key,
                function=getattr(entry, "function", ""),
                reason=describe(error),
            )
        )


def describe(error: Exception) -> str:
    """Returns one line for an event or a warning."""
    text = f"the cache failed: {error}" if isinstance(error, ServerError) else repr(error)
    if isinstance(error, NotUploaded):
        text = f"a result is not stored: {error}"
    return as_label(" ".join(text.split()), MAX_TEXT_LENGTH)


def _distributed_rank() -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    return 0


_lock = threading.Lock()
# Once the settings have been read, this holds the session, or None if the cache is off.
_current: list[Session | None] = []


def current() -> Session | None:
    if not _current:
        with _lock:
            if not _current:
                _current.append(_start())
    return _current[0]


def started() -> Session | None:
    return _current[0] if _current else None


def replace(session: Session | None) -> None:
    """Sets the session of a compile worker, which takes its settings from the job."""
    _current[:] = [session]


def end() -> None:
    """Closes the session, so that the next lookup reads the settings again."""
    with _lock:
        if _current and (session := _current.pop()):
            session.close()


def _start() -> Session | None:
    try:
        settings = read_settings(os.environ)
        if settings is None:
            return None
        session = Session(settings)
    except Exception as error:
        warn_once("settings", f"the cache is off: {error}. The job compiles as usual.")
        return None
    atexit.register(session.close)
    # A multiprocessing child leaves through os._exit, which skips atexit.
    multiprocessing.util.Finalize(None, session.close, exitpriority=-100)
    return session


def _forget_parent() -> None:
    """Drops the session in a forked child, which lacks its threads and must not use its sockets."""
    global _lock
    _lock = threading.Lock()
    _current.clear()


faults.listeners.append(lambda: session.count_hook_faults() if (session := started()) else None)
os.register_at_fork(after_in_child=_forget_parent)
