"""What routes work with."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from compile_cache_service.access.caller import EVERY_RIGHT, Caller
from compile_cache_service.cache.upkeep import Upkeep
from compile_cache_service.settings import Settings
from compile_cache_service.storage.backend import Backend

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    settings: Settings
    backend: Backend
    upkeep: Upkeep
    publishers: Executor

    async def caller(self, request: Request) -> Caller:
        return Caller("", EVERY_RIGHT, request.client.host if request.client else "")

    async def run(
        self, operation: Callable[Concatenate[Backend, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs an operation on a complete index. Storage blocks, so it is off the event loop."""

        def on_complete_index() -> T:
            self.upkeep.require_index()
            return operation(self.backend, *args, **kwargs)

        return await run_in_threadpool(on_complete_index)
