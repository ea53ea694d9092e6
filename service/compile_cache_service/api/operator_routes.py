"""The JSON routes that operators and their tools use."""

from fastapi import APIRouter, Request, Response

from compile_cache.protocol.admin import JSON_CONTENT_TYPE, Purge
from compile_cache.protocol.names import parse_namespace
from compile_cache_service.api.bodies import json_response, read_message
from compile_cache_service.api.context import Context
from compile_cache_service.cache.explain import explain_job, explain_key
from compile_cache_service.cache.purge import purge
from compile_cache_service.cache.selection import parsed
from compile_cache_service.cache.statistics import stats
from compile_cache_service.errors import Invalid
from compile_cache_service.storage.layout import FORMAT_MARKER


def operator_routes(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get("/healthz")
    async def get_health() -> Response:
        return json_response({"status": "ok"})

    @router.get("/readyz")
    async def get_readiness() -> Response:
        await context.run(lambda backend: backend.store.size(FORMAT_MARKER))
        return json_response({"status": "ok"})

    @router.get("/v1/stats")
    async def get_stats(namespace: str | None = None) -> Response:
        return json_response(await context.run(stats, _optional_namespace(namespace)))

    @router.post("/v1/purge")
    async def post_purge(request: Request) -> Response:
        message = await read_message(request, Purge, JSON_CONTENT_TYPE)
        return json_response(await context.run(purge, message))

    @router.get("/v1/explain")
    async def get_explanation(
        key: str | None = None, job: str | None = None, namespace: str | None = None
    ) -> Response:
        namespace = _optional_namespace(namespace)
        if key is not None and job is None:
            return json_response(await context.run(explain_key, key, namespace))
        if job is not None and key is None:
            return json_response(await context.run(explain_job, job, namespace))
        raise Invalid("give either a key or a job to explain")

    return router


def _optional_namespace(text: str | None) -> str | None:
    return None if text is None else parsed(parse_namespace, text)
