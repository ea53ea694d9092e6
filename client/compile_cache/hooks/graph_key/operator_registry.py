"""Records which kernels Python registers with the dispatcher, which does not expose them."""

import sys
import weakref
from types import FrameType, ModuleType
from typing import Any

from compile_cache.hooks import patching
from compile_cache.keys.ownership import is_fixed_module

# A fallback for every operator is kept under this operator name.
_EVERY_OPERATOR = "_::every operator"
# These register on their callers' behalf.
_AGENTS = ("torch.library", "torch._library.", "torch._custom_op", "compile_cache.", "functools")

# This maps an overload to (library, dispatch key, kernel, whether the user's), oldest first.
_registered: dict[str, list[tuple[weakref.ref[Any], str, Any, bool]]] = {}
# The user has registered a kernel for each of these overloads.
with_users_kernels: set[str] = set()
# The user has defined these operators, which are named without overloads.
defined_by_user: set[str] = set()


def install(module: ModuleType) -> None:
    patching.expect(module, "_impls")
    patching.wrap(module.Library, "define", _define)
    patching.wrap(module.Library, "impl", _impl)
    patching.wrap(module.Library, "fallback", _fallback)


def _define(original: patching.Original, self: Any, schema: str, *args: Any, **kwargs: Any) -> Any:
    result = original(self, schema, *args, **kwargs)
    if _is_called_by_user():
        name = schema.partition("(")[0].rpartition("::")[2].partition(".")[0].strip()
        defined_by_user.add(f"{self.ns}::{name}")
    return result


def _impl(
    original: patching.Original,
    self: Any,
    op_name: Any,
    fn: Any,
    dispatch_key: str = "",
    *args: Any,
    **kwargs: Any,
) -> Any:
    result = original(self, op_name, fn, dispatch_key, *args, **kwargs)
    name = op_name if isinstance(op_name, str) else op_name.name()
    _remember(self, name if "::" in name else f"{self.ns}::{name}", dispatch_key, fn)
    return result


def _fallback(
    original: patching.Original,
    self: Any,
    fn: Any,
    dispatch_key: str = "",
    *args: Any,
    **kwargs: Any,
) -> Any:
    result = original(self, fn, dispatch_key, *args, **kwargs)
    _remember(self, _EVERY_OPERATOR, dispatch_key, fn)
    return result


def _is_called_by_user() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).startswith(_AGENTS):
        frame = frame.f_back
    return frame is not None and not is_fixed_module(frame.f_globals.get("__name__"))


def _remember(library: Any, name: str, dispatch_key: str, kernel: Any) -> None:
    key = dispatch_key or library.dispatch_key or "CompositeImplicitAutograd"
    if by_user := _is_called_by_user():
        with_users_kernels.add(name)
    _registered.setdefault(name, []).append((weakref.ref(library), key, kernel, by_user))


def kernels_of(name: str, *, only_users: bool = False) -> dict[str, Any]:
    """Returns the kernels in force, by dispatch key. Those of a destroyed Library are left out."""
    return {
        key: kernel
        for library, key, kernel, by_user in _registered.get(name, ())
        if getattr(library(), "m", None) is not None and (by_user or not only_users)
    }
