"""Counts and times every request."""

import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from compile_cache_service.api.request_metrics import RequestMetrics
from compile_cache_service.reports.rollups import OTHER


class MetricsMiddleware:
    """Records the route, status and duration of each request."""

    def __init__(self, app: ASGIApp, metrics: RequestMetrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        finally:
            # The label is the route's template, because paths would make endless series.
            route = getattr(scope.get("route"), "path", OTHER)
            self._metrics.observe(route, scope["method"], status, time.perf_counter() - start)
