"""Lifts those of AOTAutogradCache's bypasses that our key makes needless, as it hashes the code.

Torch 2.11 to 2.16 bypass what they can key only by name, such as an autograd.Function
(https://github.com/pytorch/pytorch/pull/149751) or an `sdpa_kernel` region. Before 2.14 they bypass
autocast regions too (https://github.com/pytorch/pytorch/issues/191106).
"""

import types
from typing import Any

import torch

from compile_cache.hooks import patching

# These calls are balanced within a graph, and their arguments say all that they do.
_REGION_MARKERS = {
    "torch.amp.autocast_mode": ("_enter_autocast", "_exit_autocast"),
    "torch.nn.attention": ("_sdpa_kernel", "_backend_from_string", "_cur_sdpa_kernel_backends"),
    "torch.autograd.function": ("FunctionCtx",),
}
# Its forward and backward are subgraphs, which Dynamo has traced already.
_TRACED_OPERATORS = ("autograd_function_apply",)


def install(module: types.ModuleType) -> None:
    if module.__name__ == "torch._ops":
        patching.wrap(module.HigherOrderOperator, "cacheable", _cacheable)
        return
    patching.wrap(module, "check_cacheable", _check_cacheable)
    patching.wrap(module, "check_node_safe", _check_node_safe)
    patching.wrap(module, "_get_context_fn_cache_hash", _get_context_fn_cache_hash)


def _is_ours() -> bool:
    from compile_cache.hooks.graphs import aot_cache

    return aot_cache.is_gathering_details()


def _cacheable(original: patching.Original, self: Any) -> Any:
    return original(self) or (self.name() in _TRACED_OPERATORS and _is_ours())


def _get_context_fn_cache_hash(original: patching.Original, context_fn: Any) -> Any:
    return original(context_fn) or ("fingerprinted" if _is_ours() else None)


def _check_cacheable(original: patching.Original, gm: Any) -> None:
    context = torch._guards.TracingContext.try_get()
    if context is None or not _is_ours():
        original(gm)
        return
    in_ddp_bucket, context.fakify_first_call = context.fakify_first_call, False  # see ddp_buckets
    try:
        for module in gm.modules():
            if isinstance(module, torch.fx.GraphModule):
                original(module)
    finally:
        context.fakify_first_call = in_ddp_bucket


def _check_node_safe(original: patching.Original, node: Any) -> None:
    if not (_is_ours() and _is_fingerprinted(node)):
        original(node)


def _is_fingerprinted(node: Any) -> bool:
    from compile_cache.keys.ownership import is_fixed_module, is_found_by_name

    if node.op == "call_method":
        return True  # on a tensor, or on an input whose class and state are in the key
    target = node.target
    if node.op != "call_function" or not isinstance(target, types.FunctionType | type):
        module = type(target).__module__
        known = module == "torch._dynamo.compiled_autograd" or not is_fixed_module(module)
        return node.op == "call_function" and known
    if target.__name__ in _REGION_MARKERS.get(target.__module__, ()):
        return True
    # PyTorch's other functions may read tables that no key covers, so it has the last word.
    return not is_found_by_name(target)
