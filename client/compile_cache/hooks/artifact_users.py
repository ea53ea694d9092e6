"""Serves programs that keep PyTorch's artifacts themselves, as vLLM does.

They fail if a graph has no key, and later fetch it from PyTorch's own folder by that key.
"""

import sys
import traceback
import uuid

import torch

from compile_cache.errors import Bypass
from compile_cache.keys.ownership import holds_user_code
from compile_cache.protocol.parts import Parts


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


def check_binaries_are_not_captured() -> None:
    """Torch 2.16's artifacts name a binary by its source, to which `cpp_kernels` adds a line."""
    runtime = sys.modules.get("torch.compiler._runtime_cache")
    if runtime and (runtime.capturing() or runtime.has_frozen_cpp_kernels()):
        raise Bypass(
            "torch.compiler.precompile keeps this kernel in an artifact of its own",
            "Nothing: the artifact brings it to other machines.",
        )


def spare_key() -> str | None:
    """For a graph that we bypass: a key that nothing will ever hit, if the program needs one."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    needs_key = (
        _is_precompiling()
        or holds_user_code(torch._inductor.codecache.compiled_fx_graph_hash)
        or "torch._inductor.standalone_compile" in modules
    )
    return uuid.uuid4().hex if needs_key else None


def guard_parts() -> Parts:
    """An entry whose shape guards were dropped must not reach a job that relies on them."""
    shapes = torch._inductor.codecache.FxGraphCache._get_shape_env()
    if shapes is None or isinstance(shapes, torch.fx.experimental.symbolic_shapes.ShapeEnv):
        return {}
    return {"what checks shape guards": type(shapes).__qualname__}
