"""The lookup, which every rank waits for."""

import itertools
from functools import partial

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from compile_cache.protocol.entries import Lookup
from compile_cache.protocol.limits import MAX_BLOB_BYTES
from compile_cache_service.api.bodies import BYTES_CONTENT_TYPE, read_message
from compile_cache_service.api.context import Context
from compile_cache_service.api.lookup_queue import LookupQueue
from compile_cache_service.cache.lookup import attach
from compile_cache_service.cache.lookup_batch import Question, answer_all


def lookup_route(context: Context) -> Route:
    """Starlette's plain route, as FastAPI's work on parameters would cost a third of the rate."""
    presign_above = context.settings.presign_above_bytes
    max_blob_bytes = MAX_BLOB_BYTES if presign_above is None else presign_above
    queue = LookupQueue(
        partial(answer_all, context.backend, context.upkeep, max_blob_bytes=max_blob_bytes)
    )

    async def post_lookup(request: Request) -> Response:
        _, namespace = await context.admit(request, "read")
        lookup = await read_message(request, Lookup)
        chain = context.access.policy.chain(namespace)
        start, rest = await queue.ask(Question(chain, tuple(lookup.refs), tuple(lookup.have)))
        if not rest:
            return Response(start, media_type=BYTES_CONTENT_TYPE)
        body = itertools.chain([start], attach(context.backend, rest))
        return StreamingResponse(body, media_type=BYTES_CONTENT_TYPE)

    return Route("/v1/namespaces/{namespace}/lookup", post_lookup, methods=["POST"])
