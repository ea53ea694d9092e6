"""The routes that a job uses as it starts: what to fetch ahead, what is absent, what to drop."""

import asyncio
import logging
import random

from fastapi import APIRouter, Request, Response
from starlette.background import BackgroundTask

from compile_cache.protocol.access import Right
from compile_cache.protocol.directory import Directory, DirectoryRequest
from compile_cache.protocol.revocations import Holdings
from compile_cache.protocol.usage import Recall, Recalled, Remember
from compile_cache_service.api.bodies import msgpack_response, read_message
from compile_cache_service.api.context import Context
from compile_cache_service.cache import prefetch_lists
from compile_cache_service.cache.key_directory import directory
from compile_cache_service.cache.revocations import revocations
from compile_cache_service.errors import ServiceError

_ATTEMPTS = 8
# A job's ranks start together, and one read of the store answers them all.
_SHARED_SECONDS = 2.0

log = logging.getLogger(__name__)


def startup_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1/namespaces/{namespace}")

    recalls: dict[tuple[tuple[str, ...], tuple[str, ...]], asyncio.Task[Recalled]] = {}
    listings: dict[tuple[str, ...], asyncio.Task[Directory]] = {}

    async def read_usages(chain: tuple[str, ...], names: list[str]) -> Recalled:
        try:
            return Recalled(await context.serve("reads", prefetch_lists.recall, chain, names))
        finally:
            loop = asyncio.get_running_loop()
            loop.call_later(_SHARED_SECONDS, recalls.pop, (chain, tuple(names)), None)

    def chain_for(request: Request, right: Right) -> tuple[str, ...]:
        _, namespace = context.authorize(request, right)
        return context.access.chain(namespace)

    async def remember(namespace: str, message: Remember) -> None:
        try:
            for name in message.names:
                for attempt in range(_ATTEMPTS):
                    if await context.serve(
                        "writes", prefetch_lists.remember, namespace, name, message.usage
                    ):
                        break
                    await asyncio.sleep(random.uniform(0, 0.05 * 2**attempt))
                for outdated in [asked for asked in recalls if name in asked[1]]:
                    del recalls[outdated]
        except ServiceError as error:
            log.info("a job's usage was not recorded: %s", error)

    @router.post("/usage/recall")
    async def post_recall(request: Request) -> Response:
        chain = chain_for(request, "read")
        names = (await read_message(request, Recall)).names
        if (asked := (chain, tuple(names))) not in recalls:
            recalls[asked] = asyncio.create_task(read_usages(chain, names))
        return msgpack_response(await asyncio.shield(recalls[asked]))

    @router.post("/usage/remember")
    async def post_remember(request: Request) -> Response:
        chain = chain_for(request, "write")
        message = await read_message(request, Remember)
        # The job is exiting, and need not wait while its ranks take turns at one object.
        return Response(status_code=202, background=BackgroundTask(remember, chain[0], message))

    @router.post("/revocations")
    async def post_revocations(request: Request) -> Response:
        chain = chain_for(request, "read")
        holdings = await read_message(request, Holdings)
        return msgpack_response(await context.serve("index", revocations, chain, holdings))

    @router.post("/directory")
    async def post_directory(request: Request) -> Response:
        chain = chain_for(request, "read")
        within = (await read_message(request, DirectoryRequest)).within_seconds
        if within is not None:
            return msgpack_response(await context.serve("index", directory, chain, within))
        # Ranks that ask together share one listing. The margin of their next request covers it.
        if chain not in listings:
            listings[chain] = asyncio.create_task(context.serve("index", directory, chain, None))
            listings[chain].add_done_callback(lambda _: listings.pop(chain))
        return msgpack_response(await asyncio.shield(listings[chain]))

    return router
