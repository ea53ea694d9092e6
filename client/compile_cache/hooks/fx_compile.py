"""Marks the span in which Inductor looks one graph up and, on a miss, compiles it."""

from types import ModuleType
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks import cache_switches, collective_timeout, compiling, seams, trace
from compile_cache.lookup import Lookup


def install(module: ModuleType) -> None:
    seams.wrap(module, "_compile_fx_inner", _compile_fx_inner)


def graph_function(*, backward: bool) -> str:
    return compiling.function_name() + (" (backward)" if backward else "")


def check_graph_cache_enabled() -> None:
    cache_switches.check_caches_enabled()
    if not torch._inductor.config.fx_graph_cache:
        raise Bypass("PyTorch's graph cache is switched off", "Unset TORCHINDUCTOR_FX_GRAPH_CACHE.")


def _compile_fx_inner(
    original: seams.Original, gm: Any, example_inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    from compile_cache.hooks import compiler_tables, operator_reach

    if (session := seams.session_for("fx")) is None:
        return original(gm, example_inputs, *args, **kwargs)
    trace.listen()
    backward = bool(kwargs.get("is_backward"))
    lookup = Lookup(session, "fx", graph_function(backward=backward))
    with lookup.absorbing():
        check_graph_cache_enabled()
        # A process that holds one graph's lease never waits for another's, so there is no cycle.
        if all(outer.lookup.kind != "fx" for outer in compiling.open_graphs()):
            lookup.compile_once(collective_timeout.terms())
    if lookup.has_failed:
        lookup.no_hit()
    graph = compiling.Graph(lookup, is_backward=backward)
    with (
        lookup.cost.span(),
        compiling.working_on(graph),
        operator_reach.recording(),
        compiler_tables.ignoring_inductors_additions(),
    ):
        try:
            return original(gm, example_inputs, *args, **kwargs)
        finally:
            graph.module, graph.bytecode = None, {}
            lookup.release()
            # Waiting is not compiling, though PyTorch's clock runs through it.
            if len(graphs := compiling.open_graphs()) > 1 and not backward:
                graphs[-2].reused_seconds -= lookup.waited_seconds
