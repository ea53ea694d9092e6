"""Handles graphs that can be pickled as code, and get their `node.meta` back by being run."""

from collections.abc import Sequence
from typing import Any

import torch

from compile_cache.hooks.graph_key import graph_code, operators

_RESTORED_NOTE = "eager_input_vals"
_LOST_NOTES = {*graph_code.NOTES_FOR_LOWERING, "unbacked_bindings"} - {_RESTORED_NOTE}


def survives_pickling(gm: Any, inputs: Sequence[Any]) -> bool:
    """Tells whether the graph can do without its `node.meta`, which pickling drops."""
    plain_inputs = all(
        type(x) is torch._subclasses.FakeTensor
        and all(type(size) is int for size in (*x.shape, *x.stride()))
        for x in inputs
    )
    return plain_inputs and all(
        node.op in ("placeholder", "call_function", "output")
        and not isinstance(node.target, torch._ops.HigherOrderOperator)
        and node.meta.keys().isdisjoint(_LOST_NOTES)
        for node in gm.graph.nodes
    )


def outline_inputs(inputs: Sequence[Any]) -> list[tuple[Any, ...]]:
    return [(tuple(x.shape), x.stride(), x.dtype, x.device) for x in inputs]


def propagate(gm: Any, outlines: list[tuple[Any, ...]], mode: Any) -> list[Any]:
    """Restores the graph's `node.meta` by fake tensor propagation, and returns its fake inputs."""
    from torch.fx.passes.fake_tensor_prop import FakeTensorProp

    with mode, torch.no_grad(), torch._C._DisableAutocast():
        inputs = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for shape, strides, dtype, device in outlines
        ]
        FakeTensorProp(gm, mode).propagate_dont_convert_inputs(*inputs)
    for node in gm.graph.nodes:
        # A custom operator gets its inputs with the strides that they have in eager mode.
        if operators.is_operator(node.target) and operators.is_custom(
            operators.name_of(node.target)
        ):
            arguments = node.args, node.kwargs
            node.meta[_RESTORED_NOTE] = torch.fx.map_arg(arguments, lambda n: n.meta["val"])
    return inputs
