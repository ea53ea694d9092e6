"""Adds up what each cause cost, and reads the costliest.

Explaining a miss reads manifests from the store, which a job's report must not wait for. Misses
therefore queue, and `explain_queued` moves each into the sums exactly once.
"""

import functools
import re
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain, islice
from typing import NamedTuple

from msgspec import json, structs

from compile_cache.protocol.admin import Difference, Explanation
from compile_cache.protocol.entries import Source
from compile_cache.protocol.events import GRAPH_KINDS, Event
from compile_cache.protocol.limits import MAX_TEXT_LENGTH
from compile_cache.protocol.reports import DEFAULT_PAGE, Causes, RankedCause, RunName
from compile_cache.store_format.records import fold_label
from compile_cache_service.cache.scope import Scope
from compile_cache_service.reports import allowance, periods
from compile_cache_service.reports.causes import frame_links, lost
from compile_cache_service.reports.causes.frame_links import Sum
from compile_cache_service.reports.counters import rounded
from compile_cache_service.reports.explanations.advice import advice_for
from compile_cache_service.reports.explanations.event import (
    explain_event,
    explanation_of,
    removal_behind,
)
from compile_cache_service.reports.explanations.nearest import NeighbourFinder
from compile_cache_service.reports.periods import MINUTE, Period
from compile_cache_service.reports.rank_set import RankSet
from compile_cache_service.reports.runs import Run, digest
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import LoggedEvent
from compile_cache_service.storage.tables import MASK_BITS, Batch, Row, Rows, Table, Tables, merged

QUEUE = Table("unexplained", "+")
# Past this, as when the store is down for long, misses are counted without being explained.
MAX_QUEUED = 200_000
MAX_DIFFERENCES = 50
_EXPLAINED_TOGETHER = 1000
_OWN_PARTS = ("the graph", "the function's code")
_MAX_LISTED_RANKS = 4096


class _Queued(NamedTuple):
    """A miss that is waiting to be explained. It is stored as a field of the queue's table."""

    time: float
    namespace: str
    job: str
    run: int
    kind: str
    function: str
    key: str
    reason: str
    # A miss's compile time gets its own row, so that no row changes while it is being explained.
    is_sequel: bool
    rank: int = 0
    where: str = ""

    @property
    def logged(self) -> LoggedEvent:
        event = Event(
            outcome="miss",
            kind=self.kind,
            time=self.time,
            key=self.key or None,
            function=self.function,
            reason=self.reason,
            where=self.where,
        )
        return LoggedEvent(self.namespace, Source(self.job, self.rank), event, self.time, self.run)


def add_events(
    batch: Batch, run: Run, source: Source, events: Sequence[Event], now: float, kept: float
) -> None:
    for event in events:
        is_sequel = event.compile_seconds is not None
        if event.outcome == "hit" or (is_sequel and event.nested):
            continue
        cost = event.compile_seconds or 0.0
        if event.outcome != "miss":
            logged = LoggedEvent(run.namespace, source, event, now, run.number)
            # Addresses in an exception's text would make a cause of each process.
            reason = re.sub(r"\b0x[0-9a-f]{6,}", "0x...", event.reason) or "no reason was given"
            why = explanation_of(logged, "reported", reason)
            _add(batch, run, logged, why, [int(not is_sequel), cost], now, kept)
        elif event.kind in GRAPH_KINDS or (is_sequel and event.kind != "job"):
            # A kernel's miss counts only when its sequel shows that no graph bears its cost.
            count = int(not is_sequel or event.kind not in GRAPH_KINDS)
            subject = (
                event.kind,
                event.function,
                event.key or "",
                event.reason,
                is_sequel,
                source.rank,
                event.where,
            )
            queued = _Queued(event.time, run.namespace, source.job, run.number, *subject)
            batch.add(QUEUE, tuple(queued), [count, cost])


def is_behind(tables: Tables) -> bool:
    return bool(tables.some(QUEUE.name, 1))


