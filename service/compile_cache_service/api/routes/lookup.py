"""The lookup, which every rank waits for.

It is answered ahead of FastAPI, whose layers would cost as much as the lookup itself.
"""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from weakref import WeakValueDictionary

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from compile_cache.protocol.entries import Lookup
from compile_cache.protocol.limits import MAX_BLOB_BYTES
from compile_cache_service.api import admission
from compile_cache_service.api.bodies import BYTES_CONTENT_TYPE, read_message
from compile_cache_service.api.context import Context
from compile_cache_service.api.lanes import Lane
from compile_cache_service.api.problems import error_response
from compile_cache_service.api.routes.lookup_queue import LookupQueue
from compile_cache_service.api.streams import Stream
from compile_cache_service.cache.lookup import attach
from compile_cache_service.cache.lookup_batch import LookupRequest, LookupResponse, look_up_batch
from compile_cache_service.errors import ServiceError

# Each namespace uses one at a time.
_THREADS = 64

log = logging.getLogger(__name__)


class LookupRoute:
    """Answers lookups itself, and passes every other request on to FastAPI."""

    def __init__(self, others: ASGIApp, context: Context) -> None:
        self._others = others
        self._context = context
        self._route = Route("/v1/namespaces/{namespace}/lookup", self)
        presign_above = context.settings.presign_above_bytes
        self._max_blob_bytes = MAX_BLOB_BYTES if presign_above is None else presign_above
        self._threads = ThreadPoolExecutor(_THREADS, "lookup")
        # A lane has a second queue for an outage, as its first may be waiting for Redis.
        self._queues: WeakValueDictionary[tuple[str, bool], LookupQueue] = WeakValueDictionary()

    def _look_up(self, requests: Sequence[LookupRequest]) -> list[LookupResponse]:
        work = partial(look_up_batch, requests=requests, max_blob_bytes=self._max_blob_bytes)
        return self._context.maintenance.serve(work, checks_index=True)

    def _queue(self) -> LookupQueue:
        lane = admission.current.get().lane
        which = lane.name, bool(self._context.maintenance.outage.cause)
        if (queue := self._queues.get(which)) is None:
            queue = self._queues[which] = LookupQueue(
                self._look_up, self._threads, partial(_rest_after, lane)
            )
        return queue

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (match := self._route.path_regex.fullmatch(scope.get("path", ""))):
            return await self._others(scope, receive, send)
        scope["route"], scope["path_params"] = self._route, match.groupdict()
        request = Request(scope, receive)
        try:
            if scope["method"] != "POST":
                raise HTTPException(405, headers={"Allow": "POST"})
            response = await self._answer(request)
        except Exception as error:
            if not isinstance(error, ServiceError | ClientDisconnect | HTTPException):
                log.exception("a lookup failed")
            response = await error_response(request, error)
        return await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        context = self._context
        _, namespace = context.authorize(request, "read")
        lookup = await read_message(request, Lookup)
        chain = context.access.chain(namespace)
        found = await self._queue().submit(
            LookupRequest(chain, tuple(lookup.refs), tuple(lookup.have))
        )
        if found.rest:
            backend = context.backend
            if backend.fallback and context.maintenance.outage.cause:
                backend = backend.fallback.instead_of(backend)
            return Stream(attach(backend, found.rest), start=found.start)
        return Response(found.start, media_type=BYTES_CONTENT_TYPE)


def _rest_after(lane: Lane, answers: list[LookupResponse], seconds: float) -> float:
    return lane.rest_after(seconds) if any(answer.is_heavy for answer in answers) else 0.0
