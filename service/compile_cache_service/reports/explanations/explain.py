"""Explains the recent events of a key or a job, folding those that have the same explanation."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field

from compile_cache.protocol.admin import EntrySummary, Explained, Explanation, parse_key_prefix
from compile_cache.protocol.events import counter_of
from compile_cache.store_format.records import Removal
from compile_cache_service.cache.catalog import scan
from compile_cache_service.cache.key_prefix import resolve_key
from compile_cache_service.cache.scope import Scope
from compile_cache_service.errors import Ambiguous, NotFound
from compile_cache_service.reports.explanations.advice import advice_for
from compile_cache_service.reports.explanations.event import (
    ago,
    describe_removal,
    explain_event,
    removal_behind,
)
from compile_cache_service.reports.explanations.nearest import NeighbourFinder
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import LoggedEvent, Record

# Kernels and probes miss by the dozen, and only because their graph or platform is new. A
# job's prefetch list misses whenever the job is.
ROUTINE_KINDS = frozenset({"cpp", "isa", "job"})
_KEYS_TRIED = 16


@dataclass
class _Group:
    """Events that are sure to have one explanation, which is worked out from the earliest."""

    earliest: LoggedEvent
    removal: Removal | None
    events: int = 0
    jobs: set[str] = field(default_factory=set)
    ranks: set[int] = field(default_factory=set)

    def add(self, logged: LoggedEvent) -> None:
        if logged.time < self.earliest.time:
            self.earliest = logged
        self.events += 1
        self.jobs.add(logged.source.job)
        self.ranks.add(logged.source.rank)


def explain_key(
    backend: Backend, text: str, scope: Scope, neighbours: NeighbourFinder
) -> Explained:
    key = _resolve(backend, text, scope)
    result = _explain(neighbours, backend.events.of_key(key), scope, routine=())
    result.key = key
    result.entries = [
        _summary(record)
        for records in scan(backend, key)
        for record in records
        if record.id.namespace in scope
    ]
    if not (result.entries or result.outcomes):
        raise NotFound(
            f"the key {key} is not stored{scope.message_suffix} and has no recent events"
        )
    return result


def explain_job(backend: Backend, job: str, scope: Scope, neighbours: NeighbourFinder) -> Explained:
    result = _explain(neighbours, backend.events.of_job(job), scope, ROUTINE_KINDS)
    result.job = job.strip()
    if not result.outcomes:
        raise NotFound(f"the job {result.job!r} has no recent events{scope.message_suffix}")
    return result


def _resolve(backend: Backend, text: str, scope: Scope) -> str:
    """Finds a key by its start, also among misses in the scope, which `resolve_key` may not see."""
    try:
        return resolve_key(backend, text, scope.namespaces)
    except NotFound:
        prefix = parse_key_prefix(text)
        missed = [
            key
            for key in backend.events.keys(prefix, _KEYS_TRIED)
            if any(logged.namespace in scope for logged in backend.events.of_key(key))
        ]
        if len(missed) > 1:
            examples = f"{missed[0]} and {missed[1]}"
            raise Ambiguous(f"several keys start with {prefix}, such as {examples}") from None
        if not missed:
            raise
        return missed[0]


def _explain(
    neighbours: NeighbourFinder,
    events: Iterable[LoggedEvent],
    scope: Scope,
    routine: Collection[str],
) -> Explained:
    outcomes: Counter[str] = Counter()
    routine_misses: Counter[str] = Counter()
    groups: dict[Hashable, _Group] = {}
    for logged in events:
        event = logged.event
        if logged.namespace not in scope or not (counter := counter_of(event)):
            continue
        outcomes[counter] += 1
        if event.outcome == "miss" and event.kind in routine:
            routine_misses[event.kind] += 1
        elif event.outcome != "hit":
            removal = removal_behind(logged, neighbours)
            subject = (logged.namespace, event.kind, event.key, event.function)
            identity = (subject, event.outcome, event.reason, event.remedy, removal)
            groups.setdefault(identity, _Group(logged, removal)).add(logged)
    return Explained(
        outcomes=dict(outcomes),
        explanations=_fold(groups.values(), neighbours),
        routine_misses=dict(routine_misses),
    )


def _fold(groups: Iterable[_Group], neighbours: NeighbourFinder) -> list[Explanation]:
    alike: dict[Hashable, tuple[Explanation, list[_Group]]] = {}
    for group in sorted(groups, key=lambda group: group.earliest.time):
        why = explain_event(group.earliest, group.removal, neighbours)
        # A removal's wording changes with the clock, so it is compared as itself.
        reasons = group.removal or tuple(why.reasons)
        identity = (why.namespace, why.kind, why.function, why.outcome, why.remedy, reasons)
        alike.setdefault(identity, (why, []))[1].append(group)
    for why, members in alike.values():
        keys = (group.earliest.event.key for group in members)
        why.keys = list(dict.fromkeys(key for key in keys if key))
        why.jobs = sorted({job for group in members for job in group.jobs})
        why.ranks = sorted({rank for group in members for rank in group.ranks})
        why.advice = advice_for(why)
        why.events = sum(group.events for group in members)
    return [why for why, _ in alike.values()]


def _summary(record: Record) -> EntrySummary:
    key, namespace, kind = record.id
    summary = EntrySummary(namespace=namespace, kind=kind, key=key)
    if record.revocation and record.quarantined:
        summary.status = describe_removal(record.revocation)
    elif record.variants:
        newest = record.variants[0]
        summary.status = f"stored {ago(newest.stored_at)}"
        summary.function = newest.manifest.function
        summary.writer = newest.manifest.writer
        summary.variants = len(record.variants)
        summary.stored_bytes = record.stored_bytes
    else:
        summary.status = describe_removal(record.removals[0]) if record.removals else "absent"
    return summary
