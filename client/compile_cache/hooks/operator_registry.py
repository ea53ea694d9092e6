"""Remembers the Python kernels that are registered with the dispatcher, which does not tell."""

import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from compile_cache.hooks import seams

# The operator name under which a fallback for every operator is kept.
EVERY_OPERATOR = "_::every operator"

# Operator, with its overload, to (library, dispatch key, kernel), oldest first.
_registered: dict[str, list[tuple[weakref.ref[Any], str, Any]]] = {}


def install(module: ModuleType) -> None:
    seams.expect(module, "_impls")
    seams.wrap(module.Library, "impl", _impl)
    seams.wrap(module.Library, "fallback", _fallback)


def _impl(
    original: seams.Original,
    self: Any,
    op_name: Any,
    fn: Any,
    dispatch_key: str = "",
    *args: Any,
    **kwargs: Any,
) -> Any:
    result = original(self, op_name, fn, dispatch_key, *args, **kwargs)
    name = op_name if isinstance(op_name, str) else op_name.name()
    _remember(self, f"{self.ns}::{name.rpartition('::')[2]}", dispatch_key, fn)
    return result


def _fallback(
    original: seams.Original, self: Any, fn: Any, dispatch_key: str = "", *args: Any, **kwargs: Any
) -> Any:
    result = original(self, fn, dispatch_key, *args, **kwargs)
    _remember(self, EVERY_OPERATOR, dispatch_key, fn)
    return result


def _remember(library: Any, name: str, dispatch_key: str, kernel: Any) -> None:
    key = dispatch_key or library.dispatch_key or "CompositeImplicitAutograd"
    _registered.setdefault(name, []).append((weakref.ref(library), key, kernel))


def kernels_of(name: str) -> dict[str, Any]:
    """The kernels in force, by dispatch key. A library's registrations end with it."""
    return {
        key: kernel
        for library, key, kernel in _registered.get(name, ())
        if getattr(library(), "m", None) is not None
    }


def all_kernels() -> Iterator[tuple[str, Any]]:
    """Those of libraries that have ended, too."""
    for name, registrations in list(_registered.items()):
        for _, _, kernel in registrations:
            yield name, kernel
