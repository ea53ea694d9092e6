"""Exports entries. An import needs no route of its own: it publishes, as a job does."""

from fastapi import APIRouter, Request, Response

from compile_cache_service.api.context import Context
from compile_cache_service.api.routes.namespaces import optional_namespace, readable_scope
from compile_cache_service.api.streams import Stream
from compile_cache_service.cache.admin.export import archive
from compile_cache_service.cache.admin.export_plan import plan_job, plan_namespaces
from compile_cache_service.reports import jobs


def export_routes(context: Context) -> APIRouter:
    router = APIRouter()

    @router.get("/v1/export")
    async def get_export(
        request: Request, job: str | None = None, namespace: str | None = None
    ) -> Response:
        scope = readable_scope(context.caller(request), namespace)
        namespace = optional_namespace(namespace)
        chain = context.access.policy.chain
        if job is None:
            plan = await context.run(plan_namespaces, namespace, scope, chain)
        else:
            counted = await context.run(
                jobs.events_of, scope, job, context.settings.event_ttl_seconds
            )
            plan = await context.run(plan_job, job, namespace, scope, chain, counted)
        return Stream(archive(context.backend, plan))

    return router
