"""Tells the user's code, which keys must hash, from "fixed" code, which a version identifies."""

import functools
import sys
import sysconfig
import types
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

# These are the compiler and what it is built on. Their code is keyed by name, and is not read.
_TOOLCHAIN = (
    "torch",
    "torchgen",
    "functorch",
    "triton",
    "sympy",
    "mpmath",
    "networkx",
    "numpy",
    "einops",
    "optree",
    "opt_einsum",
    "typing_extensions",
    "pybind11_builtins",
    "compile_cache",
)
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_MAX_WRAPPER_DEPTH = 8

CACHED_FUNCTION = type(functools.cache(len))


def is_torch_module(name: str) -> bool:
    """Tells whether the module is PyTorch's. Those of torchvision or torch_geometric are not."""
    return name.partition(".")[0] == "torch"


@functools.cache
def is_fixed_module(name: str | None) -> bool:
    """Tells whether the module belongs to the toolchain or the standard library."""
    package = str(name).partition(".")[0]
    if package in _TOOLCHAIN:
        return True
    # A user's own `queue.py` is not the standard library's.
    file = getattr(sys.modules.get(package), "__file__", None)
    return package in sys.stdlib_module_names and (
        file is None or (Path(file).is_relative_to(_STANDARD_LIBRARY) and "-packages" not in file)
    )


def is_fixed_function(function: types.FunctionType) -> bool:
    # This goes by the function's globals, because functools.wraps overwrites __module__.
    return is_fixed_module(function.__globals__.get("__name__"))


def own_attributes(value: Any) -> Mapping[Any, Any]:
    """Returns the value's `__dict__`, without running a getter of the user's."""
    base: Any = type if issubclass(type(value), type) else object
    try:
        found: Mapping[Any, Any] = base.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return found


def attribute_at(start: Any, path: str) -> Any:
    """Follows a dotted path from an object or an imported module's name, or returns None."""
    found = sys.modules.get(start) if type(start) is str else start
    for name in filter(None, path.split(".")):
        found = getattr(found, name, None)
    return found


def is_found_by_name(value: Any) -> bool:
    """Tells whether `value` is the very object that a fixed module holds under its name."""
    if not is_fixed_module(module := str(getattr(value, "__module__", None))):
        return False
    found = sys.modules.get(str(module))
    for name in getattr(value, "__qualname__", "<unnamed>").split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return getattr(found, "__func__", found) is value


def cell_values(function: types.FunctionType) -> dict[str, Any]:
    """Returns the function's closure variables, without those that are not yet assigned."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue
    return values


def user_code_within(value: Any, depth: int = 0) -> Sequence[Any]:
    """Returns the user's callables that `value` is or wraps."""
    inner: Iterable[Any]
    kind = type(value)
    if kind is types.FunctionType:
        # Named tuples and Inductor make methods by exec, in no real module.
        module = value.__globals__.get("__name__", "namedtuple_")
        if not is_fixed_module(module):
            return () if module.startswith("namedtuple_") else (value,)
        if not value.__closure__:
            return ()
        if "<locals>" not in value.__qualname__ and is_fixed_module(value.__module__):
            return ()  # it wraps a function of the toolchain's, and took its name
        inner = cell_values(value).values()
    elif kind in (types.MethodType, staticmethod, classmethod):
        inner = (value.__func__,)
    elif kind is property:
        inner = (value.fget,)
    elif kind is CACHED_FUNCTION:
        inner = (value.__wrapped__,)
    elif kind in (functools.partial, functools.partialmethod):
        inner = (value.func, *value.args, *value.keywords.values())
    else:
        owner = value if issubclass(kind, type) else kind
        return (value,) if callable(value) and not is_fixed_module(owner.__module__) else ()
    if depth == _MAX_WRAPPER_DEPTH:
        return ()
    return [found for item in inner for found in user_code_within(item, depth + 1)]


def holds_user_code(value: Any) -> bool:
    return bool(user_code_within(value))


_verdicts: dict[int, tuple[Any, bool]] = {}


def is_user_code(value: Any) -> bool:
    """Memoises `holds_user_code`, which every key asks of the compiler's thousands of rules."""
    if (known := _verdicts.get(id(value))) is None:
        known = _verdicts[id(value)] = value, holds_user_code(value)
    return known[1]
