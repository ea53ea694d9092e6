"""Keys, loads and stores AOTAutograd's entries, in AOTAutogradCache's place."""

import functools
import threading
from types import ModuleType
from typing import Any

import torch

from compile_cache.errors import Bypass, DamagedEntry
from compile_cache.hooks import boundary, cache_switches, compat, compiling, patching, remedies
from compile_cache.hooks.graph_key import attention_order, gpu_key, sections
from compile_cache.hooks.graph_key.dependencies import GPU_INDEX, HOST, SHARED_STORAGE
from compile_cache.hooks.graph_key.key import GraphKey
from compile_cache.hooks.graphs import (
    artifact_users,
    bundles,
    candidates,
    ddp_buckets,
    entry_pickle,
    exported_artifacts,
    gpu_rebinding,
    lazy_backward,
    no_op_graphs,
    rebinding,
    stock_time,
    traced_graphs,
    verification,
)
from compile_cache.hooks.graphs.graph import AotGraph, GraphCacheKey

_WITHOUT_ENTRIES = {lazy_backward.NOT_COMPILED, traced_graphs.TRACED}


class _KeyRequest(threading.local):
    """Tracks the one key that `try_load` asks for, while PyTorch gathers its hash details."""

    wanted_for: AotGraph | None = None
    gathering_for: AotGraph | None = None
    details: Any = None


_request = _KeyRequest()


def install(module: ModuleType) -> None:
    cache = module.AOTAutogradCache
    patching.expect(module, "BypassAOTAutogradCache")
    patching.wrap(module, "autograd_cache_key", _autograd_cache_key)
    patching.wrap(module.AOTAutogradCachePickler, "get_hash", _get_hash)
    patching.wrap(module.AOTAutogradCachePickler, "debug_lines", _debug_lines)
    patching.wrap(cache, "try_load", _try_load)
    patching.wrap(cache, "save", _save)
    patching.wrap(cache, "_write_to_local_cache", _write_to_local_cache)


def _write_to_local_cache(original: patching.Original, key: str, content: bytes) -> None:
    if isinstance(key, GraphCacheKey):
        key.graph.content = content
    else:
        original(key, content)


def is_gathering_details() -> bool:
    graph = compiling.innermost(AotGraph)
    return graph is not None and graph is _request.gathering_for


def _try_load(
    original: patching.Original, mod: Any, args: Any, aot_config: Any, *more: Any, **kwargs: Any
) -> Any:
    graph = compiling.innermost(AotGraph)
    if graph is None or graph.lookup.finished:
        return original(mod, args, aot_config, *more, **kwargs)
    graph.guards_before = _guards_added()

    def attempt() -> Any:
        _request.wanted_for = graph
        try:
            # PyTorch's strict mode would turn a fault of ours into the job's.
            with torch._functorch.config.patch(strict_autograd_cache=False):
                # After a fault the job must not get a hit that is only half prepared.
                return boundary.unrecorded(original)(mod, args, aot_config, *more, **kwargs)
        finally:
            _request.wanted_for = None

    try:
        result = attempt()
        compiled = compat.loaded_by_try_load(result)
        if compiled is not None and not graph.offered:  # our key failed, and PyTorch used its own
            return result
        entry = graph.offered and graph.offered.entry
        must_ask_again = compiled is not None or bool(entry and not graph.lacks_needed)
        adapted = None
        with graph.lookup.absorbing():
            graph.lookup.check_unspoiled()
            if compiled is not None:
                if graph.is_bundled:
                    compiled.serialize_fn = bundles.maker(graph)
                adapted = ddp_buckets.adapt_hit(compiled, entry, mod)
            elif must_ask_again:
                raise DamagedEntry("PyTorch could not load the entry")
        candidates.conclude(graph, loaded=adapted is not None)
    finally:
        graph.offered = None
    if adapted is None:
        with graph.lookup.absorbing():
            graph.stock_traces_each_time = stock_time.traces_each_time(graph, args)
        # PyTorch saves nothing after such a failure. Asked again, it gets no candidates, and will.
        return attempt() if must_ask_again else result
    return compat.try_load_result(result, adapted)


