"""Describes what each kind of guard pins of a value, in a form that processes can compare.

Every checked value is also described by `Identities.shallow`, which covers its type.
"""

import enum
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch

from compile_cache.hooks.frames.check.identities import Identities, has_identity
from compile_cache.keys.fingerprint import NATIVE_CALLABLES

_READ_BY_SOURCES = (torch.nn.Module, torch.optim.Optimizer, *NATIVE_CALLABLES)


def _nothing(names: Identities, value: Any, **arguments: Any) -> None:
    return None


def _state(names: Identities, value: Any, **arguments: Any) -> Any:
    # The order of other items follows the hash seed, and is a probe of its own if it matters.
    order = [n for n in value if type(n) is int] if isinstance(value, set | frozenset) else None
    return names.deep(value), order


def _identity(names: Identities, value: Any, **arguments: Any) -> Any:
    """Describes an object whole, since Dynamo may read any of it once it has guarded its id."""
    is_read_by_sources = isinstance(value, _READ_BY_SOURCES)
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
    **dict.fromkeys(("TYPE_MATCH", "FAKE_SCRIPT_TYPE_MATCH"), _nothing),
    **dict.fromkeys(("NOT_NONE_MATCH", "WEAKREF_ALIVE"), _nothing),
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
    **dict.fromkeys(
        "DUPLICATE_INPUT TENSOR_MATCH TENSOR_SUBCLASS_METADATA_MATCH DTENSOR_SPEC_MATCH".split(),
        _nothing,
    ),
    "OPAQUE_OBJ_GUARD_FN_MATCH": _state,
    # These guard the state of the process, which the key covers.
    **dict.fromkeys(
        "SHAPE_ENV GLOBAL_STATE GRAD_MODE DETERMINISTIC_ALGORITHMS DEFAULT_DEVICE FX_ANNOTATION"
        " TORCH_FUNCTION_STATE AUTOGRAD_SAVED_TENSORS_HOOKS FSDP_TRAINING_STATE"
        " FUNCTORCH_STACK_MATCH DUAL_LEVEL".split(),
        _nothing,
    ),
}
