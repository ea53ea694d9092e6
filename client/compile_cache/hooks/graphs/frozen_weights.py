"""Lets a frozen graph with oneDNN-packed weights hit.

Torch 2.11 to 2.16 bypass mkldnn tensors, which they cannot pickle. A frozen weight is in neither
our key nor the entry: a hit takes it from the reader's own graph.
"""

from types import ModuleType
from typing import Any

from compile_cache.hooks import compat, compiling, patching
from compile_cache.hooks.graph_key import constants
from compile_cache.hooks.graphs.graph import InductorGraph


def install(module: ModuleType) -> None:
    # Before torch 2.13, only PyTorch's key pickler refuses them, and our key does not use it.
    if validator := compat.optional("CacheabilityValidator"):
        patching.wrap(validator, "check_tensor", _check_tensor)


def _check_tensor(original: patching.Original, t: Any) -> None:
    if not (compiling.innermost(InductorGraph) and constants.is_loaded_from_graph(t)):
        original(t)
