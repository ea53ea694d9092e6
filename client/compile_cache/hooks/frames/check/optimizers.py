"""Does to an optimizer what Dynamo does while it traces a step, in torch 2.11 to 2.16.

Dynamo pins the tensors to their addresses, and runs `_init_group` for real, which makes the state
on the first step. A job that hits needs both, and neither changes anything when it is done again.
"""

from collections.abc import Sequence
from typing import Any

import torch

from compile_cache.hooks import compat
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
        if not compat.has_passing_capturable() and _may_be_capturable(optimizer, group):
            group["capturable"] = True


def _as_variable(optimizer: Any) -> Any:
    """Makes enough of Dynamo's variable to call those of its methods that need no trace."""
    variable = object.__new__(torch._dynamo.variables.optimizer.OptimizerVariable)
    variable.value = optimizer
    return variable


def _may_be_capturable(optimizer: Any, group: dict[str, Any]) -> bool:
    if compat.has_passing_capturable():
        return bool(_as_variable(optimizer)._safe_to_set_capturable(group))
    is_new_on_gpu = ((p.is_cuda or p.is_xpu) and p not in optimizer.state for p in group["params"])
    return "capturable" in group and all(is_new_on_gpu)


def _init_group(optimizer: Any, group: dict[str, Any], args: Any, kwargs: Any) -> Any:
    _as_variable(optimizer).move_step_if_cpu()
    options = dict(group)
    if _may_be_capturable(optimizer, group):
        options["capturable"] = True
    return optimizer._init_group(options, *args, **kwargs)


def initialise(optimizer: Any, calls: Sequence[Any], names: Identities) -> Any:
    """Makes each call of `_init_group`, and describes the tensors that it picks for the step.

    A call is a group's number, and the arguments and keywords that follow the group.
    """
    if has_own_initialiser(optimizer) or any(n >= len(optimizer.param_groups) for n, _, _ in calls):
        raise EntryMismatch("the optimizer changed")
    picked = []
    for number, args, kwargs in calls:
        returned = _init_group(optimizer, optimizer.param_groups[number], args, kwargs)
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
