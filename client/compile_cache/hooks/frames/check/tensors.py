"""Describes a frame's tensors by all that its guards and its graphs' keys see of them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from compile_cache.hooks.frames.check.identities import STATIC_MARK, Identities
from compile_cache.hooks.frames.entry import StoredSource
from compile_cache.hooks.graph_key import home_gpu
from compile_cache.hooks.graph_key.graph_inputs import ALIGNMENT, is_wrapper
from compile_cache.keys.ownership import attribute_at

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
# A graph that writes to inputs that share storage depends on these.
OF_ALIASES = ("storage_offset", "_base", "untyped_storage")
# Traced code can read these from a tensor. No guard covers them, and ordinary jobs differ in them.
_ON_REQUEST: dict[str, Callable[[Any], Any]] = {
    "storage_offset": lambda tensor: tensor.storage_offset(),
    "_base": lambda tensor: tensor._base is not None and _layout(tensor._base),
    "_is_view": lambda tensor: tensor._is_view(),
    "_version": lambda tensor: tensor._version,
    "grad_fn": lambda tensor: type(tensor.grad_fn).__name__,
    "retains_grad": lambda tensor: tensor.retains_grad,
    "output_nr": lambda tensor: tensor.output_nr,
    "is_pinned": lambda tensor: tensor.is_pinned(),
    "is_shared": lambda tensor: tensor.is_shared(),
    "untyped_storage": lambda tensor: tensor.untyped_storage().nbytes(),
}


def _layout(tensor: Any) -> Any:
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype


def is_dense(tensor: Any) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)


def has_own_dispatch(kind: type) -> bool:
    return getattr(kind, "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__


def is_dtensor(kind: type | None) -> bool:
    return kind is not None and issubclass(
        kind, attribute_at("torch.distributed.tensor", "DTensor") or ()
    )


def traced_through(value: Any) -> Iterator[Any]:
    """Yields the classes and the metadata that AOTAutograd traces with a tensor subclass."""
    if not (issubclass(type(value), torch.Tensor) and is_wrapper(value)):
        return
    names, metadata = value.__tensor_flatten__()
    # DTensor's metadata repeats its sizes, which may be dynamic.
    if is_dtensor(type(value)):
        spec = value._spec
        metadata = {k: v for k, v in vars(spec).items() if k not in ("tensor_meta", "_hash")}
    yield from (type(value), names, metadata)
    for name in names:
        inner = getattr(value, name)
        yield from traced_through(inner) if isinstance(inner, torch.Tensor) else (inner,)


def _masked(values: Sequence[int], pattern: Sequence[int | None]) -> Any:
    kept = [value for value, fixed in zip(values, pattern, strict=False) if fixed is not None]
    return len(values), kept


def named_parts(description: Any) -> list[tuple[str, Any]]:
    """Names the parts of what `Tensors.describe` returned that users change most often."""
    (dtype, device, requires_grad, _), _, _, shape, strides, _, storage, _ = description
    return [
        ("the dtype", dtype),
        ("the device", device),
        ("the shape", shape),
        ("the strides", strides),
        ("the requires_grad flag", requires_grad),
        ("the sharing or alignment of the storage", storage),
    ]


class Tensors:
    def __init__(self, names: Identities) -> None:
        self._requested = [ask for name, ask in _ON_REQUEST.items() if names.is_mentioned(name)]
        self._gpu = names.gpu
        self._first_on_storage: dict[int, tuple[int, Any]] = {}

    def describe(self, number: int, tensor: Any, stored: StoredSource) -> Any:
        if not (issubclass(type(tensor), torch.Tensor) and is_dense(tensor)):
            return None
        return (
            (
                tensor.dtype,
                home_gpu.spell(tensor.device, self._gpu),
                tensor.requires_grad,
                tensor.is_leaf,
            ),
            isinstance(tensor, torch.nn.Parameter),
            torch._C._dispatch_keys(tensor).raw_repr(),
            _masked(tensor.shape, stored.sizes or ()),
            _masked(tensor.stride(), stored.strides or ()),
            getattr(tensor, STATIC_MARK, stored.static_mark),
            # The inner tensors of a wrapper have sources of their own.
            None if is_wrapper(tensor) else self._storage(number, tensor),
            [ask(tensor) for ask in self._requested],
        )

    def _storage(self, number: int, tensor: Any) -> Any:
        base = tensor if tensor._base is None else tensor._base
        storage = tensor.untyped_storage()._cdata
        first, first_base = self._first_on_storage.setdefault(storage, (number, base))
        start = tensor.storage_offset() * tensor.element_size()
        is_unaligned = not tensor.is_cpu and start % ALIGNMENT != 0
        return None if first == number else (first, base is first_base), is_unaligned
