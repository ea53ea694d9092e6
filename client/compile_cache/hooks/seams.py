"""Wraps PyTorch's functions, and turns a layer off when one is not what its hook expects."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from compile_cache import hooks

if TYPE_CHECKING:
    from compile_cache.session import Session

Original = Callable[..., Any]


class SeamChanged(Exception):
    """This PyTorch does not have the shape that a hook relies on."""


def expect(owner: Any, name: str, *leading: str) -> Any:
    """`owner.name`, as it is stored, if its parameters start with `leading`."""
    label = f"{owner.__name__}.{name}"
    stored = inspect.getattr_static(owner, name, None)
    if stored is None:
        raise SeamChanged(f"{label} is missing")
    if leading:
        parameters = tuple(inspect.signature(getattr(stored, "__func__", stored)).parameters)
        if parameters[: len(leading)] != leading:
            raise SeamChanged(f"{label} takes ({', '.join(parameters)})")
    return stored


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Routes `owner.name(...)` to `wrapper(original, ...)`.

    The wrapper's own signature is the contract: its named parameters must lead the original's,
    and unless it takes *args, they must be all of them.
    """
    code = wrapper.__code__
    named = code.co_varnames[1 : code.co_argcount]
    stored = expect(owner, name, *named)
    original = getattr(stored, "__func__", stored)
    if not code.co_flags & inspect.CO_VARARGS:
        parameters = inspect.signature(original).parameters
        if len(parameters) != len(named):
            raise SeamChanged(f"{owner.__name__}.{name} takes ({', '.join(parameters)})")

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    is_descriptor = isinstance(stored, staticmethod | classmethod)
    setattr(owner, name, type(stored)(hooked) if is_descriptor else hooked)


def session_for(layer: str) -> "Session | None":
    """None if PyTorch should carry on as if the client were not there."""
    from compile_cache import session

    active = session.current()
    return active if active and is_intact(layer) else None


@functools.cache
def is_intact(layer: str) -> bool:
    from compile_cache.log import warn_once

    for hook in hooks.LAYERS[layer]:
        try:
            for module in hooks.HOOKS[hook]:
                importlib.import_module(module)
        except ImportError as error:
            hooks.broken[hook] = error
        if hook in hooks.broken:
            off = ", ".join(name for name, needed in hooks.LAYERS.items() if hook in needed)
            warn_once(
                "client",
                f"this PyTorch is not one that the client knows ({hooks.broken[hook]}), so these "
                f"layers are off: {off}. The job compiles as usual.",
            )
            return False
    return True
