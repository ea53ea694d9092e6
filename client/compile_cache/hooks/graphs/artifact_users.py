"""Serves programs that keep PyTorch's artifacts themselves, as vLLM does.

They fail if a graph has no key, and later fetch it from PyTorch's own folder by that key.
"""

import traceback
import uuid

import torch

from compile_cache.errors import Bypass
from compile_cache.keys.ownership import holds_user_code


def _is_precompiling() -> bool:
    config = torch._functorch.config
    bundles = config.bundled_autograd_cache or config.bypass_autograd_cache_key
    return bool(bundles or torch._dynamo.config.caching_precompile)


def check_not_precompiling() -> None:
    if _is_precompiling():
        raise Bypass(
            "PyTorch's precompile mode bundles whole graphs in a form of its own",
            "Unset TORCH_CACHING_PRECOMPILE and bundled_autograd_cache. Kernels are still reused.",
        )


def spare_key() -> str | None:
    """Returns a key that nothing will ever hit, if the program needs one for a bypassed graph."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    needs_key = (
        _is_precompiling()
        or holds_user_code(torch._inductor.codecache.compiled_fx_graph_hash)
        or "torch._inductor.standalone_compile" in modules
    )
    return uuid.uuid4().hex if needs_key else None