def explain_queued(backend: Backend, neighbours: NeighbourFinder, kept: float) -> None:
    """Explains a batch of the queued misses, and adds them to the sums."""
    tables, now = backend.events.tables, time.time()
    is_swamped = tables.sizes([QUEUE.name])[0] > MAX_QUEUED
    known: dict[Hashable, Explanation] = {}
    batches: dict[str, Batch] = {}
    is_spent = functools.cache(lambda namespace: allowance.is_spent(backend, namespace, kept))
    for field, amounts in sorted(tables.some(QUEUE.name, _EXPLAINED_TOGETHER)):
        queued = _Queued(*field)
        logged, namespace = queued.logged, queued.namespace
        batch = batches[namespace] = batches.get(namespace) or allowance.charged_batch(
            namespace, kept
        )
        if is_spent(namespace):
            why, batch.account = explanation_of(logged, "unknown", allowance.REASON), None
        elif is_swamped:
            why = explanation_of(logged, "unknown", "too many misses were waiting to be explained")
        else:
            removal = removal_behind(logged, neighbours)
            alike = (queued._replace(time=0, is_sequel=False, rank=0), removal)
            if alike not in known:
                known[alike] = _abridged(explain_event(logged, removal, neighbours))
                if removal:  # Its usual wording has an age, which would change.
                    detail = f": {removal.reason}" if removal.reason else ""
                    known[alike].reasons = [f"its entry had been {removal.cause}{detail}"]
            why = known[alike]
        run = Run(queued.namespace, fold_label(queued.job), queued.run)
        _add(batch, run, logged, why, amounts, now, kept)
        batch.expected[QUEUE.name, field] = amounts
        batch.removed.append((QUEUE.name, field))
    for batch in batches.values():
        tables.apply(batch)


def _abridged(why: Explanation) -> Explanation:
    """Shortens a long explanation. `cachectl explain KEY` still shows all of it."""

    def cut(text: str | None) -> str | None:
        return text and text[:MAX_TEXT_LENGTH]

    if (more := len(why.reasons) - MAX_DIFFERENCES) > 0:
        why.reasons[MAX_DIFFERENCES:] = [f"and {more} more"]
    why.reasons = [reason[: 2 * MAX_TEXT_LENGTH] for reason in why.reasons]
    why.differences = [
        Difference(each.subject[:MAX_TEXT_LENGTH], cut(each.now), cut(each.before))
        for each in why.differences[:MAX_DIFFERENCES]
    ]
    return why


def _add(
    batch: Batch,
    run: Run,
    logged: LoggedEvent,
    why: Explanation,
    amounts: list[float],
    now: float,
    kept: float,
) -> None:
    # One change is one cause in any number of functions, but each one's own code is its own.
    is_personal = any(each.subject in _OWN_PARTS for each in why.differences)
    function = why.function if is_personal else ""
    cause = digest(why.namespace, why.kind, function, why.outcome, why.reasons, why.remedy)
    functions, keys = [why.function], [logged.event.key] if logged.event.key else []
    # A range begins up to a step earlier than was asked for.
    until = (now + kept) // MINUTE * MINUTE + MINUTE + Period.first(kept, now).resolution.step
    example = [logged.time, json.encode(why).decode(), functions, [logged.source.job.strip()], keys]
    runs = [json.encode(RunName(logged.source.job.strip(), run.number)).decode()]
    batch.add(_details(cause, until), (), [*example, runs])
    block, bit = divmod(logged.source.rank, MASK_BITS)
    batch.add(run.table("cause-ranks", until), (cause, block), [1 << bit])
    field = (cause, why.kind, frame_links.link_of(run, why))
    batch.add(run.table("causes", until), field, [*example[:3], keys, *amounts])
    for period in periods.holding(logged.time, now):
        batch.add(_sums(period, min(period.until, until)), (why.namespace, *field), amounts)


def _details(cause: str, until: float = 0.0) -> Table:
    """This table has one row: the latest time and explanation, then functions, jobs, keys, runs."""
    return Table(f"cause/{cause}", ">=~", until)


def _sums(period: Period, until: float = 0.0) -> Table:
    """This table holds events and compile seconds by namespace, cause, kind and link."""
    return Table(f"causes/{period.name}", "+", until)


