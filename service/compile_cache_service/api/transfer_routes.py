"""Exports entries. An import needs no route of its own: it publishes, as a job does."""

from fastapi import APIRouter, Request, Response

from compile_cache_service.api.bodies import optional_namespace
from compile_cache_service.api.context import Context
from compile_cache_service.api.streams import Stream
from compile_cache_service.cache.export import archive
from compile_cache_service.cache.export_plan import Scope, plan_job, plan_namespaces


def transfer_routes(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get("/v1/export")
    async def get_export(
        request: Request, job: str | None = None, namespace: str | None = None
    ) -> Response:
        caller = await context.caller(request)
        scope = Scope(optional_namespace(namespace), caller.readable)
        if scope.namespace:
            caller.require("read", scope.namespace)
        chain = context.access.policy.chain
        if job is None:
            plan = await context.run(plan_namespaces, scope, chain)
        else:
            plan = await context.run(plan_job, job, scope, chain)
        return Stream(archive(context.backend, plan))

    return router
