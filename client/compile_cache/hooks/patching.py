"""Patches PyTorch's functions. Each wrapper runs inside the `boundary`, and can be undone.

A seam is a function or attribute of PyTorch's that a hook relies on.
"""

import builtins
import functools
import importlib
import inspect
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from compile_cache import shortcuts
from compile_cache.hooks import boundary, registry

Original = Callable[..., Any]

_ABSENT = object()
# This maps each hook to its patches, as (owner, name, value, the value before it).
patches: dict[str, list[tuple[Any, str, Any, Any]]] = {}
_installing = threading.local()


class SeamChanged(Exception):
    """This PyTorch does not have the shape that a hook relies on."""


def expect(owner: Any, name: str, *leading: str) -> Any:
    """Returns `owner.name` as it is stored, if its parameters start with `leading`."""
    label = f"{owner.__name__}.{name}"
    stored = inspect.getattr_static(owner, name, None)
    if stored is None:
        raise SeamChanged(f"{label} is missing")
    if leading:
        parameters = tuple(inspect.signature(getattr(stored, "__func__", stored)).parameters)
        if parameters[: len(leading)] != leading:
            raise SeamChanged(f"{label} takes ({', '.join(parameters)})")
    return stored


def wrap(
    owner: Any, name: str, wrapper: Callable[..., Any], *, fallback: Original | None = None
) -> None:
    """Routes `owner.name(...)` to `wrapper(original, ...)`.

    The wrapper's own signature is the contract: its named parameters must lead the original's,
    and unless it takes *args, they must be all of them.

    If the wrapper fails before it has called `original`, that call is made for it. Where that
    would not be right, `fallback(original, ...)` is called instead.
    """
    code = wrapper.__code__
    named = code.co_varnames[1 : code.co_argcount]
    stored = expect(owner, name, *named)
    original = getattr(stored, "__func__", stored)
    if not code.co_flags & inspect.CO_VARARGS:
        parameters = inspect.signature(original).parameters
        if len(parameters) != len(named):
            raise SeamChanged(f"{owner.__name__}.{name} takes ({', '.join(parameters)})")
    hooked = functools.wraps(original)(contained(original, wrapper, fallback))
    is_descriptor = isinstance(stored, staticmethod | classmethod)
    replace(owner, name, type(stored)(hooked) if is_descriptor else hooked)


def wrap_builtin(module: ModuleType, name: str, wrapper: Callable[..., Any]) -> None:
    """Routes one module's calls of a builtin to `wrapper(builtin, ...)`."""
    replace(module, name, contained(getattr(builtins, name), wrapper))


def contained(
    original: Original, wrapper: Callable[..., Any], fallback: Original | None = None
) -> Original:
    """Puts `wrapper(original, ...)` inside the boundary, for a function that PyTorch is handed."""
    hook = getattr(_installing, "hook", None) or wrapper.__module__.removeprefix(f"{__package__}.")
    if registry.is_shortcut(hook):
        wrapper = functools.partial(_unless_switched_off, wrapper)
    return boundary.contained(hook, original, wrapper, fallback)


def _unless_switched_off(wrapper: Original, original: Original, /, *args: Any, **kw: Any) -> Any:
    """Checks the shortcuts' switch at each call, as a script may set it after its imports."""
    return wrapper(original, *args, **kw) if shortcuts.are_on() else original(*args, **kw)


def replace(owner: Any, name: str, value: Any) -> None:
    """Sets an attribute of a class or module, until the hook that is being installed fails."""
    before = vars(owner).get(name, _ABSENT)
    _assign(owner, name, value)
    if hook := getattr(_installing, "hook", None):
        patches.setdefault(hook, []).append((owner, name, value, before))


def _assign(owner: Any, name: str, value: Any) -> None:
    # The setattr of PyTorch's config modules takes only options.
    kind: Any = ModuleType if isinstance(owner, ModuleType) else type(owner)
    if value is _ABSENT:
        kind.__delattr__(owner, name)
    else:
        kind.__setattr__(owner, name, value)


def install(hook: str, module: ModuleType) -> None:
    """Installs a hook. A failure undoes all of its patches, also those on its other modules."""
    outer, _installing.hook = getattr(_installing, "hook", None), hook
    try:
        importlib.import_module(f"{__package__}.{hook}").install(module)
    except Exception as error:
        withdraw(hook, error)
    finally:
        _installing.hook = outer


def withdraw(hook: str, error: Exception) -> None:
    registry.broken[hook] = error.with_traceback(None)
    registry.withdrawn.add(hook)
    for owner, name, value, before in reversed(patches.pop(hook, [])):
        if vars(owner).get(name) is value:  # else another patch lies over it, and must stay
            _assign(owner, name, before)
