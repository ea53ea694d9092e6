"""Keys, loads and stores AOTAutograd's entries, in AOTAutogradCache's place."""

from contextlib import nullcontext
from types import ModuleType
from typing import Any

import torch

from compile_cache.errors import Bypass, DamagedEntry
from compile_cache.hooks import (
    artifact_users,
    boundary,
    candidates,
    compiling,
    entry_pickle,
    exported_artifacts,
    lazy_backward,
    remedies,
    seams,
    traced_graphs,
)
from compile_cache.hooks.compiling import HOST, SHARED_STORAGE, Graph, Ticket

_WITHOUT_ENTRIES = {lazy_backward.NOT_COMPILED, traced_graphs.TRACED}


def install(module: ModuleType) -> None:
    cache = module.AOTAutogradCache
    seams.expect(module, "BypassAOTAutogradCache")
    seams.wrap(module, "autograd_cache_key", _autograd_cache_key)
    seams.wrap(module.AOTAutogradCachePickler, "get_hash", _get_hash)
    seams.wrap(module.AOTAutogradCachePickler, "debug_lines", _debug_lines)
    seams.wrap(cache, "try_load", _try_load)
    seams.wrap(cache, "save", _save)
    seams.wrap(cache, "_write_to_local_cache", _write_to_local_cache)


def _write_to_local_cache(original: seams.Original, key: str, content: bytes) -> None:
    if isinstance(key, Ticket):
        key.graph.content = content
    else:
        original(key, content)


def awaiting_key() -> Graph | None:
    graph = compiling.innermost("aot")
    return graph if graph and graph.keying else None


def _try_load(
    original: seams.Original, mod: Any, args: Any, aot_config: Any, *more: Any, **kwargs: Any
) -> Any:
    from compile_cache.hooks import ddp_buckets

    graph = compiling.innermost("aot")
    if graph is None or graph.lookup.finished:
        return original(mod, args, aot_config, *more, **kwargs)
    graph.guards_before = _guards_added()

    def attempt() -> Any:
        graph.wants_key = True
        try:
            # PyTorch's strict mode would turn a fault of ours into the job's.
            with torch._functorch.config.patch(strict_autograd_cache=False):
                # After a fault the job must not get a hit that is only half prepared.
                return boundary.unrecorded(original)(mod, args, aot_config, *more, **kwargs)
        finally:
            graph.wants_key = False

    try:
        result = attempt()
        compiled = result[0] if isinstance(result, tuple) else result
        if compiled is not None and not graph.offered:  # our key failed, and PyTorch used its own
            return result
        entry = graph.offered and graph.offered[1]
        must_ask_again = compiled is not None or bool(entry and not graph.lacks_needed)
        adapted = None
        with graph.lookup.absorbing():
            graph.lookup.check_unspoiled()
            if compiled is not None:
                adapted = ddp_buckets.adapt_hit(compiled, entry, mod)
            elif must_ask_again:
                raise DamagedEntry("PyTorch could not load the entry")
        candidates.conclude(graph, loaded=adapted is not None)
    finally:
        graph.offered = None
    if adapted is None:
        # PyTorch saves nothing after such a failure. Asked again, it gets no candidates, and will.
        return attempt() if must_ask_again else result
    return (adapted, *result[1:]) if isinstance(result, tuple) else adapted


def _autograd_cache_key(original: seams.Original, *args: Any, **kwargs: Any) -> Any:
    from compile_cache.hooks import fx_compile
    from compile_cache.hooks.keying import graph_key

    if (graph := compiling.innermost("aot")) is None or not graph.wants_key:
        return original(*args, **kwargs)
    graph.wants_key = False
    bypass_type = torch._functorch._aot_autograd.autograd_cache.BypassAOTAutogradCache
    with graph.lookup.absorbing():
        fx_compile.check_graph_cache_enabled()
        artifact_users.check_not_precompiling()
        graph.keying = True
        try:
            # Gathers PyTorch's own ingredients; see _get_hash.
            boundary.unrecorded(original)(*args, **kwargs)
        except bypass_type as bypass:
            raise remedies.from_pytorch(str(bypass)) from None
        finally:
            graph.keying = False
        details, graph.ingredients = graph.ingredients, None
        graph.borrowed = entry_pickle.borrowable(args[1])
        if graph.lookup.set_key(lambda: graph_key.aot_parts(graph, details, inputs=args[1])):
            graph.make_own_key = lambda: _own_key(boundary.unrecorded(original), *args, **kwargs)
            return Ticket(graph), []
    if spare := artifact_users.spare_key():
        return spare, []
    raise boundary.intended(bypass_type(graph.lookup.failure_reason))


