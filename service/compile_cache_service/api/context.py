"""Holds what the routes share, and runs their blocking work on threads."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from compile_cache.protocol.access import Right
from compile_cache.protocol.names import parse_namespace
from compile_cache_service.access.caller import Caller
from compile_cache_service.access.control import AccessControl
from compile_cache_service.cache.maintenance.background import MaintenanceThreads
from compile_cache_service.cache.maintenance.gc import GarbageCollector
from compile_cache_service.errors import parse_or_invalid
from compile_cache_service.reports.background import StatisticsThread
from compile_cache_service.settings import Settings
from compile_cache_service.storage.backend import Backend

P = ParamSpec("P")
T = TypeVar("T")

# Where `AuthMiddleware` leaves the caller in a request's scope.
CALLER = "compile_cache.caller"


@dataclass(frozen=True, kw_only=True)
class Context:
    """The long-lived parts of one worker process, which every route is given."""

    settings: Settings
    backend: Backend
    access: AccessControl
    collector: GarbageCollector
    maintenance: MaintenanceThreads
    statistics: StatisticsThread
    publishers: Executor
    # These run work that needs only the index, as the common threads may all be waiting for S3.
    index_threads: Executor
    # Set once the server has been told to stop.
    draining: threading.Event = field(default_factory=threading.Event)

    def caller(self, request: Request) -> Caller:
        """Returns the caller, whose token is valid. The route must still check their rights."""
        caller: Caller = request.scope[CALLER]
        return caller

    def authorize(self, request: Request, right: Right) -> tuple[Caller, str]:
        """Returns the caller and the path's namespace, or raises if they lack this right in it."""
        namespace = parse_or_invalid(parse_namespace, request.path_params["namespace"])
        caller = self.caller(request)
        caller.require(right, namespace)
        return caller, namespace

    async def run(
        self, operation: Callable[Concatenate[Backend, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs an operation once the index is complete. Storage blocks, so it runs on a thread."""
        return await run_in_threadpool(
            self._on_complete_index, partial(operation, self.backend, *args, **kwargs)
        )

    async def run_on_index(
        self, operation: Callable[Concatenate[Backend, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Does what `run` does, for an operation that never waits for the blob store."""
        work = partial(operation, self.backend, *args, **kwargs)
        return await self.on_index_thread(partial(self._on_complete_index, work))

    async def on_index_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.index_threads.submit(work))

    def _on_complete_index(self, work: Callable[[], T]) -> T:
        self.maintenance.require_index()
        return work()
