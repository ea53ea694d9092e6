"""The routes that load balancers and supervisors ask."""

from fastapi import APIRouter, Response

from compile_cache.store_format.layout import FORMAT_MARKER
from compile_cache_service.api.bodies import json_response
from compile_cache_service.api.context import Context
from compile_cache_service.errors import Unavailable


def health_routes(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get("/healthz")
    async def get_health() -> Response:
        return json_response({"status": "ok"})

    @router.get("/readyz")
    async def get_readiness() -> Response:
        if context.draining.is_set():
            raise Unavailable("the server is shutting down")
        await context.run(lambda backend: backend.store.size(FORMAT_MARKER))
        return json_response({"status": "ok"})

    return router