def _own_key(make_key: seams.Original, module: Any, *args: Any, **kwargs: Any) -> str:
    # Torch 2.11 leaves it to the caller to hide the graph's debugging notes.
    hiding_notes = torch._functorch._aot_autograd.autograd_cache.sanitize_gm_for_cache
    with hiding_notes(module) if isinstance(module, torch.fx.GraphModule) else nullcontext():
        return str(make_key(module, *args, **kwargs)[0])


def _get_hash(original: seams.Original, self: Any, obj: Any) -> Any:
    if (graph := awaiting_key()) is None:
        return original(self, obj)
    graph.ingredients = obj
    return ""


def _debug_lines(original: seams.Original, self: Any, inp: Any) -> Any:
    return [] if awaiting_key() else original(self, inp)


def _guards_added() -> int:
    context = torch._guards.TracingContext.try_get()
    return len(context.guards_context.aotautograd_guards) if context else 0


def _save(original: seams.Original, key: str, entry: Any, remote: bool) -> None:
    if not isinstance(key, Ticket):
        original(key, entry, remote)
        return
    graph = key.graph
    inner = [part.fx_graph_cache_info[0] for part in (entry.compiled_fw, entry.compiled_bw) if part]
    with torch._functorch.config.patch(strict_autograd_cache=False):
        original(key, entry, False)
    # A backward graph is saved from inside the job's backward pass, where Dynamo may be watching.
    torch._dynamo.disable(_store)(graph, entry, inner)


def _store(graph: Graph, entry: Any, inner: list[Any]) -> None:
    from compile_cache.hooks import verification
    from compile_cache.hooks.keying import process_groups

    content, graph.content = graph.content, None
    graph.lookup.session.at_exit.pop(graph, None)
    with graph.lookup.storing():
        graphs = [ticket.graph for ticket in inner if isinstance(ticket, Ticket)]
        if graph.expected:
            verification.compare_traces(graph, graphs)
            return
        if graph.unstorable:
            raise graph.unstorable
        held = {needed.lookup.key for needed in graphs if needed.lookup.is_held}
        if set(inner) - held - _WITHOUT_ENTRIES:
            raise Bypass("a graph that it needs is not stored", "See that graph's own reason.")
        content = content or entry_pickle.dumps(entry, graph.borrowed)
        if _guards_added() > graph.guards_before:
            raise Bypass(
                "tracing added guards on how inputs alias, which a hit would leave out",
                f"Pass inputs that do not share storage. {remedies.STEPS_DOWN}",
            )
        for needed in graphs:
            # A graph on a GPU may turn out to have host code.
            if HOST in needed.keyed | needed.dependencies.keys():
                _depend_on(graph, HOST)
        if any(x.mutates_data or x.mutates_metadata for x in entry.runtime_metadata.input_info):
            _depend_on(graph, SHARED_STORAGE)
        details = process_groups.details_for(graph, graphs) | exported_artifacts.details_for(graph)
        seconds = (entry.forward_time_taken_ns + entry.backward_time_taken_ns) / 1e9
        graph.lookup.store(
            {candidates.ENTRY: content, **graph.files},
            seconds + graph.reused_seconds,
            condition=entry.guards_expr or "",
            dependencies=graph.dependencies,
            needs=[needed.lookup.ref for needed in graphs],
            details=details | verification.trace_details(graph, graphs),
        )
        graph.lookup.compile_seconds = seconds + graph.reused_seconds
        graph.shape_guards = entry.guards_expr or ""
        when_held, graph.when_held = graph.when_held, None
        if when_held:
            when_held()


def _depend_on(graph: Graph, name: str) -> None:
    from compile_cache.hooks.keying import dependencies

    if name not in graph.keyed:
        graph.dependencies.setdefault(name, dependencies.resolve(graph, name))
