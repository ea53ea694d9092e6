"""Lets a frozen graph with oneDNN-packed weights hit.

PyTorch refuses such tensors because it cannot pickle them. A frozen weight is in neither our key
nor the entry: a hit takes it from the reader's own graph.
"""

from types import ModuleType
from typing import Any

from compile_cache.hooks import compiling, seams


def install(module: ModuleType) -> None:
    if hasattr(module, "CacheabilityValidator"):  # before it, only the key's pickler refused them
        seams.wrap(module.CacheabilityValidator, "check_tensor", _check_tensor)


def _check_tensor(original: seams.Original, t: Any) -> None:
    from compile_cache.hooks.keying import constants

    if not (compiling.innermost("fx") and constants.is_loaded_from_graph(t)):
        original(t)
