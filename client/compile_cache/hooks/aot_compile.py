"""Marks the span in which AOTAutograd looks one graph up and, on a miss, traces it."""

from types import ModuleType
from typing import Any

import torch

from compile_cache.hooks import compiling, seams, trace
from compile_cache.lookup import Lookup


def install(module: ModuleType) -> None:
    seams.wrap(module.AotAutograd, "__call__", _call)


def _call(
    original: seams.Original, self: Any, gm: Any, example_inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    from compile_cache.hooks import operator_reach, traced_graphs

    session = seams.session_for("aot")
    if session is None or not torch._functorch.config.enable_autograd_cache:
        return original(self, gm, example_inputs, *args, **kwargs)
    trace.listen()
    lookup = Lookup(session, "aot", compiling.function_name())
    graph = compiling.Graph(lookup, backend=self.kwargs)
    with lookup.absorbing():
        traced_graphs.adapt_backend(graph, self.kwargs)
    with compiling.working_on(graph), operator_reach.recording():
        try:
            return original(self, gm, example_inputs, *args, **kwargs)
        finally:
            graph.backend, graph.unwrapped_backend = {}, None
