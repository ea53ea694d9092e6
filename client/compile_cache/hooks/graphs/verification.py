"""Compares, in verify mode, what was just compiled with the entry that would have been served."""

import ast
import re
from typing import Any

import torch

from compile_cache.hooks.graphs import gpu_rebinding
from compile_cache.hooks.graphs.graph import Graph

# Under these, timings choose between forms of the code that are equally right.
_TUNING_OPTIONS = (
    "max_autotune",
    "max_autotune_gemm",
    "max_autotune_pointwise",
    "benchmark_fusion",
    "benchmark_combo_kernel",
    "coordinate_descent_tuning",
)
# This matches comments, which hold a graph's number in its process, and the writer's folders.
_INCIDENTAL = re.compile(
    r"(?m)^\s*(#|//)(?!\s*(pragma|include|if|el|endif|define)).*$|/[\w./+@-]+/"
)


def sizes(graph: Graph) -> list[str]:
    """Returns the size hints. Code is tuned to them, so it compares only where they are equal."""
    return [*graph.key.symbols, *map(str, graph.key.hints)]


def _generated_code(source: str) -> str:
    """Returns the code without its comments, and without the benchmark that follows it."""
    tree = ast.parse(source)
    harness = ("get_args", "benchmark_compiled_module")
    tree.body = [node for node in tree.body if getattr(node, "name", None) not in harness]
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = _INCIDENTAL.sub("", node.value)
    return ast.dump(tree)


def _lowered_graph(text: str) -> str:
    return "\n".join(line for line in text.splitlines() if line.strip() and line.strip()[0] != "#")


def compare_code(graph: Graph, compiled: Any) -> None:
    assert graph.expected
    (candidate, stored), graph.expected = graph.expected, None
    # Code that was moved from another GPU keeps that index in the names of its variables.
    is_moved = gpu_rebinding.needed_for(candidate.manifest.details, graph.key.gpu)
    if is_moved or candidate.manifest.details.get("sizes") != sizes(graph):
        return
    if any(getattr(torch._inductor.config, option, False) for option in _TUNING_OPTIONS):
        if candidate.manifest.details.get("groups") != graph.key.groups:
            return
        ours, theirs = (_lowered_graph(x.inductor_post_grad_graph_str) for x in (compiled, stored))
    else:
        ours, theirs = (_generated_code(x.source_code) for x in (compiled, stored))
    if ours != theirs:
        graph.lookup.mismatch(candidate, "compiling it again generated other code than is stored")


def trace_details(graph: Graph, needed: list[Graph]) -> dict[str, list[str]]:
    """Describes what tracing produced: each graph, with its constants."""
    traced = [digest for inner in needed for digest in inner.key.code_digests]
    return {"sizes": sizes(graph), "traced": traced, "graphs": [str(len(needed))]}


def compare_traces(graph: Graph, needed: list[Graph]) -> None:
    assert graph.expected
    (candidate, _), graph.expected = graph.expected, None
    stored, ours = candidate.manifest.details, trace_details(graph, needed)
    # Padding a matrix product is decided by timing it, while tracing.
    timed = torch._dynamo.utils.counters["inductor"]["pad_mm_bench"]
    comparable = not timed and all(stored.get(name) == ours[name] for name in ("sizes", "graphs"))
    if comparable and stored.get("traced") != ours["traced"]:
        graph.lookup.mismatch(candidate, "tracing it again gave another graph than is stored")
