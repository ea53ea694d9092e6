"""Gathers the lookups that arrive while one batch is being answered into the next batch.

A hop to a thread and a round trip to Redis each cost more than the rest of a lookup, so under load
they are shared. No lookup joins a batch that has begun, so none sees an older index than it would
alone, and an idle server answers at once.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

from compile_cache.protocol.limits import MAX_BATCH
from compile_cache_service.cache.lookup_batch import LookupRequest, LookupResponse

MAX_BATCH_LOOKUPS = 64

_Waiting = dict[LookupRequest, list["asyncio.Future[LookupResponse]"]]


class LookupQueue:
    """Answers one batch of lookups at a time. Equal lookups in a batch share one answer."""

    def __init__(
        self,
        look_up_batch: Callable[[Sequence[LookupRequest]], list[LookupResponse]],
        threads: Executor | None = None,
        rest_after: Callable[[list[LookupResponse], float], float] = lambda *_: 0.0,
    ) -> None:
        """`rest_after` gives the pause after a batch, from its answers and its seconds."""
        self._threads, self._rest_after = threads, rest_after
        self._look_up_batch = look_up_batch
        self._waiting: _Waiting = {}
        self._task: asyncio.Task[None] | None = None

    def submit(self, request: LookupRequest) -> "asyncio.Future[LookupResponse]":
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiting.setdefault(request, []).append(future)
        if self._task is None:
            self._task = loop.create_task(self._work())
        return future

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while batch := self._take():
            start = loop.time()
            try:
                answers = await loop.run_in_executor(
                    self._threads, self._look_up_batch, list(batch)
                )
            except Exception as error:
                # Those behind would only wait out the same timeout, one batch after another.
                failed, self._waiting = [*batch.values(), *self._waiting.values()], {}
                for future in (each for futures in failed for each in futures if not each.done()):
                    future.set_exception(error)
            else:
                for futures, answer in zip(batch.values(), answers, strict=True):
                    for future in futures:
                        if not future.done():
                            future.set_result(answer)
                if rest := self._rest_after(answers, loop.time() - start):
                    await asyncio.sleep(rest)
        self._task = None

    def _take(self) -> _Waiting:
        batch, refs = {}, 0
        for request, futures in self._waiting.items():
            batch[request] = futures
            refs += len(request.refs)
            if len(batch) == MAX_BATCH_LOOKUPS or refs >= MAX_BATCH:
                break
        for request in batch:
            del self._waiting[request]
        return batch