def ranked(backend: Backend, scope: Scope, since: float, page: slice, outcome: str = "") -> Causes:
    tables, now = backend.events.tables, time.time()
    catching_up = is_behind(tables)
    first = Period.first(since, now)
    known: dict[str, list[Sum]] = defaultdict(list)
    sums = tables.read([_sums(period).name for period in periods.cover(first, now)])
    for (namespace, *field), row in chain.from_iterable(sums):
        if namespace in scope:
            known[namespace].append(Sum(*field, *row))
    events, costs = frame_links.totals(chain.from_iterable(known.values()))
    gone = {cause.id: cause for cause in lost.causes(tables, scope, first, now, known)}
    for cause in gone.values():
        events[cause.id], costs[cause.id] = cause.events, cause.compile_seconds
    order = _costliest(events, costs)
    if not outcome:
        order = order[page]
    details = tables.get([(_details(cause).name, ()) for cause in order])
    causes = [
        _described(cause, row, events[cause], costs[cause]) if row else gone[cause]
        for cause, row in zip(order, details, strict=True)
        if row or cause in gone
    ]
    if outcome:
        causes = [cause for cause in causes if cause.outcome == outcome]
        events, costs = (
            {it.id: it.events for it in causes},
            {it.id: it.compile_seconds for it in causes},
        )
        causes = causes[page]
    return Causes(
        causes=_with_ranks(tables, _narrowed(tables, causes)),
        total=len(events),
        events=sum(events.values()),
        compile_seconds=rounded(sum(costs.values())),
        start=first.start,
        catching_up=catching_up,
    )


def of_run(tables: Tables, run: Run, rows: Rows, job: str) -> list[RankedCause]:
    events, costs = frame_links.totals(Sum(*field, *row[4:]) for field, row in rows)
    details = _standing(RunName(job, run.number), rows)
    order = _costliest(events, costs)[:DEFAULT_PAGE]
    return _with_ranks(tables, [_described(it, details[it], events[it], costs[it]) for it in order])


def _standing(run: RunName, rows: Rows) -> dict[str, Row]:
    """Returns the details of a run's causes, without what another layer's cause accounts for."""
    name, by_sum = json.encode(run).decode(), {Sum(*field, *row[4:]): row for field, row in rows}
    found = [each for each, heirs in frame_links.with_heirs(by_sum) if not heirs]
    details: dict[str, Row] = {}
    for each in sorted(found, key=lambda it: by_sum[it][0]):
        new = [*by_sum[each][:3], [run.job], by_sum[each][3], [name]]
        details[each.cause] = merged(">=~", details.get(each.cause, new), new)
    return details


def _narrowed(tables: Tables, causes: list[RankedCause]) -> list[RankedCause]:
    """Leaves out of each cause the runs and functions whose cost went to another layer's."""
    named = {(cause.namespace, it.job, it.run) for cause in causes for it in cause.runs}
    names = [Run(space, fold_label(job), run).table("causes").name for space, job, run in named]
    rows = dict(zip(named, tables.read(names), strict=True))
    standing = {run: _standing(RunName(*run[1:]), its_rows) for run, its_rows in rows.items()}
    narrowed = []
    for cause in causes:
        runs = [(cause.namespace, it.job, it.run) for it in reversed(cause.runs)]
        details = [standing[run][cause.id] for run in runs if cause.id in standing[run]]
        if details and all(rows[run] for run in runs):
            row = functools.reduce(functools.partial(merged, ">=~"), details)
            narrowed.append(_described(cause.id, row, cause.events, cause.compile_seconds))
        else:
            narrowed.append(cause)
    return narrowed


def _with_ranks(tables: Tables, causes: list[RankedCause]) -> list[RankedCause]:
    latest = {
        cause.id: Run(cause.namespace, fold_label(cause.runs[0].job), cause.runs[0].run)
        for cause in causes
        if cause.runs
    }
    runs = list(set(latest.values()))
    rows = dict(
        zip(runs, tables.read([run.table("cause-ranks").name for run in runs]), strict=True)
    )
    for cause in causes:
        cause.advice = advice_for(cause)
        if run := latest.get(cause.id):
            ranks = RankSet((block, row[0]) for (of, block), row in rows[run] if of == cause.id)
            each = (rank for low, high in ranks.ranges() for rank in range(low, high + 1))
            cause.ranks = list(islice(each, _MAX_LISTED_RANKS))
    return causes


def _costliest(events: dict[str, int], costs: dict[str, float]) -> list[str]:
    return sorted(events, key=lambda cause: (-rounded(costs[cause]), -events[cause], cause))


def _described(cause: str, details: Row, events: int, seconds: float) -> RankedCause:
    latest, explanation, functions, jobs, keys, *runs = details
    return structs.replace(
        json.decode(explanation, type=RankedCause),
        id=cause,
        time=latest,
        functions=functions,
        jobs=jobs,
        keys=keys,
        runs=[json.decode(run, type=RunName) for each in runs for run in each],
        events=events,
        compile_seconds=rounded(seconds),
    )
