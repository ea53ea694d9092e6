"""Supplies PyTorch's guarded lookup with our candidates, in place of its own cache folder's.

PyTorch evaluates each one's shape guards and stops at the first that holds.
"""

import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from compile_cache.errors import DamagedEntry
from compile_cache.hooks import (
    boundary,
    compiling,
    damaged_files,
    entry_pickle,
    exported_artifacts,
    seams,
)
from compile_cache.hooks.compiling import Graph, Ticket
from compile_cache.lookup import Candidate

ENTRY = "entry.pickle"

_says_where_from = True


def install(module: ModuleType) -> None:
    global _says_where_from
    seams.expect(module.GuardedCache, "find_guarded_entry")
    iterate = seams.expect(module.GuardedCache, "iterate_over_candidates").__func__
    _says_where_from = "bool" in str(inspect.signature(iterate).return_annotation)
    seams.wrap(
        module.GuardedCache,
        "iterate_over_candidates",
        _iterate_over_candidates,
        fallback=_none_of_ours,
    )


def _iterate_over_candidates(
    original: seams.Original, cls: Any, local: bool, remote_cache: Any, key: str
) -> Any:
    if not isinstance(key, Ticket):
        return _none_of_ours(original, cls, local, remote_cache, key)
    return _until_a_fault(_offers(cls, key.graph))


def _none_of_ours(
    original: seams.Original, cls: Any, local: bool, remote_cache: Any, key: str
) -> Any:
    """PyTorch's folder holds copies under our keys, with nothing to check them against."""
    is_ours = isinstance(key, Ticket) or compiling.is_loading()
    return iter(()) if is_ours else original(cls, local, remote_cache, key)


def _until_a_fault(offers: Iterator[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    """A generator runs after its wrapper has left the boundary."""
    try:
        yield from offers
    except Exception as error:
        boundary.report("candidates", error)


def _offers(cls: Any, graph: Graph) -> Iterator[tuple[Any, ...]]:
    if graph.lookup.finished:  # see aot_cache._try_load
        return
    for candidate, entry in unpickled(graph):
        if graph.lookup.session.settings.mode == "verify":
            with graph.lookup.absorbing():
                guards = entry.guards_expr
                if not guards or cls._get_shape_env().evaluate_guards_expression(
                    guards, graph.hints
                ):
                    graph.expected = candidate, entry
                    return
        else:
            graph.offered = candidate, entry
            found = entry, graph.content, not candidate.downloaded
            yield found if _says_where_from else found[:2]
            graph.offered = None
        graph.lookup.miss_reason = "it is stored for other sizes than " + str(graph.hints)


def unpickled(graph: Graph) -> Iterator[tuple[Candidate, Any]]:
    from compile_cache.hooks.keying import dependencies, process_groups

    for candidate in graph.lookup.candidates(lambda name: dependencies.resolve(graph, name)):
        entry = None
        with graph.lookup.absorbing():
            loaded = entry_pickle.loads(candidate.files[ENTRY], graph.borrowed)
            if not hasattr(loaded, "guards_expr"):
                raise DamagedEntry("the entry is not a graph")
            graph.content = candidate.files[ENTRY]
            if (written := candidate.manifest.details.get("groups", [])) != graph.groups:
                process_groups.rebind(loaded, dict(zip(written, graph.groups, strict=True)))
                graph.content = entry_pickle.dumps(loaded, graph.borrowed)
            if hasattr(loaded, "source_code"):
                damaged_files.mend_code_of(loaded)
            entry = loaded
        if entry is not None:
            yield candidate, entry


def conclude(graph: Graph, *, loaded: bool) -> None:
    """Gives the lookup its outcome, once PyTorch has loaded a candidate or given up."""
    from compile_cache.hooks.keying import dependencies

    exported_artifacts.note_own_key(graph, loaded=loaded)
    graph.loading = False
    if held := graph.offered if loaded else graph.expected:
        graph.shape_guards = held[1].guards_expr or ""
    if loaded and graph.offered:
        graph.lookup.hit(graph.offered[0])
        graph.dependencies = dict(graph.offered[0].manifest.dependencies)
    elif graph.expected:
        graph.lookup.hit(graph.expected[0], used=False)
    else:
        graph.lookup.no_hit()
    graph.offered = graph.content = None
    if not loaded and graph.lookup.key:
        dependencies.start_watching(graph)
    if loaded and (outer := compiling.open_graphs()[:-1]) and not graph.is_backward:
        outer[-1].reused_seconds += graph.lookup.compile_seconds