def _autograd_cache_key(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    if (graph := compiling.innermost(AotGraph)) is None or graph is not _request.wanted_for:
        return original(*args, **kwargs)
    _request.wanted_for = None
    bypass_type = torch._functorch._aot_autograd.autograd_cache.BypassAOTAutogradCache
    with graph.lookup.absorbing():
        cache_switches.check_graph_cache_enabled()
        artifact_users.check_not_precompiling(args[2].precompile_backend_id)
        _request.gathering_for = graph
        try:
            # This only gathers PyTorch's own hash details; see _get_hash.
            with torch._functorch.config.patch(bypass_autograd_cache_key=False):
                boundary.unrecorded(original)(*args, **kwargs)
        except bypass_type as bypass:
            raise remedies.from_pytorch(str(bypass)) from None
        finally:
            details, _request.gathering_for, _request.details = _request.details, None, None
        graph.borrowed = entry_pickle.borrowable(args[1])
        if graph.set_key(lambda: _make_key(graph, details, inputs=args[1])):
            if not graph.is_bundled:  # PyTorch alone could not load our form of it
                graph.make_pytorch_key = functools.partial(_pytorch_key, original, *args, **kwargs)
            return GraphCacheKey(graph), []
    if spare := artifact_users.spare_key(is_bundled=graph.is_bundled):
        return spare, []
    raise boundary.intended(bypass_type(graph.lookup.failure_reason))


def _make_key(graph: AotGraph, details: Any, inputs: Any) -> GraphKey:
    attention_order.settle(details.gm)
    gpu_key.choose_libdevice()
    name = "cudagraphs" if graph.unwrapped_backend else "inductor"
    in_bucket = ddp_buckets.is_in_bucket()
    return sections.aot_key(details, inputs, graph.backend, name, is_ddp_bucket=in_bucket)


def _pytorch_key(original: patching.Original, module: Any, /, *args: Any, **kwargs: Any) -> str:
    with compat.sanitized_for_key(module):
        return str(boundary.unrecorded(original)(module, *args, **kwargs)[0])


def _get_hash(original: patching.Original, self: Any, obj: Any) -> Any:
    if not is_gathering_details():
        return original(self, obj)
    _request.details = obj
    return ""


def _debug_lines(original: patching.Original, self: Any, inp: Any) -> Any:
    return [] if is_gathering_details() else original(self, inp)


def _guards_added() -> int:
    context = torch._guards.TracingContext.try_get()
    return len(context.guards_context.aotautograd_guards) if context else 0


def _inner_keys(entry: Any) -> list[Any]:
    return [part.fx_graph_cache_info[0] for part in (entry.compiled_fw, entry.compiled_bw) if part]


def _save(original: patching.Original, key: str, entry: Any, remote: bool) -> None:
    if not isinstance(graph := getattr(key, "graph", None), AotGraph):
        original(key, entry, remote)
        return
    unbundled = bundles.take_apart(entry) if bundles.is_bundled(entry) else None
    inner = _inner_keys(unbundled() if unbundled else entry)
    with torch._functorch.config.patch(strict_autograd_cache=False):
        original(key, entry, False)
    if unbundled:
        entry, graph.content = unbundled(), None
    # A backward graph is saved from inside the job's backward pass, where Dynamo may be watching.
    torch._dynamo.disable(_store)(graph, entry, inner)


def _store(graph: AotGraph, entry: Any, inner: list[Any]) -> None:
    content, graph.content = graph.content, None
    graph.lookup.session.at_exit.pop(graph, None)
    with graph.lookup.storing():
        graphs = [key.graph for key in inner if isinstance(key, GraphCacheKey)]
        if graph.expected:
            verification.compare_traces(graph, graphs)
            return
        graph.check_storable()
        held = {needed.lookup.key for needed in graphs if needed.lookup.is_held}
        if not all(map(no_op_graphs.is_key, set(inner) - held - _WITHOUT_ENTRIES)):
            cause = next(filter(None, (needed.lookup.bypass for needed in graph.inner)), None)
            remedy = "Mend what `cachectl jobs` shows for this function's fx layer."
            raise Bypass("a graph that it needs is not stored", cause.remedy if cause else remedy)
        content = content or entry_pickle.dumps(entry, graph.borrowed)
        if _guards_added() > graph.guards_before:
            raise Bypass(
                "tracing added guards on how inputs alias, which a hit would leave out",
                f"Pass inputs that do not share storage. {remedies.STEPS_DOWN}",
            )
        # A graph on a GPU may turn out to have host code, or code that is tied to that GPU.
        for name in (HOST, GPU_INDEX):
            if any(name in needed.dependencies for needed in graphs):
                graph.dependencies.add(name)
        if (
            graph.unwrapped_backend and graph.key.gpu is not None
        ):  # traced_graphs.py keeps the forward apart
            graph.dependencies.add(GPU_INDEX)
        if any(x.mutates_data or x.mutates_metadata for x in entry.runtime_metadata.input_info):
            graph.dependencies.add(SHARED_STORAGE)
        details = rebinding.details_for(graph, graphs) | exported_artifacts.details_for(graph)
        seconds = stock_time.of_aot_graph(graph, graphs)
        graph.lookup.store(
            {candidates.ENTRY: content, **graph.files},
            seconds.cold,
            warm_seconds=seconds.warm,
            condition=entry.guards_expr or "",
            dependencies=graph.dependencies.found,
            needs=[needed.lookup.ref for needed in graphs],
            details=details
            | gpu_rebinding.details_for(graph)
            | verification.trace_details(graph, graphs),
        )
        graph.shape_guards = entry.guards_expr or ""
        when_held, graph.when_held = graph.when_held, None
        if when_held:
            when_held()
