"""Estimates the time that PyTorch alone spends on an AOTAutograd graph."""

from typing import Any

import torch

from compile_cache.core import savings
from compile_cache.core.savings import StockSeconds
from compile_cache.hooks.graphs.graph import AotGraph, Graph


def traces_each_time(module: Any, inputs: Any) -> bool:
    """Tells whether PyTorch's own cache bypasses the graph, or keys it anew in each process."""
    try:
        torch._functorch._aot_autograd.autograd_cache.check_cacheable(module)
    except Exception:
        return True
    # Its key holds a pickle of a DeviceMesh among the inputs, with that process's `hash` of it.
    fake = torch._library.fake_class_registry.FakeScriptObject
    return any(
        "_hash" in getattr(each.real_obj, "__dict__", ()) for each in inputs if type(each) is fake
    )


def of(graph: AotGraph, entry: Any, needed: list[Graph]) -> StockSeconds:
    # PyTorch's figure covers a backward too, unless that was compiled lazily.
    cold = entry.forward_time_taken_ns / 1e9 + graph.reused_seconds
    cold += sum(each.lookup.stock_seconds.cold for each in needed if each not in graph.inner)
    tracing = max(0.0, cold - sum(each.lookup.stock_seconds.cold for each in needed))
    return StockSeconds(cold, tracing * graph.stock_traces_each_time + savings.take_repeated())
