"""Estimates the time that PyTorch alone spends on a graph, without and with its own caches."""

from typing import Any

import torch

from compile_cache.core import savings
from compile_cache.core.savings import StockSeconds
from compile_cache.hooks.graphs.graph import AotGraph, Graph


def is_keyed_anew(inputs: Any) -> bool:
    """Tells whether PyTorch's key holds a pickled DeviceMesh, with one process's `hash` of it."""
    fake = torch._library.fake_class_registry.FakeScriptObject
    return any(
        "_hash" in getattr(each.real_obj, "__dict__", ()) for each in inputs if type(each) is fake
    )


def traces_each_time(graph: AotGraph, inputs: Any) -> bool:
    """Tells, of a graph that missed, whether AOTAutograd's own cache would never find it."""
    is_bypassed = graph.pytorch_key is None and not graph.is_bundled
    return is_bypassed or is_keyed_anew(inputs)


def of_inductor_graph(graph: Graph, inputs: Any) -> StockSeconds:
    cold = graph.compile_seconds()
    # A graph that is lowered again still finds its kernels on the disk.
    return StockSeconds(cold, graph.stopwatch.thread_seconds * is_keyed_anew(inputs))


def of_aot_graph(graph: AotGraph, needed: list[Graph]) -> StockSeconds:
    lazily_compiled = [each for each in needed if each not in graph.inner]
    cold = graph.compile_seconds() + sum(each.lookup.stock_seconds.cold for each in lazily_compiled)
    again = graph.stopwatch.stop() + sum(each.lookup.stock_seconds.warm for each in needed)
    return StockSeconds(cold, again * graph.stock_traces_each_time + savings.take_repeated())
