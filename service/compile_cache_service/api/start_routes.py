"""The routes that a job uses as it starts: what to fetch ahead, and which copies to drop."""

import asyncio
import logging
import random

from fastapi import APIRouter, Request, Response
from starlette.background import BackgroundTask

from compile_cache.protocol.access import Right
from compile_cache.protocol.names import parse_namespace
from compile_cache.protocol.revocations import Holdings, Revocations
from compile_cache.protocol.usage import Recall, Recalled, Remember
from compile_cache_service.api.bodies import msgpack_response, read_message
from compile_cache_service.api.context import Context
from compile_cache_service.cache import usage
from compile_cache_service.cache.revocations import revocations
from compile_cache_service.cache.selection import parsed
from compile_cache_service.errors import Unavailable

_ATTEMPTS = 8

log = logging.getLogger(__name__)


def start_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1/namespaces/{namespace}")

    async def chain_for(request: Request, right: Right, namespace: str) -> tuple[str, ...]:
        namespace = parsed(parse_namespace, namespace)
        (await context.caller(request)).require(right, namespace)
        return context.access.policy.chain(namespace)

    async def remember(namespace: str, message: Remember) -> None:
        try:
            for name in message.names:
                for attempt in range(_ATTEMPTS):
                    if await context.run(usage.remember, namespace, name, message.usage):
                        break
                    await asyncio.sleep(random.uniform(0, 0.05 * 2**attempt))
        except Unavailable as error:
            log.info("a job's usage was not recorded: %s", error)

    @router.post("/usage/recall")
    async def post_recall(namespace: str, request: Request) -> Response:
        chain = await chain_for(request, "read", namespace)
        names = (await read_message(request, Recall)).names
        return msgpack_response(Recalled(await context.run(usage.recall, chain, names)))

    @router.post("/usage/remember")
    async def post_remember(namespace: str, request: Request) -> Response:
        chain = await chain_for(request, "write", namespace)
        message = await read_message(request, Remember)
        # The job is exiting, and need not wait while its ranks take turns at one object.
        return Response(status_code=202, background=BackgroundTask(remember, chain[0], message))

    @router.post("/revocations")
    async def post_revocations(namespace: str, request: Request) -> Response:
        chain = await chain_for(request, "read", namespace)
        refs = (await read_message(request, Holdings)).refs
        return msgpack_response(Revocations(await context.run(revocations, chain, refs)))

    return router
