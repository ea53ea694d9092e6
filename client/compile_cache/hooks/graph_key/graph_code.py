"""Turns an FX graph into plain values, without the names of variables or source lines."""

from collections.abc import Callable
from typing import Any

import torch

from compile_cache.hooks.graph_key import operators

# These keys of `node.meta` change what is compiled. The rest are for debugging.
NOTES_FOR_LOWERING = (
    "custom",
    "eager_input_vals",
    "inductor_realize_to_strides",
    "low_precision_pointwise_barrier",
)
_MEANINGFUL_NOTES = (
    *NOTES_FOR_LOWERING,
    "has_backward_hook",
    "memory_budget",
    "original_output_strides",
    "user_cache_hash",
    "user_visible_output_idxs",
)
# These index this process's kernel side table. PyTorch's own key has what they point to.
_TRITON_INDEXES = ("kernel_idx", "constant_args_idx")

# A rewrite replaces a node's target, or what a get_attr node fetches, and its arguments.
Rewrite = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], tuple[Any, Any, Any]]


def _unchanged(node: Any, target: Any, args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
    return target, args, kwargs


def outline(gm: Any, rewrite: Rewrite = _unchanged) -> tuple[Any, ...]:
    positions: dict[Any, int] = {}
    steps = []
    for node in gm.graph.nodes:
        positions[node] = len(positions)
        target, args, kwargs = rewrite(node, _target(gm, node), node.args, node.kwargs)
        if isinstance(target, torch.fx.GraphModule):
            target = outline(target, rewrite)
        if isinstance(target, torch._ops.HigherOrderOperator):
            kwargs = _without_triton_indexes(kwargs)
        notes = [(name, node.meta[name]) for name in _MEANINGFUL_NOTES if name in node.meta]
        if operators.is_operator(target) and operators.is_custom(operators.name_of(target)):
            # The result shows what its fake function did, even if that is compiled code.
            notes.append(("result", node.meta.get("val")))
        notes.append(("dtype", getattr(node.meta.get("example_value"), "dtype", None)))
        steps.append((node.op, target, _plain((args, kwargs), positions), *notes))
    return *steps, gm.meta.get("nested_region_config")


def _without_triton_indexes(kwargs: dict[str, Any]) -> dict[str, Any]:
    rest = {name: value for name, value in kwargs.items() if name not in _TRITON_INDEXES}
    if "kernel_idx" in kwargs:
        table = torch._higher_order_ops.triton_kernel_wrap.kernel_side_table
        kernel = table.get_kernel(kwargs["kernel_idx"])
        # These reach the generated code too, but the key of torch 2.11 to 2.16 lacks them.
        rest |= {name: getattr(kernel, name, None) for name in ("reset_to_zero", "restore_value")}
    return rest


def _target(gm: Any, node: Any) -> Any:
    if node.op in ("get_attr", "call_module"):
        return torch.fx.graph_module._get_attr(gm, node.target)
    return None if node.op == "placeholder" else node.target


def _plain(value: Any, positions: dict[Any, int]) -> Any:
    if isinstance(value, torch.fx.Node):
        return f"%{positions[value]}"
    if isinstance(value, str):
        return f"'{value}"
    if isinstance(value, list) or type(value) is tuple:
        return type(value) is tuple, *(_plain(item, positions) for item in value)
    if isinstance(value, dict):
        return "dict", *((key, _plain(item, positions)) for key, item in value.items())
    if isinstance(value, slice):
        return "slice", _plain((value.start, value.stop, value.step), positions)
    if isinstance(value, tuple):
        return type(value), _plain(tuple(value), positions)
    return value
