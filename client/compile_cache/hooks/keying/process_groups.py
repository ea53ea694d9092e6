"""Keys process groups by what they are, and rebinds loaded code to the reader's names for them.

A group's generated name counts the groups made before it, so it differs between jobs that mean
the same, and is the same in jobs that do not.
"""

import ast
import functools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from compile_cache.hooks.compiling import Graph
from compile_cache.hooks.keying import operators
from compile_cache.keys.ownership import attribute_at
from compile_cache.protocol.parts import Parts

# The dependency of an entry whose code cannot be rebound.
NAMES = "process-group names"

_ARGUMENT = "group_name"


def resolve(name: str) -> Any:
    return torch.distributed.distributed_c10d._resolve_process_group(name)


def place_in_world() -> tuple[int, int]:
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


def describe(value: Any) -> Any:
    """A mesh or a group, with this rank's place in it. None for anything else."""
    meshes = sys.modules.get("torch.distributed.device_mesh")
    if meshes and isinstance(value, meshes.DeviceMesh):
        names = list(getattr(value, "_dim_group_names", ()))
        with torch.utils._python_dispatch._disable_current_modes():
            layout = value.device_type, value.mesh.tolist(), value.mesh_dim_names
        return "mesh", layout, value.get_coordinate(), names, list(map(_summary, names))
    if torch.distributed.is_available() and isinstance(value, torch.distributed.ProcessGroup):
        return "group", value.group_name, value.size(), value.rank()
    return None


def dtensor_settings() -> Any:
    """What DTensor reads of the `with` blocks around it. None outside any."""
    if "torch.distributed.tensor" not in sys.modules:
        return None
    dispatcher = torch.distributed.tensor.DTensor._op_dispatcher
    meshes = list(torch.distributed.device_mesh._mesh_resources.mesh_stack)
    parallel_loss = torch.ops.aten.nll_loss_forward.default in dispatcher._custom_op_handlers
    settings = meshes, parallel_loss, dispatcher._allow_implicit_replication
    return settings if any(settings) else None


@functools.cache
def _position(operator: Any) -> int | None:
    """Where the operator takes a group's name."""
    overloads = (
        [operator]
        if hasattr(operator, "_schema")
        else operators.overloads_of(operators.name_of(operator))
    )
    for overload in overloads:
        for position, argument in enumerate(overload._schema.arguments):
            if argument.name == _ARGUMENT:
                return position
    return None


def without_names(target: Any, args: Any, kwargs: Any, groups: list[str]) -> tuple[Any, Any]:
    """Replaces a collective's group name by its place in `groups`, adding it if it is new."""
    if not operators.is_operator(target) or (position := _position(target)) is None:
        return args, kwargs
    name = args[position] if position < len(args) else kwargs.get(_ARGUMENT)
    if not isinstance(name, str):
        return args, kwargs
    if name not in groups:
        groups.append(name)
    place = _ARGUMENT, groups.index(name)
    if position < len(args):
        return (*args[:position], place, *args[position + 1 :]), kwargs
    return args, {**kwargs, _ARGUMENT: place}


def _named_groups(tree: ast.AST) -> Iterator[ast.Constant]:
    """The group names in the collectives that generated Python calls."""
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and (path := ast.unparse(call.func).split("."))[:2] == [
            "torch",
            "ops",
        ]:
            target = attribute_at(torch.ops, ".".join(path[2:]))
            if operators.is_operator(target) and (position := _position(target)) is not None:
                by_keyword = [word.value for word in call.keywords if word.arg == _ARGUMENT]
                for argument in (*call.args[position : position + 1], *by_keyword):
                    if isinstance(argument, ast.Constant):
                        yield argument


def _rename(source: str, names: Mapping[str, str]) -> str:
    lines = source.encode().splitlines(keepends=True)  # ast counts columns in bytes
    found = sorted(_named_groups(ast.parse(source)), key=lambda c: (c.lineno, c.col_offset))
    for constant in reversed(found):
        line = lines[constant.lineno - 1]
        name = repr(names.get(str(constant.value), constant.value)).encode()
        lines[constant.lineno - 1] = (
            line[: constant.col_offset] + name + line[constant.end_col_offset :]
        )
    return b"".join(lines).decode()


def pin_unless_rebindable(graph: Graph, source: str) -> None:
    """Makes an entry depend on its groups' names if its code holds one that we would not find."""
    if not graph.groups:
        return
    tree = ast.parse(source)
    found = list(_named_groups(tree))
    mentions = [
        n for n in ast.walk(tree) if isinstance(n, ast.Constant) and n.value in graph.groups
    ]
    config = torch._inductor.config
    if (
        config.cpp_wrapper
        or {c.value for c in found} != set(graph.groups)
        or len(mentions) != len(found)
    ):
        graph.dependencies[NAMES] = name_parts(graph.groups)


def rebind(entry: Any, names: Mapping[str, str]) -> None:
    if hasattr(entry, "source_code"):
        entry.source_code = _rename(entry.source_code, names)
        entry.cache_key = torch._inductor.codecache.code_hash(entry.source_code)
    elif entry.serialized_bw_module:  # compiled autograd traces this
        module = entry.serialized_bw_module.args[0]
        module["_code"] = _rename(module["_code"], names)


def details_for(graph: Graph, needed: list[Graph]) -> dict[str, list[str]]:
    """For an AOTAutograd entry. A group that only tracing found is pinned to its name."""
    details = {"groups": graph.groups}
    for inner in needed:
        details[f"groups of {inner.lookup.key}"] = inner.groups
        if NAMES in inner.dependencies:
            graph.dependencies[NAMES] = name_parts(graph.groups)
        for name in set(inner.groups) - set(graph.groups):
            graph.dependencies[f"group {name}"] = group_parts(name)
    return details


def of_needed_graph(details: Mapping[str, list[str]], key: str, ours: list[str]) -> list[str]:
    names = dict(zip(details.get("groups", []), ours, strict=False))
    return [names.get(name, name) for name in details.get(f"groups of {key}", [])]
