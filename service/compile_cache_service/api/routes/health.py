"""The routes that load balancers and supervisors ask."""

from fastapi import APIRouter, Response

from compile_cache.store_format.layout import FORMAT_MARKER
from compile_cache_service.api.admission import on_thread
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
        return json_response(await on_thread("reads", readiness))

    def readiness() -> dict[str, object]:
        """A replica that serves from the store is ready, or an outage of Redis would take all."""
        maintenance = context.maintenance
        maintenance.serve(lambda backend: backend.store.size(FORMAT_MARKER))
        cause, advice = maintenance.outage.cause, context.backend.advice()
        if not (cause or advice):
            return {"status": "ok"}
        problems = [f"jobs are served from the store, which is slower: {cause}"] * bool(cause)
        return {"status": "degraded", "has_index": not cause, "problems": problems + advice}

    return router
