"""Marks the span in which AOTAutograd looks one graph up and, on a miss, traces it."""

import threading
from types import ModuleType
from typing import Any

import torch

from compile_cache.hooks import compiling, seams, trace
from compile_cache.hooks.frames import recording
from compile_cache.lookup import Lookup

_asking = threading.local()


def install(module: ModuleType) -> None:
    seams.wrap(module.AotAutograd, "__call__", _call)


def arguments_of(backend: Any) -> dict[str, Any]:
    """What Inductor's backend would hand to AOTAutograd: its compilers, above all."""
    graph = torch.fx.Graph()
    graph.output(())
    _asking.is_on = True
    try:
        arguments: dict[str, Any] = backend(torch.fx.GraphModule({}, graph), [])
        return arguments
    finally:
        _asking.is_on = False


def _call(
    original: seams.Original, self: Any, gm: Any, example_inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    from compile_cache.hooks import operator_reach, traced_graphs

    if getattr(_asking, "is_on", False):
        return self.kwargs
    session = seams.session_for("aot")
    if session is None or not torch._functorch.config.enable_autograd_cache:
        return original(self, gm, example_inputs, *args, **kwargs)
    trace.listen()
    lookup = Lookup(session, "aot", compiling.function_name())
    graph = compiling.Graph(lookup, backend=self.kwargs)
    with lookup.absorbing():
        traced_graphs.adapt_backend(graph, self.kwargs)
    traced = recording.note_graph(graph, gm, example_inputs)
    with lookup.cost.span(), compiling.working_on(graph), operator_reach.recording():
        try:
            compiled = original(self, gm, example_inputs, *args, **kwargs)
        finally:
            graph.backend, graph.unwrapped_backend = {}, None
    if traced:
        traced.compiled = compiled
    return compiled
