"""Marks the span in which AOTAutograd looks one graph up and, on a miss, traces it."""

import functools
import threading
from collections.abc import Callable
from contextlib import nullcontext
from types import ModuleType
from typing import Any

import torch

from compile_cache.core.lookup import Lookup
from compile_cache.core.session import Session
from compile_cache.hooks import compiling, function_names, layers, patching, structured_trace
from compile_cache.hooks.graphs import bundles, operator_reach, traced_graphs
from compile_cache.hooks.graphs.graph import AotGraph

_asking = threading.local()


def install(module: ModuleType) -> None:
    patching.wrap(module.AotAutograd, "__call__", _call)


def arguments_of(backend: Any) -> dict[str, Any]:
    """Returns the arguments that Inductor's backend hands to AOTAutograd, such as its compilers."""
    graph = torch.fx.Graph()
    graph.output(())
    _asking.is_on = True
    try:
        arguments: dict[str, Any] = backend(torch.fx.GraphModule({}, graph), [])
        return arguments
    finally:
        _asking.is_on = False


def _call(
    original: patching.Original, self: Any, gm: Any, example_inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    if getattr(_asking, "is_on", False):
        return self.kwargs
    session = layers.session_for("aot")
    frame = compiling.current.frame
    with frame.outside_backend() if frame else nullcontext():
        if session is None or not torch._functorch.config.enable_autograd_cache:
            return original(self, gm, example_inputs, *args, **kwargs)
        call = functools.partial(original, self, gm, example_inputs, *args, **kwargs)
        return _compile(session, self.kwargs, call, gm, example_inputs)


def _compile(
    session: Session, backend: dict[str, Any], call: Callable[[], Any], gm: Any, inputs: Any
) -> Any:
    structured_trace.listen()
    lookup = Lookup(session, "aot", function_names.being_compiled())
    graph = AotGraph(lookup, backend=backend, is_bundled=bundles.are_wanted())
    with lookup.absorbing():
        traced_graphs.adapt_backend(graph, backend)
    frame = compiling.current.frame
    on_compiled = frame.on_graph(graph, gm, inputs) if frame else None
    with lookup.cost.span(), compiling.working_on(graph), operator_reach.recording():
        compiled = call()
    if on_compiled:
        on_compiled(compiled)
    return compiled
