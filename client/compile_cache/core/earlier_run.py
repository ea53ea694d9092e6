"""Says how a key that missed differs from the one that an earlier run of the job used."""

from collections.abc import Collection

from compile_cache.core.prefetch import Prefetch
from compile_cache.core.wait_budget import WaitBudget
from compile_cache.protocol.entries import Entry, Ref
from compile_cache.protocol.events import Event
from compile_cache.protocol.parts import describe_changes, most_telling_first


def explain(miss: Event, prefetch: Prefetch, used: Collection[Ref], budget: WaitBudget) -> str:
    """Returns the reason, or "" if none is known. It makes one request at most."""
    if prefetch.was_used(Ref(miss.kind, miss.key or "")):
        return "an earlier run had this key, but its entry is not in the cache"
    # What was prefetched for this function and never wanted is what the job had in its place.
    answers = (response.entry for response in prefetch.fetcher.responses.copy().values())
    unwanted = (it for it in answers if isinstance(it, Entry) and it.ref not in used)
    for manifest in (manifest for entry in unwanted for manifest in entry.variants):
        if (manifest.kind, manifest.function) == (miss.kind, miss.function):
            break
    else:
        return ""
    parts = budget.call(lambda _: prefetch.fetcher.backend.parts_of(manifest))
    return "; ".join(describe_changes(most_telling_first(miss.parts), parts)) if parts else ""
