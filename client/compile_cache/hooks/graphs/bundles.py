"""Serves bundled AOTAutograd entries, which `aot_compile` and `standalone_compile` ask for.

A bundled entry holds its Inductor graphs, where an ordinary one names them by key. The cache keeps
only ordinary entries, so that leases and rebinding work as ever, and bundles one when it is asked.
"""

import dataclasses
import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from compile_cache.hooks.graphs import entry_pickle
from compile_cache.hooks.graphs.graph import AotGraph, GraphCacheKey


def are_wanted() -> bool:
    config = torch._functorch.config
    return bool(config.bundled_autograd_cache and not torch._dynamo.config.caching_precompile)


def with_graph_cache(gm: Any) -> AbstractContextManager[Any]:
    """Lets Inductor look a graph up. It would give no bundle for one that computes nothing."""
    if are_wanted() and torch._dynamo.utils.count_calls(gm.graph):
        return torch._functorch.config.patch(bundled_autograd_cache=False)  # type: ignore[no-any-return]
    return nullcontext()


def _results() -> Any:
    return torch._functorch._aot_autograd.aot_autograd_result


def is_bundled(entry: Any) -> bool:
    return hasattr(entry.compiled_fw, "result")


def _recast(value: Any, kind: type, **changes: Any) -> Any:
    names = [field.name for field in dataclasses.fields(kind) if field.name not in changes]
    return kind(**{name: getattr(value, name) for name in names}, **changes)


def take_apart(entry: Any) -> Callable[[], Any]:
    """Returns a maker of the ordinary entry, to call once PyTorch has prepared it for saving.

    The bundle gets its graphs as they were stored, since one that was loaded may not pickle again.
    """
    parts = {}
    for name, kind in (("compiled_fw", "CompiledForward"), ("compiled_bw", "CompiledBackward")):
        if part := getattr(entry, name):
            key = getattr(part.result, "_fx_graph_cache_key", None) or ""
            guards = getattr(part.result, "guards_expr", None)
            named: dict[str, Any] = {
                "fx_graph_cache_info": (key, []),
                "fx_graph_guard_expr": guards,
            }
            parts[name] = _recast(part, getattr(_results(), kind), **named)
            if isinstance(key, GraphCacheKey) and key.graph.pickled:
                part.result = pickle.loads(key.graph.pickled)
    return lambda: _recast(entry, _results().AOTAutogradResult, **parts)


def maker(graph: AotGraph) -> Callable[[], Any]:
    """Returns what PyTorch calls `serialize`, for the entry that has just been loaded."""
    content, borrowed = graph.content or b"", graph.borrowed
    pickled = {inner.lookup.key: inner.pickled or b"" for inner in graph.inner}

    def bundled(part: Any, kind: type) -> Any:
        return part and _recast(
            part, kind, result=pickle.loads(pickled[part.fx_graph_cache_info[0]])
        )

    def serialize() -> Any:
        entry, results = entry_pickle.loads(content, borrowed, {}), _results()
        return _recast(
            entry,
            results.BundledAOTAutogradResult,
            compiled_fw=bundled(entry.compiled_fw, results.BundledCompiledForward),
            compiled_bw=bundled(entry.compiled_bw, results.BundledCompiledBackward),
        )

    return serialize
