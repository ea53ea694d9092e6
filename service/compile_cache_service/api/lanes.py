"""Gives each namespace threads and memory of its own, so that one cannot hold up another.

Within a lane, reads do not share threads with what waits for a lock.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Literal, TypeVar
from weakref import WeakValueDictionary

import anyio

from compile_cache.protocol.limits import MAX_MESSAGE_BYTES

T = TypeVar("T")
Work = Literal["index", "fallback", "reads", "writes"]

THREADS = 32
# After a very large request, its lane waits this many times as long before the next one, so that
# such requests slow few of the other lanes' lookups.
_REST_FACTOR, _LONGEST_REST_SECONDS = 200, 60.0
# A lane that has been alone for this long does not rest.
_ALONE_SECONDS = 10.0


class Lane:
    def __init__(self, name: str, lanes: "Lanes") -> None:
        self.name = name
        self._lanes = lanes
        self._threads: dict[Work, anyio.CapacityLimiter] = {}
        self._room = MAX_MESSAGE_BYTES
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def run(self, kind: Work, work: Callable[[], T]) -> T:
        if kind not in self._threads:
            self._threads[kind] = anyio.CapacityLimiter(THREADS)
        return await anyio.to_thread.run_sync(work, limiter=self._threads[kind])

    async def reserve(self, size: int) -> None:
        """Waits until the lane's large messages leave room for one more. `release` must follow."""
        self._waiting.append((size, turn := asyncio.get_running_loop().create_future()))
        self.release(0)
        try:
            await turn
        except asyncio.CancelledError:
            self.release(0 if turn.cancelled() else size)
            raise

    def release(self, size: int) -> None:
        self._room += size
        while self._waiting and self._waiting[0][0] <= self._room:
            size, turn = self._waiting.popleft()
            if not turn.cancelled():
                self._room -= size
                turn.set_result(None)

    def rest_after(self, seconds: float) -> float:
        is_alone = self._lanes.is_alone(self.name)
        return 0.0 if is_alone else min(_LONGEST_REST_SECONDS, _REST_FACTOR * seconds)

    @cached_property
    def _turn(self) -> asyncio.Lock:
        return asyncio.Lock()

    @asynccontextmanager
    async def paced(self) -> AsyncIterator[None]:
        """Surrounds a very large request. They take turns, with a rest after each."""
        await self._turn.acquire()
        start = time.monotonic()
        try:
            yield
        finally:
            rest = self.rest_after(time.monotonic() - start)
            # The callback keeps the lane alive while it rests.
            asyncio.get_running_loop().call_later(rest, lambda: self._turn.release())


class Lanes:
    """A lane lives for as long as it has work. Only the event loop's thread may use these."""

    def __init__(self) -> None:
        self._lanes: WeakValueDictionary[str, Lane] = WeakValueDictionary()
        # These are the last two lanes that jobs used, with the times.
        self._latest = self._before = ("", -_ALONE_SECONDS)

    def of_namespace(self, namespace: str) -> Lane:
        if namespace != self._latest[0]:
            self._before = self._latest
        self._latest = namespace, time.monotonic()
        return self._named(namespace)

    def of_operator(self, name: str) -> Lane:
        return self._named(f"operator {name}")

    def is_alone(self, name: str) -> bool:
        _, at = self._before if self._latest[0] == name else self._latest
        return time.monotonic() - at > _ALONE_SECONDS

    def _named(self, name: str) -> Lane:
        return self._lanes.get(name) or self._lanes.setdefault(name, Lane(name, self))
