"""Exports entries. An import needs no route of its own: it publishes, as a job does."""

from fastapi import APIRouter, Request, Response

from compile_cache_service.api.bodies import optional_namespace
from compile_cache_service.api.context import Context
from compile_cache_service.api.streams import Stream
from compile_cache_service.cache.export import archive
from compile_cache_service.cache.export_plan import plan_job, plan_namespaces
from compile_cache_service.reports.scope import Scope


def transfer_routes(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get("/v1/export")
    async def get_export(
        request: Request, job: str | None = None, namespace: str | None = None
    ) -> Response:
        caller = await context.caller(request)
        if namespace := optional_namespace(namespace):
            caller.require("read", namespace)
        scope = Scope(frozenset([namespace]) if namespace else caller.readable)
        chain = context.access.policy.chain
        if job is None:
            plan = await context.run(plan_namespaces, namespace, scope, chain)
        else:
            plan = await context.run(plan_job, job, namespace, scope, chain)
        return Stream(archive(context.backend, plan))

    return router
