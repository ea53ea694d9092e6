"""What routes work with."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Concatenate, ParamSpec, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from compile_cache.protocol.access import Right
from compile_cache.protocol.names import parse_namespace
from compile_cache_service.access.authority import Authority
from compile_cache_service.access.caller import Caller
from compile_cache_service.cache.selection import parsed
from compile_cache_service.cache.upkeep import Upkeep
from compile_cache_service.reports.keeper import Keeper
from compile_cache_service.settings import Settings
from compile_cache_service.storage.backend import Backend

P = ParamSpec("P")
T = TypeVar("T")

# Where `Entrance` leaves the caller in a request's scope.
CALLER = "compile_cache.caller"


@dataclass(frozen=True)
class Context:
    settings: Settings
    backend: Backend
    upkeep: Upkeep
    publishers: Executor
    access: Authority
    keeper: Keeper
    # Set once the server has been told to stop.
    draining: threading.Event = field(default_factory=threading.Event)

    async def caller(self, request: Request) -> Caller:
        """Their token is valid. It is for the route to check their rights."""
        caller: Caller = request.scope[CALLER]
        return caller

    async def admit(self, request: Request, right: Right) -> tuple[Caller, str]:
        """The caller and the path's namespace, if they have this right in it."""
        namespace = parsed(parse_namespace, request.path_params["namespace"])
        caller = await self.caller(request)
        caller.require(right, namespace)
        return caller, namespace

    async def run(
        self, operation: Callable[Concatenate[Backend, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs an operation on a complete index. Storage blocks, so it is off the event loop."""

        def on_complete_index() -> T:
            self.upkeep.require_index()
            return operation(self.backend, *args, **kwargs)

        return await run_in_threadpool(on_complete_index)
