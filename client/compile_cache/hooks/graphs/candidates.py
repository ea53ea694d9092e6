"""Supplies PyTorch's guarded lookup with our candidates, in place of its own cache folder's.

PyTorch evaluates each one's shape guards and stops at the first that holds.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from compile_cache.core.costs import Stopwatch
from compile_cache.core.lookup import Candidate
from compile_cache.errors import DamagedEntry
from compile_cache.hooks import boundary, compiling, damaged_files, patching
from compile_cache.hooks.compiling import Unpickled
from compile_cache.hooks.graph_key import dependencies
from compile_cache.hooks.graphs import entry_pickle, exported_artifacts, gpu_rebinding, rebinding
from compile_cache.hooks.graphs.graph import AotGraph, Graph, GraphCacheKey

ENTRY = "entry.pickle"


def install(module: ModuleType) -> None:
    patching.expect(module.GuardedCache, "find_guarded_entry")
    patching.wrap(
        module.GuardedCache,
        "iterate_over_candidates",
        _iterate_over_candidates,
        fallback=_none_of_ours,
    )


def _iterate_over_candidates(
    original: patching.Original, cls: Any, local: bool, remote_cache: Any, key: str
) -> Any:
    if not isinstance(key, GraphCacheKey):
        return _none_of_ours(original, cls, local, remote_cache, key)
    return _until_a_fault(_offers(cls, key.graph))


def _none_of_ours(
    original: patching.Original, cls: Any, local: bool, remote_cache: Any, key: str
) -> Any:
    """Hides the copies in PyTorch's folder under our keys, as their dependencies are unchecked."""
    is_ours = isinstance(key, GraphCacheKey) or compiling.is_loading()
    return iter(()) if is_ours else original(cls, local, remote_cache, key)


def _until_a_fault(offers: Iterator[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    """Contains the generator's faults, since it runs after its wrapper has left the boundary."""
    try:
        yield from offers
    except Exception as error:
        boundary.report("graphs.candidates", error)


def _offers(cls: Any, graph: Graph) -> Iterator[tuple[Any, ...]]:
    if graph.lookup.finished:  # see aot_cache._try_load
        return
    for candidate, entry in unpickled(graph):
        if graph.lookup.session.settings.mode == "verify":
            with graph.lookup.absorbing():
                guards = entry.guards_expr
                if not guards or cls._get_shape_env().evaluate_guards_expression(
                    guards, graph.key.hints
                ):
                    graph.expected = Unpickled(candidate, entry)
                    return
        else:
            graph.offered = Unpickled(candidate, entry)
            yield entry, graph.content, not candidate.downloaded
            graph.offered = None
        graph.lookup.miss_reason = "it is stored for other sizes than " + str(graph.key.hints)


def unpickled(graph: Graph) -> Iterator[tuple[Candidate, Any]]:
    for candidate in graph.lookup.candidates(lambda name: dependencies.resolve(graph.key, name)):
        entry = None
        with graph.lookup.absorbing():
            entry = _load(graph, candidate)
        if entry is not None:
            yield candidate, entry


def _load(graph: Graph, candidate: Candidate) -> Any:
    """Unpickles the entry, and rebinds it to this process's GPU and process groups."""
    graph.content, details = candidate.files[ENTRY], candidate.manifest.details
    move = gpu_rebinding.needed_for(details, graph.key.gpu)
    entry = entry_pickle.loads(graph.content, graph.borrowed, move.loaders if move else {})
    if not hasattr(entry, "guards_expr"):
        raise DamagedEntry("the entry is not a graph")
    if move:
        move.apply(entry)
    if is_renamed := (written := details.get("groups", [])) != graph.key.groups:
        rebinding.rebind(entry, dict(zip(written, graph.key.groups, strict=True)))
    if move or is_renamed:
        graph.content = entry_pickle.dumps(entry, graph.borrowed)
    if hasattr(entry, "source_code"):
        damaged_files.mend_code_of(entry)
    return entry


def conclude(graph: Graph, *, loaded: bool) -> None:
    """Gives the lookup its outcome, once PyTorch has loaded a candidate or given up."""
    exported_artifacts.note_pytorch_key(graph, loaded=loaded)
    if held := graph.offered if loaded else graph.expected:
        graph.lookup.loading_seconds = graph.stopwatch.stop()
        graph.lookup.hit(held.candidate, used=loaded)
        if isinstance(graph, AotGraph):
            graph.shape_guards = held.entry.guards_expr or ""
    graph.lookup.no_hit()
    graph.offered = graph.content = None
    if loaded and held:
        graph.dependencies.found = dict(held.candidate.manifest.dependencies)
        graph.needs = list(held.candidate.manifest.needs)
    if not loaded and graph.lookup.key:
        graph.dependencies.start_watching()
    graph.stopwatch = Stopwatch()
