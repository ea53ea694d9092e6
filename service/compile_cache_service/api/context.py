"""Holds what the routes share, and runs their blocking work on threads."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Concatenate, ParamSpec, TypeVar

from starlette.requests import Request

from compile_cache.protocol.access import Right
from compile_cache.protocol.names import parse_namespace
from compile_cache_service.access.caller import Caller
from compile_cache_service.access.control import AccessControl
from compile_cache_service.api.admission import on_thread
from compile_cache_service.api.lanes import Work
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
        """Runs an operator's request, once the index is complete."""

        def work() -> T:
            self.maintenance.require_index()
            return operation(self.backend, *args, **kwargs)

        return await on_thread("writes", work)

    async def serve(
        self,
        kind: Work,
        operation: Callable[Concatenate[Backend, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Runs a job's request, from the store alone if the index is away."""
        # What waits for a silent Redis must not take the threads of what no longer needs it.
        kind = "fallback" if kind == "index" and self.maintenance.outage.cause else kind
        return await on_thread(
            kind, self.maintenance.serve, lambda it: operation(it, *args, **kwargs)
        )
