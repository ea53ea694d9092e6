"""Puts the routes together."""

from fastapi import FastAPI
from starlette.types import ASGIApp

from compile_cache_service.api import problems
from compile_cache_service.api.context import Context
from compile_cache_service.api.middleware.auth import AuthMiddleware
from compile_cache_service.api.middleware.cross_origin import CrossOriginMiddleware
from compile_cache_service.api.middleware.metrics import MetricsMiddleware
from compile_cache_service.api.request_metrics import RequestMetrics
from compile_cache_service.api.routes.access import access_routes
from compile_cache_service.api.routes.blobs import blob_routes
from compile_cache_service.api.routes.dashboard import dashboard_routes
from compile_cache_service.api.routes.entries import entry_routes
from compile_cache_service.api.routes.export import export_routes
from compile_cache_service.api.routes.health import health_routes
from compile_cache_service.api.routes.leases import lease_routes
from compile_cache_service.api.routes.lookup import LookupRoute
from compile_cache_service.api.routes.metrics import metrics_routes
from compile_cache_service.api.routes.probe import probe_routes
from compile_cache_service.api.routes.publish import publish_routes
from compile_cache_service.api.routes.reports import report_routes
from compile_cache_service.api.routes.startup import startup_routes


def create_app(context: Context, loopback_only: bool) -> ASGIApp:
    """Wraps the routes in the middleware. The layer that is added last sees a request first."""
    requests = RequestMetrics()
    app: ASGIApp = LookupRoute(routed_app(context, requests), context)
    app = AuthMiddleware(app, context)
    app = CrossOriginMiddleware(app, context, loopback_only)
    return MetricsMiddleware(app, requests)


def routed_app(context: Context, requests: RequestMetrics) -> FastAPI:
    # No generated pages: they load scripts from a CDN, and cannot describe msgpack.
    app = FastAPI(openapi_url=None)
    for routes in (
        blob_routes,
        publish_routes,
        lease_routes,
        startup_routes,
        report_routes,
        entry_routes,
        export_routes,
        probe_routes,
        access_routes,
        health_routes,
        dashboard_routes,
    ):
        app.include_router(routes(context))
    app.include_router(metrics_routes(context, requests))
    problems.install(app)
    return app
