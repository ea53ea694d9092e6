"""Sends bytes that storage gives out piece by piece."""

import asyncio
import logging
from collections.abc import Generator

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from compile_cache_service.api.bodies import BYTES_CONTENT_TYPE
from compile_cache_service.errors import Unavailable

log = logging.getLogger(__name__)


class Stream(Response):
    """Releases its source as soon as the client hangs up, and takes a storage fault calmly."""

    def __init__(
        self, chunks: Generator[bytes, None, None], *, start: bytes = b"", size: int | None = None
    ) -> None:
        self.status_code = 200
        self.media_type = BYTES_CONTENT_TYPE
        self.background = None
        length = {} if size is None else {"Content-Length": str(size)}
        self.init_headers({**length, "X-Content-Type-Options": "nosniff"})
        self._chunks = chunks
        self._start = start

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        hung_up = asyncio.ensure_future(_disconnection(receive))
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        chunk: bytes | None = self._start
        try:
            while chunk is not None and not hung_up.done():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
                chunk = await run_in_threadpool(next, self._chunks, None)
            if chunk is None:
                await send({"type": "http.response.body"})
            else:
                await run_in_threadpool(self._chunks.close)
        except Unavailable as error:
            # An answer left unfinished closes the connection, which is how the client learns.
            log.warning("%r was cut short: %s", scope["path"], error)
        finally:
            hung_up.cancel()


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
