"""Puts the routes together."""

from collections.abc import Collection

from fastapi import FastAPI

from compile_cache_service.api import problems
from compile_cache_service.api.browser_guard import BrowserGuard
from compile_cache_service.api.client_routes import client_routes
from compile_cache_service.api.context import Context
from compile_cache_service.api.operator_routes import operator_routes


def create_app(context: Context, allowed_hosts: Collection[str], loopback_only: bool) -> FastAPI:
    # No generated pages: they load scripts from a CDN, and cannot describe msgpack.
    app = FastAPI(openapi_url=None)
    app.include_router(client_routes(context))
    app.include_router(operator_routes(context))
    app.add_middleware(BrowserGuard, allowed_hosts=allowed_hosts, loopback_only=loopback_only)
    problems.install(app)
    return app
