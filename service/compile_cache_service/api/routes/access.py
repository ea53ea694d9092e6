"""The JSON routes for tokens, read-through and the admin log."""

import time
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from compile_cache.protocol.access import Identity, NewToken, ReadThrough, RevokeToken
from compile_cache.protocol.admin import JSON_CONTENT_TYPE
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache_service.access import audit, read_through, tokens
from compile_cache_service.api.admission import on_thread
from compile_cache_service.api.bodies import json_response, read_message
from compile_cache_service.api.context import Context


def access_routes(context: Context) -> APIRouter:
    """None of these routes needs the index, so a token can be revoked while Redis is down."""
    router = APIRouter(prefix="/v1")
    backend, access = context.backend, context.access

    @router.get("/whoami")
    async def get_identity(request: Request) -> Response:
        caller = context.caller(request)
        return json_response(
            Identity(
                authenticated=bool(caller.name),
                name=caller.name,
                grants=dict(caller.grants),
                expires_at=caller.expires_at,
            )
        )

    @router.post("/tokens")
    async def post_token(request: Request) -> Response:
        caller = context.caller(request)
        message = await read_message(request, NewToken, JSON_CONTENT_TYPE)
        response = json_response(
            await on_thread("writes", tokens.issue, backend, access, caller, message)
        )
        response.headers["Cache-Control"] = "no-store"
        return response

    @router.get("/tokens")
    async def get_tokens(request: Request) -> Response:
        caller = context.caller(request)
        return json_response(await on_thread("writes", tokens.listing, access, caller))

    @router.post("/tokens/revoke")
    async def post_revocation(request: Request) -> Response:
        caller = context.caller(request)
        name = (await read_message(request, RevokeToken, JSON_CONTENT_TYPE)).name
        return json_response(
            await on_thread("writes", tokens.revoke, backend, access, caller, name)
        )

    @router.post("/read-through")
    async def post_read_through(request: Request) -> Response:
        caller = context.caller(request)
        message = await read_message(request, ReadThrough, JSON_CONTENT_TYPE)
        return json_response(
            await on_thread("writes", read_through.link, backend, access, caller, message)
        )

    @router.get("/read-through")
    async def get_read_throughs(request: Request) -> Response:
        caller = context.caller(request)
        return json_response(await on_thread("writes", read_through.listing, access, caller))

    @router.get("/audit")
    async def get_audit(
        request: Request,
        limit: Annotated[int, Query(ge=1, le=MAX_BATCH)] = 100,
        since_seconds: Annotated[float | None, Query(ge=0)] = None,
        cursor: str | None = None,
    ) -> Response:
        caller = context.caller(request)
        since = 0.0 if since_seconds is None else time.time() - since_seconds
        return json_response(
            await on_thread("writes", audit.read, backend, caller, limit, since, cursor)
        )

    return router
