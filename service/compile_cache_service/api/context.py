"""What routes work with."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Concatenate, ParamSpec, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from compile_cache_service.access.authority import Authority
from compile_cache_service.access.caller import Caller
from compile_cache_service.cache.upkeep import Upkeep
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
    # Set once the server has been told to stop.
    draining: threading.Event = field(default_factory=threading.Event)

    async def caller(self, request: Request) -> Caller:
        """Their token is valid. It is for the route to check their rights."""
        caller: Caller = request.scope[CALLER]
        return caller

    async def run(
        self, operation: Callable[Concatenate[Backend, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs an operation on a complete index. Storage blocks, so it is off the event loop."""

        def on_complete_index() -> T:
            self.upkeep.require_index()
            return operation(self.backend, *args, **kwargs)

        return await run_in_threadpool(on_complete_index)
