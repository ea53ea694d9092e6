"""Says how a key that missed differs from the nearest one that the job's earlier runs used."""

from collections.abc import Collection, Iterator

from compile_cache.core.prefetch import Prefetch
from compile_cache.core.wait_budget import WaitBudget
from compile_cache.protocol.entries import Entry, Ref
from compile_cache.protocol.events import Event
from compile_cache.protocol.parts import describe_changes, most_telling_first
from compile_cache.stores.request_pool import RequestPool

# Each costs a request.
_MAX_COMPARED = 8


def explain(miss: Event, prefetch: Prefetch, used: Collection[Ref], budget: WaitBudget) -> str:
    """Returns the reason, or "" if none is known."""
    missed = Ref(miss.kind, miss.key or "")
    if any(missed in usage.refs for usage in prefetch.usages):
        return "an earlier run had this key, but its entry is not in the cache"
    # A key that this run used too is no earlier form of the one that missed.
    others = dict.fromkeys(it for it in _in_its_place(miss, prefetch, used) if it not in used)
    if not (refs := list(others)[:_MAX_COMPARED]):
        return ""
    found = budget.call(lambda _: RequestPool().map(prefetch.fetcher.backend.describe_key, refs))
    parts = most_telling_first(miss.parts)
    changes = [
        describe_changes(parts, it.parts)
        for it in found
        if it and it.parts and it.function == miss.function
    ]
    fewest: list[str] = min(changes, key=len, default=[])
    return "; ".join(fewest)


def _in_its_place(miss: Event, prefetch: Prefetch, used: Collection[Ref]) -> Iterator[Ref]:
    """Yields keys that may be this function's, the likeliest first."""
    for response in prefetch.fetcher.responses.copy().values():
        variants = response.entry.variants if isinstance(response.entry, Entry) else []
        if any((it.kind, it.function) == (miss.kind, miss.function) for it in variants):
            yield variants[0].ref
    # Other runs' keys come without their functions, but in the order of use.
    position = [ref.key for ref in used if ref.kind == miss.kind].index(miss.key or "")
    for usage in prefetch.usages:
        if usage.script == prefetch.identity.script:
            yield from [ref for ref in usage.refs if ref.kind == miss.kind][position : position + 1]
