"""The JSON routes that list and change what is stored."""

from fastapi import APIRouter, Request, Response

from compile_cache.protocol.admin import JSON_CONTENT_TYPE, Purge
from compile_cache_service.api.bodies import json_response, optional_namespace, read_message
from compile_cache_service.api.context import Context
from compile_cache_service.cache.purge import purge


def entry_routes(context: Context) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/purge")
    async def post_purge(request: Request) -> Response:
        caller = await context.caller(request)
        message = await read_message(request, Purge, JSON_CONTENT_TYPE)
        caller.require("admin", optional_namespace(message.namespace))
        return json_response(await context.run(purge, message))

    return router
