"""Keeps frozen weights out of keys and entries, and bounds the constants that are baked in."""

from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks.graph_key.values import MAX_CONSTANT_BYTES, constants_too_large


def is_loaded_from_graph(tensor: Any) -> bool:
    """Tells whether this is a frozen weight that a hit takes from the reader's own graph."""
    from torch._inductor.freezing_utils import is_frozen_param
    from torch._inductor.graph import GraphLowering

    # Inductor inlines scalars too, which the key of torch 2.11 to 2.16 overlooks. That key's rule
    # for frozen weights is from https://github.com/pytorch/pytorch/pull/136505.
    inlined = tensor.dim() == 0 or GraphLowering.can_inline_constant(tensor)
    return bool(is_frozen_param(tensor) and not inlined)


def check_storable(compiled: Any, gm: Any) -> None:
    baked = list((compiled.constants or {}).values())
    if sum(tensor.numel() * tensor.element_size() for tensor in baked) > MAX_CONSTANT_BYTES:
        raise constants_too_large()
    held = [*vars(gm).values(), *gm.parameters(), *gm.buffers()]
    tensors = [value for value in held if isinstance(value, torch.Tensor)]
    if not any(map(is_loaded_from_graph, tensors)):
        return
    keyed = {id(tensor) for tensor in tensors if not is_loaded_from_graph(tensor)}
    from_graph = all(hasattr(gm, str(name)) for name in compiled.frozen_param_names.values())
    if not from_graph or any(id(tensor) not in keyed for tensor in baked):
        raise Bypass(
            "Inductor computed constants from frozen weights, which the key leaves out",
            "Turn freezing or max-autotune off. The graph's kernels are still reused.",
        )
