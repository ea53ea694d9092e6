"""What a request holds while it runs: its lane, its memory and its token's check."""

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from starlette.types import Message, Receive

from compile_cache_service.api.lanes import Lane, Work
from compile_cache_service.errors import TooSlow

T = TypeVar("T")

# A body has this long, and more for as long as it keeps up this rate.
BODY_SECONDS = 30.0
BODY_BYTES_PER_SECOND = 64 << 10


class Admission:
    def __init__(self, lane: Lane, receive: Receive, check_token: Callable[[], None]) -> None:
        """`check_token` raises if the token has been revoked or has expired since."""
        self.lane = lane
        self._receive = receive
        self._check_token = check_token
        self._seconds_left = BODY_SECONDS
        self._has_body = self._is_late = False
        self._reserved = 0

    async def receive(self) -> Message:
        if self._has_body:
            return await self._receive()
        start = time.monotonic()
        # A bare timer, because anyio's `fail_after` costs a tenth of a lookup.
        loop = asyncio.get_running_loop()
        timer = loop.call_later(self._seconds_left, self._give_up, asyncio.current_task())
        try:
            message = await self._receive()
        except asyncio.CancelledError:
            if not self._is_late:
                raise
            raise TooSlow(f"the body stalled for {BODY_SECONDS:g} s, or came too slowly") from None
        finally:
            timer.cancel()
        earned = len(message.get("body", b"")) / BODY_BYTES_PER_SECOND
        self._seconds_left = min(
            BODY_SECONDS, self._seconds_left + earned - (time.monotonic() - start)
        )
        if not message.get("more_body"):
            self._has_body = True
            self._check_token()
        return message

    def _give_up(self, task: "asyncio.Task[object] | None") -> None:
        self._is_late = task is not None and task.cancel()

    async def reserve(self, size: int) -> None:
        if not self._reserved:
            await self.lane.reserve(size)
            self._reserved = size

    async def run(self, kind: Work, work: Callable[[], T]) -> T:
        """Storage blocks, so work runs on a thread. The token is checked when its turn has come."""

        def checked() -> T:
            self._check_token()
            return work()

        return await self.lane.run(kind, checked)

    def end(self) -> None:
        self.lane.release(self._reserved)


# `AuthMiddleware` sets this for every request.
current: ContextVar[Admission] = ContextVar("admission")


async def on_thread(kind: Work, work: Callable[..., T], *arguments: object) -> T:
    return await current.get().run(kind, lambda: work(*arguments))
