"""Marks the span in which Inductor looks one graph up and, on a miss, compiles it."""

from types import ModuleType
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks import compiling, seams, toolchain, trace
from compile_cache.lookup import Lookup


def install(module: ModuleType) -> None:
    seams.wrap(module, "_compile_fx_inner", _compile_fx_inner)


def graph_function(*, backward: bool) -> str:
    return compiling.function_name() + (" (backward)" if backward else "")


def check_graph_cache_enabled() -> None:
    toolchain.check_caches_enabled()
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
    if lookup.has_failed:
        lookup.no_hit()
    graph = compiling.Graph(lookup, is_backward=backward)
    with (
        compiling.working_on(graph),
        operator_reach.recording(),
        compiler_tables.ignoring_inductors_additions(),
    ):
        try:
            return original(gm, example_inputs, *args, **kwargs)
        finally:
            graph.module = None
