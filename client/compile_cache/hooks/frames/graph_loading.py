"""Loads an AOTAutograd entry that a frame names, with no graph to make its key from."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from compile_cache import hooks, shortcuts
from compile_cache.hooks import aot_compile, candidates, compiling, exported_artifacts, stand_ins
from compile_cache.hooks.frames.entry import Changed
from compile_cache.lookup import Lookup


def load(frame_lookup: Lookup, key: str, shape_guards: str, backend: Any) -> Callable[..., Any]:
    from torch._inductor.cudagraph_utils import BoxedDeviceIndex
    from torch._inductor.utils import BoxedBool

    if hooks.broken.keys() & {"light_compile", "light_loading"} or not shortcuts.are_on():
        stand_ins.really_import("torch._inductor.compile_fx")
    lookup = Lookup(frame_lookup.session, "aot", frame_lookup.function, nested=True)
    lookup.key = key
    lookup.miss_reason = "the frame that needs it is stored, but it is not"
    fx_config = {
        "cudagraphs": BoxedBool(torch._inductor.config.triton.cudagraphs),
        "boxed_forward_device_index": BoxedDeviceIndex(None),
    }
    bw_compiler = functools.partial(_compile_backward, backend, fx_config)
    graph = compiling.Graph(lookup, backend={"bw_compiler": bw_compiler})
    compiled = None
    with compiling.working_on(graph):
        for candidate, entry in candidates.unpickled(graph):
            if (entry.guards_expr or "") == shape_guards:
                graph.offered = candidate, entry
                with lookup.absorbing(), lookup.session.ledger.untimed():
                    prepared = _prepare(entry, fx_config)
                    lookup.check_unspoiled()
                    exported_artifacts.record_trace(key, graph.content or b"")
                    compiled = prepared
                break
        candidates.conclude(graph, loaded=compiled is not None)
    if compiled is None:
        raise Changed("it is stored, but a graph that it needs is not")
    torch._dynamo.utils.counters["aot_autograd"].update(("total", "autograd_cache_hit", "ok"))

    def run_graph(*args: Any) -> Any:
        return compiled(list(args))

    return run_graph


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
    """For the rare job that cannot use the stored backward; see lazy_backward."""
    disable = torch._dynamo.disable
    arguments = disable(aot_compile.arguments_of)(backend)
    # CUDA graphs of a forward and its backward share these.
    shared = arguments["compiler_config_extra"]
    shared.cudagraphs.value = fx_config["cudagraphs"].value
    device = fx_config["boxed_forward_device_index"]
    for box in vars(shared).values():
        if type(box) is type(device):  # its name differs between releases
            box.value = device.value
    return disable(disable(arguments["bw_compiler"])(gm, inputs))
