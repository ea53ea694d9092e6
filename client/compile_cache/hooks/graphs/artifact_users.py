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


def check_not_precompiling(backend_id: str | None = None) -> None:
    """`backend_id` is set for a graph of a CompilePackage, and for one of `aot_compile`."""
    is_packaged = backend_id and not torch._functorch.config.bypass_autograd_cache_key
    if torch._dynamo.config.caching_precompile or (is_packaged and _is_precompiling()):
        raise Bypass(
            "PyTorch's precompile mode keeps whole graphs in a form of its own",
            "Unset TORCH_CACHING_PRECOMPILE. Kernels are still reused.",
        )


def spare_key(*, is_bundled: bool) -> str | None:
    """Returns a key that nothing will ever hit, if the program needs one for a bypassed graph."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    needs_key = (
        is_bundled
        or _is_precompiling()
        or holds_user_code(torch._inductor.codecache.compiled_fx_graph_hash)
        or "torch._inductor.standalone_compile" in modules
    )
    return uuid.uuid4().hex if needs_key else None
