"""The routes that take jobs' events and report on them."""

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from compile_cache.protocol.events import Report
from compile_cache.protocol.names import parse_namespace
from compile_cache_service.api.bodies import json_response, optional_namespace, read_message
from compile_cache_service.api.context import Context
from compile_cache_service.cache import statistics
from compile_cache_service.cache.explain import explain_job, explain_key
from compile_cache_service.cache.selection import parsed
from compile_cache_service.errors import Invalid


def report_routes(context: Context) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/namespaces/{namespace}/events")
    async def post_events(namespace: str, request: Request) -> Response:
        namespace = parsed(parse_namespace, namespace)
        # A job that may only read has hits and misses to report too.
        (await context.caller(request)).require("read", namespace)
        report = await read_message(request, Report)
        # Needs no index, so the errors that jobs meet during a rebuild are still counted.
        await run_in_threadpool(statistics.record, context.backend, namespace, report)
        return Response(status_code=204)

    @router.get("/v1/stats")
    async def get_stats(request: Request, namespace: str | None = None) -> Response:
        namespace = optional_namespace(namespace)
        (await context.caller(request)).require("read", namespace)
        return json_response(await context.run(statistics.stats, namespace))

    @router.get("/v1/explain")
    async def get_explanation(
        request: Request,
        key: str | None = None,
        job: str | None = None,
        namespace: str | None = None,
    ) -> Response:
        namespace = optional_namespace(namespace)
        (await context.caller(request)).require("read", namespace)
        if key is not None and job is None:
            return json_response(await context.run(explain_key, key, namespace))
        if job is not None and key is None:
            return json_response(await context.run(explain_job, job, namespace))
        raise Invalid("give either a key or a job to explain")

    return router
