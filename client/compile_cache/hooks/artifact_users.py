"""Serves programs that keep PyTorch's artifacts themselves, as vLLM does.

They fail if a graph has no key, and later fetch it from PyTorch's own folder by that key.
"""

import traceback
import uuid

import torch

from compile_cache.keys.ownership import is_user_code
from compile_cache.protocol.parts import Parts


def spare_key() -> str | None:
    """For a graph that we bypass: a key that nothing will ever hit, if the program needs one."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    takes_key = is_user_code(torch._inductor.codecache.compiled_fx_graph_hash)
    return (
        uuid.uuid4().hex if takes_key or "torch._inductor.standalone_compile" in modules else None
    )


def guard_parts() -> Parts:
    """An entry whose shape guards were dropped must not reach a job that relies on them."""
    shapes = torch._inductor.codecache.FxGraphCache._get_shape_env()
    if shapes is None or isinstance(shapes, torch.fx.experimental.symbolic_shapes.ShapeEnv):
        return {}
    return {"what checks shape guards": type(shapes).__qualname__}
