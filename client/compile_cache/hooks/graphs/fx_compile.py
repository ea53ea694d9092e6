"""Marks the span in which Inductor looks one graph up and, on a miss, compiles it."""

from types import FunctionType, ModuleType
from typing import Any

from compile_cache.core.lookup import Lookup
from compile_cache.hooks import (
    cache_switches,
    collective_timeout,
    compiling,
    function_names,
    layers,
    patching,
    structured_trace,
)
from compile_cache.hooks.graph_key import compiler_tables
from compile_cache.hooks.graphs import bundles, no_op_graphs, operator_reach
from compile_cache.hooks.graphs.graph import AotGraph, InductorGraph


def install(module: ModuleType) -> None:
    patching.wrap(module, "_compile_fx_inner", _compile_fx_inner)


def _compile_fx_inner(
    original: patching.Original, gm: Any, example_inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    if (session := layers.session_for("fx")) is None:
        return original(gm, example_inputs, *args, **kwargs)
    structured_trace.listen()
    backward = bool(kwargs.get("is_backward"))
    lookup = Lookup(session, "fx", function_names.being_compiled(backward=backward))
    with lookup.absorbing():
        cache_switches.check_graph_cache_enabled()
        # A process that holds one graph's lease never waits for another's, so there is no cycle.
        if all(outer.lookup.kind != "fx" for outer in compiling.current.graphs):
            lookup.compile_once(collective_timeout.lease_options())
    if lookup.has_failed:
        lookup.no_hit()
    graph = InductorGraph(lookup, is_backward=backward, is_bundled=bundles.are_wanted())
    if outer := compiling.innermost(AotGraph):
        outer.inner.append(graph)
    with (
        lookup.cost.span(),
        compiling.working_on(graph),
        operator_reach.recording(),
        bundles.with_graph_cache(gm),
        compiler_tables.ignoring_inductors_additions(),
    ):
        try:
            compiled = original(gm, example_inputs, *args, **kwargs)
            if type(compiled) is FunctionType:
                compiled._fx_graph_cache_key = no_op_graphs.key_of(gm)  # type: ignore[attr-defined]
            return compiled
        finally:
            lookup.release()
