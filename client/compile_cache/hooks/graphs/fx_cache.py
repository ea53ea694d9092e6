"""Keys, loads and stores Inductor's compiled graphs, in FxGraphCache's place."""

import functools
import re
from contextlib import nullcontext
from types import ModuleType
from typing import Any

import torch

from compile_cache.core.lookup import Lookup
from compile_cache.errors import Bypass, without_frames
from compile_cache.hooks import boundary, compiling, patching, remedies
from compile_cache.hooks.graph_key import attention_order, constants, gpu_key, sections
from compile_cache.hooks.graph_key.dependencies import HOST
from compile_cache.hooks.graph_key.key import GraphKey
from compile_cache.hooks.graphs import (
    artifact_users,
    candidates,
    exported_artifacts,
    gpu_rebinding,
    lazy_backward,
    no_op_graphs,
    rebinding,
    stock_time,
    traced_graphs,
    verification,
    wrapper_bytecode,
)
from compile_cache.hooks.graphs.graph import AotGraph, Graph, GraphCacheKey, InductorGraph
from compile_cache.hooks.triton import bundle as triton_bundle
from compile_cache.protocol.causes import COMPILED_GRAPH_IS_GONE

# Generated code that builds C++ has one of these calls.
_HOST_CODE = re.compile(r"async_compile\.(cpp|halide)|Cpp\w*CodeCache\.load")


def install(module: ModuleType) -> None:
    cache = module.FxGraphCache
    details = ("self", "gm", "example_inputs", "fx_kwargs", "inputs_to_check")
    patching.expect(module.FxGraphHashDetails, "__init__", *details)
    patching.expect(module, "BypassFxGraphCache")
    patching.wrap(module, "compiled_fx_graph_hash", _compiled_fx_graph_hash)
    patching.wrap(module.FxGraphCachePickler, "debug_lines", exported_artifacts.debug_lines)
    patching.wrap(cache, "prepare_key", _prepare_key)
    patching.wrap(cache, "load_with_key", _load_with_key)
    patching.wrap(cache, "_save_graph", _save_graph)
    patching.wrap(cache, "_write_to_local_cache", _write_to_local_cache)


def _write_to_local_cache(original: patching.Original, key: str, content: bytes) -> None:
    """Keeps the pickled entry. PyTorch's file is written too, only for artifact_users.py."""
    if isinstance(key, GraphCacheKey):
        key.graph.content = content
    original(key, content)


def _awaiting_key() -> InductorGraph | None:
    graph = compiling.innermost(InductorGraph)
    return graph if graph and not graph.lookup.finished else None


def _prepare_key(original: patching.Original, gm: Any, *args: Any, **kwargs: Any) -> Any:
    key, info = original(gm, *args, **kwargs)
    if key is None and (graph := _awaiting_key()):
        graph.lookup.fail(remedies.from_pytorch(info.get("cache_bypass_reason", "")))
        candidates.conclude(graph, loaded=False)
    return key, info


def _compiled_fx_graph_hash(
    original: patching.Original, gm: Any, example_inputs: Any, fx_kwargs: Any, inputs_to_check: Any
) -> Any:
    if (graph := _awaiting_key()) is None:
        return original(gm, example_inputs, fx_kwargs, inputs_to_check)
    codecache = torch._inductor.codecache
    with graph.lookup.absorbing():
        try:
            details = codecache.FxGraphHashDetails(gm, example_inputs, fx_kwargs, inputs_to_check)
        except codecache.BypassFxGraphCache as bypass:
            raise remedies.from_pytorch(str(bypass)) from None
        graph.module = gm
        own_hash = boundary.unrecorded(original)
        graph.make_pytorch_key = lambda: own_hash(gm, example_inputs, fx_kwargs, inputs_to_check)[0]
        if graph.set_key(lambda: _make_key(graph, details, example_inputs)):
            return GraphCacheKey(graph), []
    if spare := artifact_users.spare_key(is_bundled=graph.is_bundled):
        candidates.conclude(graph, loaded=False)
        return spare, []
    raise boundary.intended(codecache.BypassFxGraphCache(graph.lookup.failure_reason))


def _make_key(graph: InductorGraph, details: Any, inputs: Any) -> GraphKey:
    for outer in compiling.current.graphs:
        # Attention may show only in AOTAutograd's trace, or a pattern may have put it in.
        if isinstance(outer, Graph) and attention_order.has_changed_since(outer.key):
            outer.dependencies.record(attention_order.SETTLED)
    attention_order.settle(graph.module)
    gpu_key.choose_libdevice()
    return sections.fx_key(details, graph.module, inputs, is_backward=graph.is_backward)


