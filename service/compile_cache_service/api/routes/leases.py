"""The routes by which one rank compiles and the others wait."""

from fastapi import APIRouter, Request, Response

from compile_cache.protocol.leases import Claim, Renewal
from compile_cache_service.api.bodies import msgpack_response, read_message
from compile_cache_service.api.context import Context
from compile_cache_service.cache import leases


def lease_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1/namespaces/{namespace}/leases")

    @router.post("/claim")
    async def post_claim(request: Request) -> Response:
        caller, namespace = context.authorize(request, "read")
        claim = await read_message(request, Claim)
        # A reader may wait for others, but nobody waits for a reader.
        claim.take &= caller.may("write", namespace)
        chain = context.access.chain(namespace)
        return msgpack_response(await context.serve("index", leases.claim, chain, claim))

    @router.post("/renew")
    async def post_renew(request: Request) -> Response:
        _, namespace = context.authorize(request, "write")
        await context.serve("index", leases.renew, namespace, await read_message(request, Renewal))
        return Response(status_code=204)

    return router
