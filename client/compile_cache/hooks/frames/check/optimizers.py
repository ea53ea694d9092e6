"""Does to an optimizer what Dynamo does while it traces a step, in torch 2.11 to 2.16.

Dynamo pins the tensors to their addresses, and runs `_init_group` for real, which makes the state
on the first step. A job that hits needs both, and neither changes anything when it is done again.
"""

from collections.abc import Sequence
from typing import Any

import torch

from compile_cache.hooks.frames.check.identities import Identities
from compile_cache.hooks.frames.entry import EntryMismatch
from compile_cache.keys.ownership import holds_user_code


def has_own_initialiser(optimizer: Any) -> bool:
    return holds_user_code(getattr(optimizer, "_init_group", None))


def pin_parameters(optimizer: Any) -> None:
    """Mirrors what reading `param_groups` does."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            torch._dynamo.mark_static_address(parameter, guard=True)
        is_new_on_gpu = (
            (parameter.is_cuda or parameter.is_xpu) and parameter not in optimizer.state
            for parameter in group["params"]
        )
        if "capturable" in group and all(is_new_on_gpu):
            group["capturable"] = True


def initialise(optimizer: Any, calls: Sequence[Any], names: Identities) -> Any:
    """Makes each call of `_init_group`, and describes the tensors that it picks for the step.

    A call is a group's number, and the arguments and keywords that follow the group.
    """
    if has_own_initialiser(optimizer) or any(n >= len(optimizer.param_groups) for n, _, _ in calls):
        raise EntryMismatch("the optimizer changed")
    picked = []
    for number, args, kwargs in calls:
        for parameter, state in optimizer.state.items():
            if "step" in state and state["step"].is_cpu:
                state["step"] = state["step"].to(parameter.device)
        returned = optimizer._init_group(optimizer.param_groups[number], *args, **kwargs)
        picked.append((returned, args, kwargs))
    state = _tensors_in(optimizer.state)
    for tensor in state:
        torch._dynamo.mark_static_address(tensor, guard=True)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    known = [*parameters, *(parameter.grad for parameter in parameters), *state]
    positions = {id(tensor): position for position, tensor in enumerate(known)}
    return torch.utils._pytree.tree_map(
        lambda leaf: positions[id(leaf)] if isinstance(leaf, torch.Tensor) else names.brief(leaf),
        picked,
    )


def _tensors_in(state: Any) -> list[Any]:
    leaves = torch.utils._pytree.tree_leaves(list(state.values()))
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
