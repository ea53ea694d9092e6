"""Loads an AOTAutograd entry that a frame names, with no graph to make its key from."""

import functools
import operator
import weakref
from collections.abc import Callable
from typing import Any

import torch

from compile_cache import shortcuts
from compile_cache.core.lookup import Lookup
from compile_cache.hooks import compat, compiling, registry
from compile_cache.hooks.compiling import Unpickled
from compile_cache.hooks.frames.check.bound_entry import BoundEntry
from compile_cache.hooks.frames.entry import EntryMismatch, Step, StoredGraph
from compile_cache.hooks.graph_key.key import GraphKey
from compile_cache.hooks.graphs import (
    aot_compile,
    bundles,
    candidates,
    entry_pickle,
    exported_artifacts,
)
from compile_cache.hooks.graphs.graph import AotGraph
from compile_cache.hooks.startup import stand_ins
from compile_cache.protocol.causes import GRAPH_IS_GONE


def load(
    frame_lookup: Lookup,
    stored: StoredGraph,
    bound: BoundEntry,
    backend: Any,
    *,
    steals_inputs: bool,
) -> Callable[..., Any]:
    from torch._inductor.cudagraph_utils import BoxedDeviceIndex
    from torch._inductor.utils import BoxedBool

    if (
        registry.broken.keys() & {"startup.light_compile", "startup.light_loading"}
        or not shortcuts.are_on()
    ):
        stand_ins.really_import("torch._inductor.compile_fx")
    lookup = Lookup(frame_lookup.session, "aot", frame_lookup.function, nested=True)
    lookup.key = stored.key
    lookup.miss_reason = "the frame that needs it is stored, but it is not"
    fx_config = {
        "cudagraphs": BoxedBool(torch._inductor.config.triton.cudagraphs),
        "boxed_forward_device_index": BoxedDeviceIndex(None),
    }
    bw_compiler = functools.partial(_compile_backward, backend, fx_config)
    gpu = bound.decode(stored.gpu)
    graph = AotGraph(
        lookup,
        key=GraphKey(
            before_tracing=True,
            groups=stored.groups,
            shared_storage=stored.shared_storage,
            gpu=gpu and gpu.index,
        ),
        borrowed=entry_pickle.borrowable(list(map(bound.decode, stored.lenders))),
        backend={"bw_compiler": bw_compiler},
        is_bundled=bound.frame.is_ahead_of_time,
    )
    compiled = serialize = None
    with compiling.working_on(graph):
        for candidate, entry in candidates.unpickled(graph):
            if (entry.guards_expr or "") == stored.shape_guards:
                graph.offered = Unpickled(candidate, entry)
                with lookup.absorbing(), lookup.session.recorder.untimed():
                    prepared = _prepare(entry, fx_config)
                    lookup.check_unspoiled()
                    exported_artifacts.record_trace(stored.key, graph.content or b"")
                    compiled, serialize = (
                        prepared,
                        bundles.maker(graph) if graph.is_bundled else None,
                    )
                break
        candidates.conclude(graph, loaded=compiled is not None)
    if compiled is None:
        raise EntryMismatch(GRAPH_IS_GONE)
    frame_lookup.loading_seconds += lookup.loading_seconds
    torch._dynamo.utils.counters["aot_autograd"].update(("total", "autograd_cache_hit", "ok"))
    held = list(map(bound.decode, stored.held))
    # As in Dynamo, a compiled step keeps its tensors alive only as long as the optimizer lives.
    for probe in bound.entry.probes:
        if probe.kind == "optimizer" and probe.detail:
            weakref.finalize(bound.decode(probe.target), held.clear)

    def run_graph(*args: Any) -> Any:
        return compiled([*held, *args])

    def run_with_stolen_inputs(stolen: list[Any], *args: Any) -> Any:
        inputs = [*held, *stolen, *args]
        stolen.clear()
        return compiled(inputs)

    if serialize:
        run_graph.serialize = serialize  # type: ignore[attr-defined]
    return run_with_stolen_inputs if steals_inputs else run_graph


def _prepare(entry: Any, fx_config: dict[str, Any]) -> Any:
    entry.guards_expr = None  # the frame's own shape guards include them
    if backward := entry.serialized_bw_module:
        backward.fn = functools.partial(_with_inductors_operators, backward.fn)
    try:
        return entry.wrap_post_compile([], entry.sanitized_aot_config, fx_config)
    except torch._functorch._aot_autograd.autograd_cache.FXGraphCacheMiss:
        return None


def _with_inductors_operators(deserialize: Any, *args: Any) -> Any:
    stand_ins.really_import("torch._inductor.compile_fx")
    return deserialize(*args)


def _compile_backward(backend: Any, fx_config: dict[str, Any], gm: Any, inputs: Any) -> Any:
    """Serves the rare job that cannot use the stored backward; see lazy_backward.py."""
    disable = torch._dynamo.disable
    arguments = disable(aot_compile.arguments_of)(backend)
    # CUDA graphs of a forward and its backward share these.
    shared = arguments["compiler_config_extra"]
    shared.cudagraphs.value = fx_config["cudagraphs"].value
    compat.forward_device_box(shared).value = fx_config["boxed_forward_device_index"].value
    return disable(disable(arguments["bw_compiler"])(gm, inputs))


def join(compiled: list[Any], steps: list[Step]) -> Any:
    """Joins DDP's buckets in generated code, which frees each tensor after its last use."""
    if not steps:
        return compiled[0]
    graph = torch.fx.Graph()
    nodes: list[Any] = []
    for step in steps:
        arguments = tuple(nodes[number] for number in step.arguments)
        if step.kind == "input":
            nodes.append(graph.placeholder(f"input_{len(nodes)}"))
        elif step.kind == "graph":
            nodes.append(graph.call_function(compiled[step.index], arguments))
        elif step.kind == "item":
            nodes.append(graph.call_function(operator.getitem, (*arguments, step.index)))
        else:
            graph.output(arguments)
    return torch.fx.GraphModule({}, graph).forward
