"""Runs the service until it is told to stop."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from types import FrameType

import uvicorn

from compile_cache_service import listener, logs, workers
from compile_cache_service.access.control import AccessControl
from compile_cache_service.api.app import create_app
from compile_cache_service.api.context import Context
from compile_cache_service.api.request_metrics import shared_by_workers
from compile_cache_service.cache.admin.purge import finish_abandoned
from compile_cache_service.cache.maintenance.background import MaintenanceThreads
from compile_cache_service.cache.maintenance.gc import GarbageCollector
from compile_cache_service.errors import Invalid, ServiceError
from compile_cache_service.joined_writes import JoiningProtocol
from compile_cache_service.reports.background import StatisticsThread
from compile_cache_service.reports.rollups import count_evictions
from compile_cache_service.settings import Settings
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.factory import open_backend

PUBLISH_THREADS = 32
DRAIN_SECONDS = 20
# What a worker has, after draining, to close its storage.
CLOSE_SECONDS = 8
# Longer than a compile between two lookups, and than load balancers keep a connection idle.
KEEP_ALIVE_SECONDS = 620
GC_ALLOCATIONS = 20_000
REUSED_BLOCK_BYTES = 8 << 20
# What a closed TLS connection has to send its last bytes.
TLS_LINGER_SECONDS = 2

log = logging.getLogger(__name__)


def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    """Runs the server, and calls `announce` with its URL once it accepts connections."""
    _prepare_process(settings)
    listener.check_certificate(settings)
    with listener.bind(settings) as port:
        with open_storage(settings) as (backend, access):
            _check_exposure(settings, port, access)
            listener.listen(settings, port)
            announce(listener.url(settings, port))
            if settings.workers == 1:
                answer_requests(settings, port, backend, access)
                return
        stop_seconds = settings.drain_delay_seconds + DRAIN_SECONDS + CLOSE_SECONDS
        with shared_by_workers():
            workers.supervise(
                settings.workers, partial(_work, settings, port), stop_seconds, port.close
            )


def _prepare_process(settings: Settings) -> None:
    logs.configure(settings.log_format)
    listener.allow_many_connections()
    # After draining, uvicorn raises the signal again. Exiting lets storage close in order.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: sys.exit(0))


@contextmanager
def open_storage(settings: Settings) -> Iterator[tuple[Backend, AccessControl]]:
    with (
        open_backend(settings.storage, settings.max_events) as backend,
        closing(AccessControl(backend, settings.admin_token, settings.admin_name)) as access,
    ):
        yield backend, access


def _check_exposure(settings: Settings, port: socket.socket, access: AccessControl) -> None:
    if not (listener.is_loopback(port) or access.asks_for_tokens or settings.allow_unauthenticated):
        raise Invalid(
            f"{settings.host} is not a loopback address, and whoever can reach this server can "
            "run code in every job that uses it; add --admin-token-file to ask for tokens or, on "
            "a trusted network, --allow-unauthenticated"
        )


def _work(settings: Settings, port: socket.socket) -> None:
    _prepare_process(settings)
    try:
        with open_storage(settings) as (backend, access):
            _check_exposure(settings, port, access)
            answer_requests(settings, port, backend, access)
    except ServiceError as error:
        log.error("a worker cannot start: %s", error)
        sys.exit(1)


def answer_requests(
    settings: Settings,
    port: socket.socket,
    backend: Backend,
    access: AccessControl,
    draining: threading.Event | None = None,
) -> None:
    """Returns after a signal, or once `draining` is set."""
    on_evicted = partial(count_evictions, backend)
    collector = GarbageCollector(backend, settings.retention, access.chain, on_evicted)
    with (
        closing(MaintenanceThreads(collector, partial(finish_abandoned, backend))) as maintenance,
        closing(StatisticsThread(backend, settings, access.chain)) as statistics,
        ThreadPoolExecutor(PUBLISH_THREADS, "publish") as publishers,
    ):
        context = Context(
            settings=settings,
            backend=backend,
            access=access,
            collector=collector,
            maintenance=maintenance,
            statistics=statistics,
            publishers=publishers,
            draining=draining or threading.Event(),
        )
        config = uvicorn.Config(
            create_app(context, listener.is_loopback(port)),
            log_config=None,
            access_log=False,
            server_header=False,
            http=JoiningProtocol,
            ws="none",
            backlog=listener.BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
        )
        _tune_memory()
        _DrainingServer(config, context).run([port])


def _tune_memory() -> None:
    # With the defaults, much of a busy server's time goes into looking for cycles.
    gc.freeze()
    gc.set_threshold(GC_ALLOCATIONS)
    # Once glibc has freed a block this large it keeps smaller ones for reuse (see mallopt(3)).
    # Until then it returns a download's chunks to the kernel, and faults each page in again.
    bytes(REUSED_BLOCK_BYTES)
    # A lookup changes threads several times, and each time may wait this long for a busy one.
    sys.setswitchinterval(0.0002)


def _exit_within(seconds: float) -> None:
    """Threads that wait for a silent S3 cannot be stopped, and any step may be cut off."""

    def leave() -> None:
        log.warning("storage did not answer in time, so the server exits without it")
        os._exit(0)

    timer = threading.Timer(seconds, leave)
    timer.daemon = True
    timer.start()


class _DrainingServer(uvicorn.Server):
    """Fails /readyz, and goes on serving for the drain delay, before it closes the port."""

    def __init__(self, config: uvicorn.Config, context: Context) -> None:
        super().__init__(config)
        self._context = context
        self._close_at: float | None = None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        self._context.draining.set()

    async def on_tick(self, counter: int) -> bool:
        is_told = await super().on_tick(counter) or self._context.draining.is_set()
        if not (is_told or workers.is_orphan()):
            return False
        if self._close_at is None:
            self._context.draining.set()
            log.info("the server is draining its connections")
            self._close_at = time.monotonic() + self._context.settings.drain_delay_seconds
            if not self._context.backend.is_visit:
                _exit_within(
                    self._context.settings.drain_delay_seconds + DRAIN_SECONDS + CLOSE_SECONDS
                )
        return self.force_exit or time.monotonic() >= self._close_at

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        closing_down = asyncio.ensure_future(super().shutdown(sockets))
        # Closing TLS waits for the client's own goodbye, which an idle job never says.
        while self.config.is_ssl and not closing_down.done():
            await asyncio.sleep(0)
            transports = [connection.transport for connection in self.server_state.connections]
            closed = [transport for transport in transports if transport.is_closing()]
            await asyncio.wait([closing_down], timeout=TLS_LINGER_SECONDS)
            for transport in closed:
                transport.abort()
        await closing_down
