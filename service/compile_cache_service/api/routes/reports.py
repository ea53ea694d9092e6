"""The routes that take jobs' events and report on them."""

from collections.abc import Callable
from contextlib import nullcontext

from fastapi import APIRouter, Request, Response
from msgspec import structs

from compile_cache.protocol.admin import Explained
from compile_cache.protocol.events import Report
from compile_cache.protocol.limits import MAX_USUAL_REPORT_BYTES
from compile_cache.protocol.reports import MAX_PAGE, Causes, Job, Jobs, Overview, Stats, Step
from compile_cache.store_format.inbox import Posted
from compile_cache_service.api import admission
from compile_cache_service.api.admission import on_thread
from compile_cache_service.api.bodies import declared_size, json_response, read_message
from compile_cache_service.api.context import Context
from compile_cache_service.api.routes.report_query import Query
from compile_cache_service.errors import IndexAway, Invalid, Unavailable
from compile_cache_service.reports import csv_export, ingest, jobs, overview
from compile_cache_service.reports.causes import ranking
from compile_cache_service.reports.explanations.explain import explain_job, explain_key
from compile_cache_service.reports.explanations.nearest import NeighbourFinder


class _Views:
    """Each method answers one query, and blocks while it does."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._backend = context.backend
        self._statistics = context.statistics
        self._limits = context.settings.retention
        self._kept = context.settings.event_ttl_seconds

    def stats(self, query: Query) -> Stats:
        self._require_sums()
        return overview.stats(self._backend, query.scope, query.since, self._limits)

    def series(self, query: Query) -> Overview:
        self._require_sums()
        return overview.overview(self._backend, query.scope, query.since, self._limits)

    def overview(self, query: Query) -> Overview:
        health, index_answers = self._statistics.health.run()
        answer = Overview(available=False)
        if index_answers:
            try:
                answer = self.series(query)
            except Unavailable as error:
                health[0] = structs.replace(health[0], ok=False, detail=str(error))
        answer.health = health
        return answer

    def causes(self, query: Query) -> Causes:
        self._statistics.require_history()
        self._statistics.catch_up()
        outcome = (query.text("outcome") or "").strip().lower()
        found = ranking.ranked(
            self._backend, query.scope, self._recent(query), query.page(), outcome
        )
        return structs.replace(found, kept_seconds=self._limit_of(query))

    def jobs(self, query: Query) -> Jobs:
        search = query.text("search") or ""
        found = jobs.list_jobs(
            self._backend, query.scope, search, self._recent(query), query.page()
        )
        return structs.replace(found, kept_seconds=self._limit_of(query))

    def job(self, query: Query) -> Job:
        if (name := query.text("job")) is None:
            raise Invalid("give the name of a job, as in ?job=train")
        self._statistics.catch_up()
        run, page = query.whole_number("run"), query.page(MAX_PAGE)
        rank, only_missed = query.whole_number("rank"), query.text("outcome") == "missed"

        def is_wanted(step: Step) -> bool:
            has_rank = rank is None or any(low <= rank <= high for low, high in step.ranks)
            return has_rank and not (only_missed and step.outcome == "hit")

        return jobs.one_job(self._backend, query.scope, name, run, self._kept, page, is_wanted)

    def explanation(self, query: Query) -> Explained:
        key, job = query.text("key"), query.text("job")
        self._context.maintenance.require_index()
        neighbours = NeighbourFinder(self._backend, self._context.access.policy.chain)
        if key is not None and job is None:
            return explain_key(self._backend, key, query.scope, neighbours)
        if job is not None and key is None:
            return explain_job(self._backend, job, query.scope, neighbours)
        raise Invalid("give either a key or a job to explain")

    def _require_sums(self) -> None:
        self._context.maintenance.require_index()
        self._statistics.require_history()

    def _limit_of(self, query: Query) -> float | None:
        return self._kept if query.since is None or query.since > self._kept else None

    def _recent(self, query: Query) -> float:
        return self._kept if query.since is None else min(query.since, self._kept)


def report_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1")
    views = _Views(context)

    def record(namespace: str, report: Report) -> None:
        backend = context.backend
        try:
            if not context.maintenance.outage.cause:
                return ingest.record(backend, namespace, report, context.settings.event_ttl_seconds)
        except IndexAway as error:
            context.maintenance.outage.begin(str(error))
        return backend.inbox.post(Posted(namespace, report))

    @router.post("/namespaces/{namespace}/events")
    async def post_events(request: Request) -> Response:
        # A job that may only read has hits and misses to report too.
        _, namespace = context.authorize(request, "read")
        is_heavy = not 0 < declared_size(request) <= MAX_USUAL_REPORT_BYTES
        async with admission.current.get().lane.paced() if is_heavy else nullcontext():
            await on_thread("index", record, namespace, await read_message(request, Report))
        return Response(status_code=204)

    def add_json(name: str, view: Callable[[Query], object]) -> None:
        @router.get(f"/{name}")
        async def get_json(request: Request) -> Response:
            query = Query(request.query_params, context.caller(request))
            return json_response(await on_thread("reads", view, query))

    def add_csv(name: str, table: Callable[[Query], bytes]) -> None:
        headers = {
            "Content-Disposition": f'attachment; filename="{name}.csv"',
            "X-Content-Type-Options": "nosniff",
        }

        @router.get(f"/{name}.csv")
        async def get_csv(request: Request) -> Response:
            query = Query(request.query_params, context.caller(request), paged=False)
            content = await on_thread("reads", table, query)
            return Response(content, headers=headers, media_type="text/csv")

    add_json("stats", views.stats)
    add_json("overview", views.overview)
    add_json("causes", views.causes)
    add_json("jobs", views.jobs)
    add_json("job", views.job)
    add_json("explain", views.explanation)
    add_csv("stats", lambda query: csv_export.stats_table(views.stats(query), query.grouping()))
    add_csv("series", lambda query: csv_export.series_table(views.series(query)))
    add_csv("causes", lambda query: csv_export.causes_table(views.causes(query)))
    add_csv("jobs", lambda query: csv_export.jobs_table(views.jobs(query)))
    add_csv("ranks", lambda query: csv_export.ranks_table(views.job(query)))
    add_csv("timeline", lambda query: csv_export.timeline_table(views.job(query)))
    return router
