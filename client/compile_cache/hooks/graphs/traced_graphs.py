"""Lets `backend="cudagraphs"` reuse what AOTAutograd traced.

That backend compiles nothing, so PyTorch has nothing to cache. Here the entry holds the forward
graph itself, which a hit hands to the backend as tracing would have, and the backward is left to
lazy_backward.
"""

import copy
import functools
import pickle
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks import compiling, registry
from compile_cache.hooks.graphs import lazy_backward, plain_graphs
from compile_cache.hooks.graphs.graph import AotGraph

# An entry has this in place of the key of its compiled forward.
TRACED = "traced forward"

_FORWARD = "forward.pickle"


def adapt_backend(graph: AotGraph, backend: dict[str, Any]) -> None:
    """Gives the backend's compilers the marks by which AOTAutograd knows what it can cache."""
    from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler

    ours = (
        getattr(backend.get("fw_compiler"), "__module__", "") == "torch._dynamo.backends.cudagraphs"
    )
    if not ours or "graphs.lazy_backward" in registry.broken:
        return
    graph.unwrapped_backend = dict(backend)
    for name in ("fw_compiler", "inference_compiler"):
        compiler = functools.partial(_compile_forward, graph, name, backend[name])
        backend[name] = SerializableAOTDispatchCompiler(object, compiler)
    backend["bw_compiler"] = functools.partial(_compile_backward, graph, backend["bw_compiler"])


def _compile_forward(graph: AotGraph, name: str, compiler: Any, gm: Any, inputs: list[Any]) -> Any:
    with graph.lookup.storing():
        if plain_graphs.survives_pickling(gm, inputs):
            stripped = copy.deepcopy(gm)
            for node in stripped.graph.nodes:
                node.meta = {}
            stripped.meta = {}
            graph.files[_FORWARD] = pickle.dumps(
                (name, stripped, plain_graphs.outline_inputs(inputs))
            )
    if _FORWARD not in graph.files:
        graph.unstorable = _not_plain()
    compiled = compiler(gm, inputs)
    compiled._fx_graph_cache_key = TRACED
    return compiled


def _compile_backward(graph: AotGraph, compiler: Any, gm: Any, inputs: list[Any]) -> Any:
    if lazy_backward.INPUTS not in graph.files:
        graph.unstorable = _not_plain()
    compiled = compiler(gm, inputs)
    compiled._fx_graph_cache_key = lazy_backward.NOT_COMPILED
    return compiled


def _not_plain() -> Bypass:
    return Bypass(
        "the cudagraphs backend's graph has dynamic sizes, constants or subgraphs",
        'Use mode="reduce-overhead", which is cached in full.',
    )


class Forward:
    """Stands in for the compiled forward when PyTorch loads the entry."""

    _boxed_call = True

    def post_compile(self, *args: Any) -> None:
        graph = compiling.innermost(AotGraph)
        assert graph
        assert graph.offered
        assert graph.unwrapped_backend
        name, module, outlines = pickle.loads(graph.offered.candidate.files[_FORWARD])
        inputs = plain_graphs.propagate(
            module, outlines, torch._guards.TracingContext.get().fake_mode
        )
        self._run = graph.unwrapped_backend[name](module, inputs)

    def __call__(self, inputs: list[Any]) -> Any:
        return self._run(inputs)
