"""Sends bytes that storage gives out piece by piece."""

import asyncio
import logging
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from itertools import islice

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from compile_cache_service.api import admission
from compile_cache_service.api.bodies import BYTES_CONTENT_TYPE
from compile_cache_service.errors import ServiceError, Unavailable

# Switching to a thread costs about as much as reading a chunk, so each switch reads several.
# With many streams open, it reads one, to save memory.
CHUNKS_PER_READ = 4
FEW_STREAMS = 8

log = logging.getLogger(__name__)


class Stream(Response):
    """A response that is read from storage as it is sent.

    It stops reading when the client hangs up. If storage fails, it closes the connection.
    """

    _running = 0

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
        # The client can use each blob of a lookup as it arrives, so none waits for the next.
        self._chunks_per_read = 1 if size is None else CHUNKS_PER_READ

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        hung_up = asyncio.ensure_future(_disconnection(receive))
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        chunks, lane = [self._start], admission.current.get().lane
        Stream._running += 1
        try:
            while chunks and not hung_up.done():
                for chunk in chunks:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                count = self._chunks_per_read if Stream._running <= FEW_STREAMS else 1
                chunks = await lane.run("reads", partial(list, islice(self._chunks, count)))
            if chunks:
                await lane.run("reads", self._chunks.close)
            else:
                await send({"type": "http.response.body"})
        except Unavailable as error:
            # An answer left unfinished closes the connection, which is how the client learns.
            log.warning("%r was cut short: %s", scope["path"], error)
        finally:
            Stream._running -= 1
            hung_up.cancel()


async def _disconnection(receive: Receive) -> None:
    with suppress(ServiceError):  # its token was revoked, or its body never came
        while (await receive())["type"] != "http.disconnect":
            pass
