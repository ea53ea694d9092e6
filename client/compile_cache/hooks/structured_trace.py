"""Puts each outcome where tlparse users look: the structured trace and the compile metrics."""

import functools

import msgspec
import torch

from compile_cache.core import lookup
from compile_cache.protocol.events import Event

_METRIC_PREFIXES = {"aot": "aotautograd", "fx": "inductor_fx"}


@functools.cache
def listen() -> None:
    lookup.listeners.append(_announce)


def _announce(event: Event) -> None:
    name = f"compile_cache_{event.kind}_{event.outcome}"
    torch._logging.trace_structured(
        "artifact",
        metadata_fn=lambda: {"name": name, "encoding": "json"},
        payload_fn=lambda: msgspec.json.encode(event).decode(),
        expect_trace_id=False,
    )
    metrics = torch._dynamo.utils.get_metrics_context()
    if event.kind not in _METRIC_PREFIXES or not metrics.in_progress():
        return
    metrics.set_key_value("feature_usage", name, True)
    # PyTorch counts the hits itself, as it takes each candidate.
    if event.outcome == "miss":
        metrics.increment(f"{_METRIC_PREFIXES[event.kind]}_remote_cache_miss_count", 1)
