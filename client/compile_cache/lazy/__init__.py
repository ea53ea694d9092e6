"""Stores a graph traced on lazy tensors, for other processes to replay without tracing."""

import time
from collections.abc import Callable
from typing import Any

import torch

from compile_cache.core import session
from compile_cache.core.lookup import Lookup
from compile_cache.hooks.lazy.program import Program, UnsupportedGraph
from compile_cache.lazy.graph import LazyGraph, check_inputs
from compile_cache.protocol.parts import Parts
from compile_cache.settings import as_label

__all__ = ["LazyGraph", "UnsupportedGraph", "extract", "load"]


def extract(function: Callable[..., Any], *example_inputs: torch.Tensor) -> LazyGraph:
    """Traces `function` on lazy copies of the inputs, and stores the graph under its `hash`.

    Raises UnsupportedGraph if a replay could not do what the function does. A fault of the cache
    is never raised: the graph is returned all the same.
    """
    from compile_cache.hooks.lazy import tracing

    check_inputs(example_inputs)
    start = time.perf_counter()
    program = tracing.trace(function, example_inputs)
    try:
        graph = LazyGraph(program)
    except RuntimeError as error:
        raise UnsupportedGraph(f"TorchScript cannot read the graph back: {error}") from error
    seconds = time.perf_counter() - start
    if (lookup := _lookup(graph.hash)) and lookup.key:
        with lookup.storing():
            lookup.store(program.to_files(), seconds)
    return graph


def load(graph_hash: str | None) -> LazyGraph | None:
    """Returns the graph that this build of PyTorch stored under that hash, or None."""
    if not graph_hash or (lookup := _lookup(graph_hash.strip().lower())) is None:
        return None
    graph = lookup.load(lambda candidate: LazyGraph(Program.from_files(candidate.files)))
    lookup.no_hit()
    return graph


def _lookup(graph_hash: str) -> Lookup | None:
    if (active := session.current()) is None:
        return None
    lookup = Lookup(active, "lazy", f"lazy graph {graph_hash}")
    lookup.set_key(lambda: _key_parts(graph_hash))
    return lookup


def _key_parts(graph_hash: str) -> Parts:
    from compile_cache.hooks import cache_switches, toolchain

    cache_switches.check_caches_enabled()
    return {"the graph hash": as_label(graph_hash)} | toolchain.build_parts()
