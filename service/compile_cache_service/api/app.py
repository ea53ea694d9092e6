"""Puts the routes together."""

from fastapi import FastAPI
from starlette.types import ASGIApp

from compile_cache_service.api import problems
from compile_cache_service.api.access_routes import access_routes
from compile_cache_service.api.browser_guard import BrowserGuard
from compile_cache_service.api.client_routes import client_routes
from compile_cache_service.api.context import Context
from compile_cache_service.api.dashboard_routes import dashboard_routes
from compile_cache_service.api.entrance import Entrance
from compile_cache_service.api.entry_routes import entry_routes
from compile_cache_service.api.health_routes import health_routes
from compile_cache_service.api.lease_routes import lease_routes
from compile_cache_service.api.lookup_route import LookupRoute
from compile_cache_service.api.metrics_routes import metrics_routes
from compile_cache_service.api.probe_routes import probe_routes
from compile_cache_service.api.report_routes import report_routes
from compile_cache_service.api.request_metrics import MeasureRequests, RequestMetrics
from compile_cache_service.api.start_routes import start_routes
from compile_cache_service.api.transfer_routes import transfer_routes


def create_app(context: Context, loopback_only: bool) -> ASGIApp:
    """From the inside out: the last layer sees a request first."""
    requests = RequestMetrics()
    app: ASGIApp = LookupRoute(routed_app(context, requests), context)
    app = Entrance(app, context)
    app = BrowserGuard(app, context, loopback_only)
    return MeasureRequests(app, requests)


def routed_app(context: Context, requests: RequestMetrics) -> FastAPI:
    # No generated pages: they load scripts from a CDN, and cannot describe msgpack.
    app = FastAPI(openapi_url=None)
    for routes in (
        client_routes,
        lease_routes,
        start_routes,
        report_routes,
        entry_routes,
        transfer_routes,
        probe_routes,
        access_routes,
        health_routes,
        dashboard_routes,
    ):
        app.include_router(routes(context))
    app.include_router(metrics_routes(context, requests))
    problems.install(app)
    return app
