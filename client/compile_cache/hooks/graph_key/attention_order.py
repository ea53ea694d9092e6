"""Keys the priority order of SDPA's backends, which PyTorch settles at the first call.

In the CUDA builds of torch 2.11 to 2.16, that call reorders the backends on some GPUs, and nothing
tells whether it has been made. So a lookup settles the order first, as tracing would.
"""

from collections.abc import Iterator
from typing import Any

import torch

from compile_cache.hooks.graph_key import gpu_key
from compile_cache.hooks.graph_key.key import GraphKey
from compile_cache.keys.ownership import attribute_at
from compile_cache.protocol.parts import Parts

# These name dependencies. The second is for a first call under `sdpa_kernel(set_priority=True)`,
# whose exit undoes the reordering.
SETTLED, IN_REGION = NAMES = "attention", "attention in a region"


def present() -> str:
    order = torch._C._get_sdp_priority_order()
    return ", ".join(torch._C._SDPBackend(backend).name.lower() for backend in order)


def present_parts() -> Parts:
    return {"the order of attention's backends": present()}


def has_changed_since(key: GraphKey) -> bool:
    return key.attention_order not in ("", present())


def settle(gm: Any) -> None:
    """Settles the order if the graph calls SDPA. Call this before making the graph's key."""
    if name := dependency_of(gm):
        resolve(name)


def dependency_of(gm: Any) -> str | None:
    """Names the graph's dependency on SDPA, if any. `has_changed_since` finds hidden calls."""
    if not gpu_key.has_cuda():
        return None
    in_region = False
    for node in _nodes(gm):
        name = getattr(node.target, "__name__", "").partition(".")[0]
        if name == "_sdpa_kernel" and any(argument is True for argument in node.args):
            in_region = not in_region
        elif name == "scaled_dot_product_attention":
            result = node.meta.get("example_value", node.meta.get("val"))
            if getattr(result, "is_cuda", False):
                return IN_REGION if in_region else SETTLED
    return None


def _nodes(gm: Any) -> Iterator[Any]:
    """Yields the nodes of the graph and its subgraphs in the order in which they run."""
    for node in gm.graph.nodes:
        if node.op in ("get_attr", "call_module"):
            held = attribute_at(gm, node.target)
            if isinstance(held, torch.fx.GraphModule):
                yield from _nodes(held)
        yield node


def resolve(name: str) -> Parts:
    if gpu_key.has_cuda():
        before = torch._C._get_sdp_priority_order()
        _ask_for_a_backend()
        if name == IN_REGION:
            torch._C._set_sdp_priority_order(before)
    return present_parts()


def _ask_for_a_backend() -> None:
    math_was_enabled = torch.backends.cuda.math_sdp_enabled()
    torch.backends.cuda.enable_math_sdp(True)  # or PyTorch warns that no backend fits
    try:
        with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
            empty = torch.empty(0, 0, 0, 0, device="cuda")
            torch._fused_sdp_choice(empty, empty, empty)
    finally:
        torch.backends.cuda.enable_math_sdp(math_was_enabled)
