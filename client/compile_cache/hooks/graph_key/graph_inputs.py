"""Makes key parts for a graph's inputs: their types and sizes, and how they share storage."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compile_cache.hooks.graph_key import hoisted
from compile_cache.hooks.graph_key.values import Describer
from compile_cache.protocol.parts import Parts

# Inductor specialises GPU kernels on this alignment.
ALIGNMENT = 16

# This maps each ShapeEnv to the number of guards that it had when its first graph was keyed.
_guards_before = torch.utils.weak.WeakIdKeyDictionary()


def has_subclass(inputs: Sequence[Any]) -> bool:
    tensors = (x for x in inputs if isinstance(x, torch.Tensor))
    return not all(isinstance(x, torch._subclasses.FakeTensor) for x in tensors)


def input_parts(inputs: Sequence[Any], describer: Describer, *, with_offsets: bool) -> Parts:
    parts = {"the number of inputs": str(len(_without_sizes(inputs)))}
    # Sizes are listed apart, so that one becoming dynamic does not renumber the tensors.
    sizes = [
        f"{describer.symbolic(size)} in {_bounds(size)} at position {position}"
        for position, size in enumerate(inputs)
        if isinstance(size, torch.SymInt)
    ]
    parts["the list of dynamic sizes"] = ", ".join(sizes) or "empty"
    for name, item in _all_of(inputs):
        parts |= _parts_of(name, item, describer)
        # Offsets are keyed only if code may read them, so that any slice of a dataset can hit.
        if with_offsets and _has_storage(item):
            parts[f"the storage offset of {name}"] = describer.symbolic(item.storage_offset())
    for (first_name, first), *others in _sharing_storage(inputs):
        for name, tensor in others:
            same_base = _base(tensor) is _base(first)
            relation = "that of" if tensor is first else "a view of" if same_base else "shared with"
            parts[f"the storage of {name}"] = f"{relation} {first_name}"
    return parts


def guard_parts(inputs: Sequence[Any], describer: Describer) -> Parts:
    """Describes what Dynamo assumed of the sizes, which an entry's guards and code include."""
    sizes = [size.node for size in inputs if isinstance(size, torch.SymInt)]
    if not sizes:
        return {}
    shapes, symbols = sizes[0].shape_env, set().union(*(size.expr.free_symbols for size in sizes))
    # Later ones come from compiling this frame's graphs, or from loading them.
    earlier = shapes.guards[: _guards_before.setdefault(shapes, len(shapes.guards))]
    assumed = {
        describer.spelt(guard.expr) for guard in earlier if guard.expr.free_symbols <= symbols
    }
    return {"what tracing assumed of the sizes": ", ".join(sorted(assumed))} if assumed else {}


def shared_storage_parts(inputs: Sequence[Any], describer: Describer) -> Parts:
    """Describes the bases of aliased inputs, from which AOTAutograd regenerates mutated views."""
    parts = {}
    for tensors in _sharing_storage(inputs) if describer.before_tracing else ():
        for name, tensor in tensors:
            base = _base(tensor)
            layout = base.shape, base.stride(), base.storage_offset(), base.dtype
            parts[f"the storage offset of {name}"] = describer.symbolic(tensor.storage_offset())
            parts |= describer.part(
                f"the base of {name}", (layout, base.untyped_storage().nbytes())
            )
    return parts


def _sharing_storage(inputs: Sequence[Any]) -> list[list[tuple[str, Any]]]:
    by_storage: dict[int, list[tuple[str, Any]]] = {}
    for name, item in _all_of(inputs):
        if _has_storage(item):
            by_storage.setdefault(item.untyped_storage()._cdata, []).append((name, item))
    return [tensors for tensors in by_storage.values() if len(tensors) > 1]


def _without_sizes(inputs: Sequence[Any]) -> list[Any]:
    return [value for value in inputs if not isinstance(value, torch.SymInt)]


def _all_of(inputs: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    for index, value in enumerate(_without_sizes(inputs)):
        yield from _flattened(f"input {index}", value)


def _base(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def is_wrapper(value: Any) -> bool:
    return bool(torch.utils._python_dispatch.is_traceable_wrapper_subclass(value))


def _has_storage(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor) and value.layout == torch.strided and not is_wrapper(value)
    )


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield name, value
    if is_wrapper(value):
        for attribute in value.__tensor_flatten__()[0]:
            yield from _flattened(f"{name}.{attribute}", getattr(value, attribute))


def _parts_of(name: str, value: Any, describer: Describer) -> Parts:
    if isinstance(value, torch.Tensor):
        return _tensor_parts(name, value, describer)
    if isinstance(value, torch.Generator):
        return {name: f"a generator on {describer.device(value.device)}"}
    return describer.part(name, hoisted.class_of(value) or value)


def _bounds(size: Any) -> str:
    """Spells a size's range. It is keyed so that a hit's guards cannot narrow this job's range."""
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    return f"{bounds.lower}..{bounds.upper}".replace("int_oo", "any")


def _tensor_parts(name: str, tensor: Any, describer: Describer) -> Parts:
    metadata = describer.metadata(tensor)
    shape = metadata.pop("shape")
    strides = metadata.pop("stride")
    del metadata["memory_format"]  # follows from the strides
    parts = {
        name: str(metadata.pop("dtype")).removeprefix("torch."),
        f"the shape of {name}": f"[{', '.join(map(describer.symbolic, shape))}]",
        f"the device of {name}": str(metadata.pop("device")),
    }
    if not _is_row_major(shape, strides):
        parts[f"the stride of {name}"] = f"[{', '.join(map(describer.symbolic, strides))}]"
    if (layout := metadata.pop("layout")) != torch.strided:
        parts[f"the layout of {name}"] = str(layout)
    metadata["is_parameter"] = isinstance(tensor, torch.nn.Parameter)
    metadata["has_history"] = describer.before_tracing and not tensor.is_leaf
    if tensor.device.type != "cpu" and isinstance(offset := tensor.storage_offset(), int):
        metadata["is_unaligned"] = bool(offset * tensor.element_size() % ALIGNMENT)
    for field, value in metadata.items():
        if (text := describer.symbolic(value)) not in ("None", "False", "0"):
            parts[f"{field} of {name}"] = text
    if is_wrapper(tensor):
        parts |= describer.part(f"the metadata of {name}", tensor.__tensor_flatten__()[1])
    if not isinstance(tensor, torch._subclasses.FakeTensor):
        label, code = describer.class_part(type(tensor))
        parts |= code | {f"the class of {name}": label}
    return parts


def _is_row_major(shape: Sequence[Any], strides: Sequence[Any]) -> bool:
    """Tells whether the strides are contiguous, without adding a guard on a symbolic size."""
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=False):
        if type(size) is not int or type(stride) is not int or stride != expected:
            return False
        expected *= size
    return True
