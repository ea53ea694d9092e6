"""The route that Prometheus scrapes."""

from contextlib import suppress
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from prometheus_client import Metric, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from compile_cache_service.api.admission import on_thread
from compile_cache_service.api.context import Context
from compile_cache_service.api.request_metrics import RequestMetrics
from compile_cache_service.errors import Unavailable
from compile_cache_service.reports import metrics


@dataclass
class _Scrape:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def metrics_routes(context: Context, requests: RequestMetrics) -> APIRouter:
    router = APIRouter()

    def scrape() -> bytes:
        health, index_answers = context.statistics.health.run()
        found = [metrics.health_metric(health), *metrics.limit_metrics(context.settings.retention)]
        if index_answers:
            # A value that is too low would read as a counter's reset, so it is left out instead.
            with suppress(Unavailable):
                context.maintenance.require_index()
                context.statistics.require_history()
                found += metrics.fleet_metrics(context.backend)
        return generate_latest(_Scrape([*found, *requests.collect()]))

    @router.get("/metrics")
    async def get_metrics(request: Request) -> Response:
        context.caller(request).require("read", None)
        return Response(await on_thread("reads", scrape), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router
