"""The JSON routes for tokens, read-through and the admin log."""

from fastapi import APIRouter, Request, Response

from compile_cache.protocol.access import Identity
from compile_cache_service.api.bodies import json_response
from compile_cache_service.api.context import Context


def access_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/whoami")
    async def get_identity(request: Request) -> Response:
        caller = await context.caller(request)
        return json_response(
            Identity(
                authenticated=bool(caller.name),
                name=caller.name,
                grants=dict(caller.grants),
                expires_at=caller.expires_at,
            )
        )

    return router