def _load_with_key(
    original: patching.Original,
    key: str,
    debug_lines: Any,
    example_inputs: Any,
    local: bool,
    remote_cache: Any,
    is_backward: bool,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if key == lazy_backward.NOT_COMPILED:
        return lazy_backward.Placeholder(), {}
    if no_op_graphs.is_key(key):
        return no_op_graphs.NoOp(key), {}
    if key == traced_graphs.TRACED:
        return traced_graphs.Forward(), {}
    outer = compiling.innermost(AotGraph)
    if isinstance(key, GraphCacheKey) and not key.graph.lookup.finished:
        graph = key.graph
    elif outer and outer.offered:
        graph = _needed_by(outer, key, backward=is_backward)
    else:
        return original(
            key, debug_lines, example_inputs, local, remote_cache, is_backward, *args, **kwargs
        )
    result = None, {"cache_state": "miss", "key": graph.lookup.key}
    # The compile itself is on the stack already; a load for an AOTAutograd entry is not.
    with compiling.working_on(graph) if graph is not compiling.innermost(Graph) else nullcontext():
        try:
            load = functools.partial(boundary.unrecorded(original), GraphCacheKey(graph))
            loaded = load(debug_lines, example_inputs, True, None, is_backward, *args, **kwargs)
            if loaded[0] is not None and graph.content:
                graph.pickled = graph.content if graph.is_bundled else None
                with graph.lookup.absorbing():
                    cache = torch._inductor.codecache.FxGraphCache
                    cache._write_to_local_cache(str(key), graph.content)
            graph.lookup.check_unspoiled()
            result = loaded
        except Exception as error:
            graph.lookup.fail(error)
        candidates.conclude(graph, loaded=result[0] is not None)
    if outer and result[0] is None:
        outer.lacks_needed = True
        outer.lookup.miss_reason = COMPILED_GRAPH_IS_GONE
    return result


def _needed_by(outer: AotGraph, key: str, *, backward: bool) -> InductorGraph:
    """Starts the lookup of a graph that an AOTAutograd entry names by its key."""
    assert outer.offered
    function = outer.lookup.function + (" (backward)" if backward else "")
    lookup = Lookup(outer.lookup.session, "fx", function, nested=True)
    lookup.key = key
    lookup.miss_reason = "the entry that needs it is stored, but it is not"
    details = outer.offered.candidate.manifest.details
    groups = rebinding.of_needed_graph(details, key, outer.key.groups)
    its_key = GraphKey(before_tracing=False, groups=groups, gpu=outer.key.gpu)
    outer.inner.append(InductorGraph(lookup, key=its_key, is_bundled=outer.is_bundled))
    return outer.inner[-1]


def _save_graph(
    original: patching.Original,
    key: str,
    compiled_graph: Any,
    example_inputs: Any,
    local: bool,
    remote_cache: Any,
) -> None:
    if not isinstance(graph := getattr(key, "graph", None), InductorGraph):
        original(key, compiled_graph, example_inputs, local, remote_cache)
        return
    try:
        constants.check_storable(compiled_graph, graph.module)
        triton_bundle.check_storable(compiled_graph)
    except Exception as error:
        graph.unstorable = without_frames(error)
    else:
        original(key, compiled_graph, example_inputs, True, None)
    content, graph.content = graph.content, None
    with graph.lookup.storing():
        if graph.expected:
            verification.compare_code(graph, compiled_graph)
            return
        graph.check_storable()
        if content is None:
            raise Bypass(*remedies.UNPICKLABLE)
        # A graph on a GPU may have host code too.
        if HOST not in graph.key.covered and _HOST_CODE.search(compiled_graph.source_code):
            graph.dependencies.add(HOST)
        rebinding.pin_unless_rebindable(graph, compiled_graph.source_code)
        gpu_rebinding.pin_unless_rebindable(graph, compiled_graph)
        seconds = stock_time.of_inductor_graph(graph, example_inputs)
        bytecode = wrapper_bytecode.files_for(graph, compiled_graph.source_code)
        graph.lookup.store(
            {candidates.ENTRY: content, **bytecode},
            seconds.cold,
            warm_seconds=seconds.warm,
            condition=compiled_graph.guards_expr or "",
            dependencies=graph.dependencies.found,
            needs=graph.needs,
            details={"groups": graph.key.groups, "sizes": verification.sizes(graph)}
            | gpu_rebinding.details_for(graph)
            | exported_artifacts.details_for(graph),
        )
