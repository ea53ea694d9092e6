"""Describes what each kind of guard pins of a value, in a form that processes can compare.

Every checked value is also described by `Identities.shallow`, which covers its type.
"""

import enum
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from compile_cache.hooks.frames.check.identities import STATIC_MARK, Identities, has_identity
from compile_cache.hooks.frames.entry import StoredSource
from compile_cache.hooks.graph_key.graph_inputs import ALIGNMENT
from compile_cache.keys.fingerprint import NATIVE_CALLABLES

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
# Traced code can read these from a tensor. No guard covers them, and ordinary jobs differ in them.
_ON_REQUEST: dict[str, Callable[[Any], Any]] = {
    "storage_offset": lambda tensor: tensor.storage_offset(),
    "_base": lambda tensor: tensor._base is not None and tensor._base.shape,
    "_is_view": lambda tensor: tensor._is_view(),
    "_version": lambda tensor: tensor._version,
    "grad_fn": lambda tensor: type(tensor.grad_fn).__name__,
    "retains_grad": lambda tensor: tensor.retains_grad,
    "output_nr": lambda tensor: tensor.output_nr,
    "is_pinned": lambda tensor: tensor.is_pinned(),
    "is_shared": lambda tensor: tensor.is_shared(),
    "untyped_storage": lambda tensor: tensor.untyped_storage().nbytes(),
}


def _nothing(names: Identities, value: Any, **arguments: Any) -> None:
    return None


def _state(names: Identities, value: Any, **arguments: Any) -> Any:
    # The order of other items follows the hash seed, and is a probe of its own if it matters.
    order = [n for n in value if type(n) is int] if isinstance(value, set | frozenset) else None
    return names.deep(value), order


def _identity(names: Identities, value: Any, **arguments: Any) -> Any:
    """Describes an object whole, since Dynamo may read any of it once it has guarded its id."""
    is_read_by_sources = isinstance(value, (torch.nn.Module, *NATIVE_CALLABLES))
    return None if is_read_by_sources or has_identity(value) else names.deep(value)


def _callable(names: Identities, value: Any, **arguments: Any) -> Any:
    return None if hasattr(value, "__code__") else _identity(names, value)


def _key(names: Identities, key: Any) -> Any:
    is_compared_by_value = any("__eq__" in vars(kind) for kind in type(key).__mro__[:-1])
    is_compared_by_value |= isinstance(key, enum.Enum)
    return names.deep(key) if is_compared_by_value else names.shallow(key)


def _keys(names: Identities, value: Any) -> Any:
    if value is torch.utils._pytree.SUPPORTED_NODES:
        return None  # it grows with every import, and each class says whether it is in it
    kind = next((kind for kind in (OrderedDict, dict) if isinstance(value, kind)), None)
    return [_key(names, key) for key in (kind.keys(value) if kind else value)]


def _contents(names: Identities, value: Any) -> Any:
    return _keys(names, value), [names.brief(held) for held in dict.values(value)]


def _length(names: Identities, value: Any) -> int:
    return len(value)


def _remaining(names: Identities, value: Any) -> Any:
    return repr(value.__reduce__()[1:])


def _has_key(names: Identities, value: Any, key: Any, invert: bool = False) -> Any:
    kind = next((kind for kind in (dict, set, frozenset) if isinstance(value, kind)), type(value))
    return kind.__contains__(value, key), names.shallow(key)


# The tests cover these kinds of guard. A frame with any other is traced.
DESCRIPTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("TYPE_MATCH", "NOT_NONE_MATCH", "WEAKREF_ALIVE"), _nothing),
    **dict.fromkeys(("BOOL_MATCH", "NONE_MATCH", "CONSTANT_MATCH", "EQUALS_MATCH"), _state),
    **dict.fromkeys(("ID_MATCH", "CLASS_MATCH", "MODULE_MATCH", "BUILTIN_MATCH"), _identity),
    **dict.fromkeys(("FUNCTION_MATCH", "CLOSURE_MATCH"), _callable),
    **dict.fromkeys(("SEQUENCE_LENGTH", "EMPTY_NN_MODULE_HOOKS_DICT"), _length),
    **dict.fromkeys(("DICT_KEYS_MATCH", "MAPPING_KEYS_CHECK"), _keys),
    **dict.fromkeys(("DICT_CONTAINS", "DICT_NOT_CONTAINS"), _has_key),
    **dict.fromkeys(("SET_CONTAINS", "SET_NOT_CONTAINS"), _has_key),
    "CONSTANT_SUBCLASS_MATCH": _state,
    "ORDERED_DICT_ORDER_MATCH": _keys,
    "DICT_VERSION": _contents,
    "RANGE_ITERATOR_MATCH": _remaining,
    "TUPLE_ITERATOR_LEN": lambda names, value: value.__length_hint__(),
    # With no `attr`, it is on the attribute itself, whose source tells if it is absent.
    "HASATTR": lambda names, value, attr=None: attr is None or hasattr(value, attr),
    "NOT_PRESENT_IN_GENERIC_DICT": lambda names, value, attr: attr in value.__dict__,
    # Every source says which earlier one holds the same object, and every tensor is described.
    "DUPLICATE_INPUT": _nothing,
    "TENSOR_MATCH": _nothing,
    # These guard the state of the process, which the key covers.
    **dict.fromkeys(
        "SHAPE_ENV GLOBAL_STATE GRAD_MODE DETERMINISTIC_ALGORITHMS DEFAULT_DEVICE FX_ANNOTATION"
        " TORCH_FUNCTION_STATE AUTOGRAD_SAVED_TENSORS_HOOKS".split(),
        _nothing,
    ),
}


def _masked(values: Sequence[int], pattern: Sequence[int | None]) -> Any:
    kept = [value for value, fixed in zip(values, pattern, strict=False) if fixed is not None]
    return len(values), kept


class Tensors:
    """Describes a frame's tensors by all that its guards and its graphs' keys see of them."""

    def __init__(self, names: Identities) -> None:
        self._requested = [ask for name, ask in _ON_REQUEST.items() if names.is_mentioned(name)]
        self._first_on_storage: dict[int, tuple[int, Any]] = {}

    def describe(self, number: int, tensor: Any, stored: StoredSource) -> Any:
        if type(tensor) not in PLAIN_TENSORS or tensor.layout != torch.strided or tensor.is_nested:
            return None
        base = tensor if tensor._base is None else tensor._base
        storage = tensor.untyped_storage()._cdata
        first, first_base = self._first_on_storage.setdefault(storage, (number, base))
        start = tensor.storage_offset() * tensor.element_size()
        return (
            (tensor.dtype, tensor.device, tensor.requires_grad, tensor.is_leaf),
            torch._C._dispatch_keys(tensor).raw_repr(),
            _masked(tensor.shape, stored.sizes or ()),
            _masked(tensor.stride(), stored.strides or ()),
            getattr(tensor, STATIC_MARK, stored.static_mark),
            None if first == number else (first, base is first_base),
            not tensor.is_cpu and start % ALIGNMENT != 0,
            [ask(tensor) for ask in self._requested],
        )
