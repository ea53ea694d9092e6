"""Keys process groups by what they are, and not by their names.

A group's generated name counts the groups made before it, so it differs between jobs that mean
the same, and is the same in jobs that do not.
"""

import functools
import sys
from typing import Any

import torch

from compile_cache.hooks.graph_key import operators
from compile_cache.keys.ownership import attribute_at
from compile_cache.protocol.parts import Parts

ARGUMENT = "group_name"


def resolve(name: str) -> Any:
    return torch.distributed.distributed_c10d._resolve_process_group(name)


def rank_and_world_size() -> tuple[int, int]:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def _summary(name: str) -> str:
    try:
        group = resolve(name)
    except (RuntimeError, ValueError):
        return "missing"
    return f"{group.size()} ranks on {group._get_backend_name()}"


def parts(groups: list[str]) -> Parts:
    return {f"process group {index}": _summary(name) for index, name in enumerate(groups)}


def name_parts(groups: list[str]) -> Parts:
    return {f"the name of process group {index}": repr(name) for index, name in enumerate(groups)}


def group_parts(name: str) -> Parts:
    return {f"the process group named {name!r}": _summary(name)}


def is_mesh_or_group(kind: type) -> bool:
    distributed = torch.distributed
    return distributed.is_available() and issubclass(
        kind, distributed.DeviceMesh | distributed.ProcessGroup
    )


def is_part_of_a_spec(value: Any) -> bool:
    """Tells whether it is one of the values that make up a DTensorSpec, such as a placement."""
    module = attribute_at("torch.distributed.tensor", "_dtensor_spec")
    return bool(module) and isinstance(
        value, (module.Placement, module.TensorMeta, module.ShardOrderEntry)
    )


def unfaked(value: Any) -> Any:
    """Unwraps a fake mesh. From torch 2.12, tracing leaves those in real DTensors' cached specs."""
    is_fake = issubclass(type(value), torch._library.fake_class_registry.FakeScriptObject)
    return value.real_obj if is_fake and is_mesh_or_group(type(value.real_obj)) else value


def describe(value: Any, *, with_rank: bool = True) -> Any:
    """Describes a mesh or a group, and this rank's position in it."""
    if isinstance(value, torch.distributed.ProcessGroup):
        name = value.group_name
        return "group", name, value.group_desc, _summary(name), with_rank and value.rank()
    # DTensor joins collectives over a flattened mesh if there is one, and all ranks must agree.
    root = value._get_root_mesh()
    related = [(name, _layout(mesh)) for name, mesh in sorted(root._flatten_mapping.items())]
    position = with_rank and (value.get_coordinate(), root.get_coordinate())
    return "mesh", _layout(value), position, root is value or _layout(root), related


def _layout(mesh: Any) -> Any:
    names = list(getattr(mesh, "_dim_group_names", ()))
    with torch.utils._python_dispatch._disable_current_modes():
        ranks = mesh.mesh.tolist()
    return mesh.device_type, ranks, mesh.mesh_dim_names, names, list(map(_summary, names))


def has_rng_tracker() -> bool:
    """Tells whether DTensor has its RNG tracker. Outside a trace, making that is a collective."""
    return attribute_at("torch.distributed.tensor._random", "_rng_tracker") is not None


def made_in_step() -> tuple[int, bool]:
    """Counts what all ranks must make at the same point, lest one wait for the others for ever."""
    groups = attribute_at("torch.distributed.distributed_c10d", "_world.pg_map") or ()
    return len(groups), has_rng_tracker()


def dtensor_settings() -> Any:
    """Returns what DTensor reads of the `with` blocks around it, or None outside any."""
    if "torch.distributed.tensor" not in sys.modules:
        return None
    dispatcher = torch.distributed.tensor.DTensor._op_dispatcher
    meshes = list(torch.distributed.device_mesh._mesh_resources.mesh_stack)
    parallel_loss = torch.ops.aten.nll_loss_forward.default in dispatcher._custom_op_handlers
    settings = meshes, parallel_loss, dispatcher._allow_implicit_replication
    return settings if any(settings) else None


@functools.cache
def name_position(operator: Any) -> int | None:
    """Returns where the operator takes a group's name."""
    overloads = (
        [operator]
        if hasattr(operator, "_schema")
        else operators.overloads_of(operators.name_of(operator))
    )
    for overload in overloads:
        for position, argument in enumerate(overload._schema.arguments):
            if argument.name == ARGUMENT:
                return position
    return None


def without_names(target: Any, args: Any, kwargs: Any, groups: list[str]) -> tuple[Any, Any]:
    """Replaces a collective's group name by its index in `groups`, adding it if it is new."""
    if not operators.is_operator(target) or (position := name_position(target)) is None:
        return args, kwargs
    name = args[position] if position < len(args) else kwargs.get(ARGUMENT)
    if not isinstance(name, str):
        return args, kwargs
    if name not in groups:
        groups.append(name)
    place = ARGUMENT, groups.index(name)
    if position < len(args):
        return (*args[:position], place, *args[position + 1 :]), kwargs
    return args, {**kwargs, ARGUMENT: place}
