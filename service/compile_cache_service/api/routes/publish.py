"""The routes by which jobs publish variants, and quarantine those that proved wrong."""

from fastapi import APIRouter, Request, Response

from compile_cache.protocol.entries import Publish, Published, Quarantine
from compile_cache_service.api.bodies import msgpack_response, read_message
from compile_cache_service.api.context import Context
from compile_cache_service.cache.publish import publish, quarantine


def publish_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1/namespaces/{namespace}")

    @router.post("/publish")
    async def post_publish(request: Request) -> Response:
        caller, namespace = context.authorize(request, "write")
        offers = (await read_message(request, Publish)).offers
        chain = context.access.chain(namespace)
        verdicts = await context.serve(
            "writes", publish, context.publishers, chain, offers, caller.name
        )
        return msgpack_response(Published(verdicts))

    @router.post("/quarantine")
    async def post_quarantine(request: Request) -> Response:
        # It removes entries, so a token that may only read could empty the cache with it.
        caller, namespace = context.authorize(request, "write")
        message = await read_message(request, Quarantine)
        await context.serve("writes", quarantine, namespace, message, caller.name)
        return Response(status_code=204)

    return router
